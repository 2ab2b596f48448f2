"""Paddle's derivatives of functions: products, lazy matrices and dense blocks."""

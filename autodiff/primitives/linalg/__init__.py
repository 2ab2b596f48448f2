"""Factorisations of stacks of matrices. Large ones go to LAPACK, and small ones unroll."""

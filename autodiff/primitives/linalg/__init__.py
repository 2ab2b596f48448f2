"""Factorisations of stacks of matrices. Large ones go to LAPACK, and small ones unroll."""

from autodiff.primitives.linalg import determinants, solving, symmetric  # noqa: F401

"""Factorisations of stacks of matrices. Large ones go to LAPACK, and small ones unroll."""

from autodiff.primitives.linalg import (  # noqa: F401
    cholesky,
    determinants,
    eigenpairs,
    pseudoinverse,
    qr,
    singular_pairs,
    solving,
    square_roots,
)

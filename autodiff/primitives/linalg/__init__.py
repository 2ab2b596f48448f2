"""Factorisations of stacks of matrices. Large ones go to LAPACK, and small ones unroll."""

from autodiff.primitives.linalg import (  # noqa: F401
    cholesky,
    determinants,
    pseudoinverse,
    solving,
    spectra,
)

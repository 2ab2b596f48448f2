"""Derivatives of NumPy code, through Numba."""

from autodiff.core.errors import TraceError, UnsupportedError
from autodiff.tensor import Tensor, to_tensor
from kernels_numba.pool import get_num_threads, set_num_threads

__all__ = [
    "Tensor",
    "TraceError",
    "UnsupportedError",
    "get_num_threads",
    "set_num_threads",
    "to_tensor",
]

"""Derivatives of NumPy code, through Numba."""

from autodiff.core.errors import TraceError, UnsupportedError
from autodiff.eager import (
    PyLayer,
    backward,
    enable_grad,
    grad,
    is_grad_enabled,
    no_grad,
    set_grad_enabled,
)
from autodiff.tensor import Tensor, to_tensor
from kernels_numba.pool import get_num_threads, set_num_threads

__all__ = [
    "PyLayer",
    "Tensor",
    "TraceError",
    "UnsupportedError",
    "backward",
    "enable_grad",
    "get_num_threads",
    "grad",
    "is_grad_enabled",
    "no_grad",
    "set_grad_enabled",
    "set_num_threads",
    "to_tensor",
]

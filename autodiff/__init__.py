"""Derivatives of NumPy code, through Numba."""

from autodiff import func, linalg, primitives, sparse, special, static, testing  # noqa: F401
from autodiff.core.errors import RecompileWarning, TraceError, UnsupportedError
from autodiff.eager import (
    PyLayer,
    backward,
    enable_grad,
    grad,
    is_grad_enabled,
    no_grad,
    set_grad_enabled,
)
from autodiff.paddle_api.dense import batch_hessian, batch_jacobian, hessian, jacobian
from autodiff.paddle_api.lazy import Hessian, Jacobian
from autodiff.paddle_api.products import jvp, vhp, vjp
from autodiff.tensor import Tensor, to_tensor
from kernels_numba.pool import get_num_threads, set_num_threads

__all__ = [
    "Hessian",
    "Jacobian",
    "PyLayer",
    "RecompileWarning",
    "Tensor",
    "TraceError",
    "UnsupportedError",
    "backward",
    "batch_hessian",
    "batch_jacobian",
    "enable_grad",
    "get_num_threads",
    "grad",
    "hessian",
    "is_grad_enabled",
    "jacobian",
    "jvp",
    "no_grad",
    "set_grad_enabled",
    "set_num_threads",
    "to_tensor",
    "vhp",
    "vjp",
]

"""Derivatives of NumPy code, through Numba."""

import importlib
from typing import TYPE_CHECKING, Any

from autodiff import primitives, special  # noqa: F401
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
from autodiff.tensor import Tensor, to_tensor
from kernels_numba.pool import get_num_threads, set_num_threads

if TYPE_CHECKING:
    from autodiff import func, linalg, sparse, static, testing  # noqa: F401
    from autodiff.paddle_api.dense import batch_hessian, batch_jacobian, hessian, jacobian
    from autodiff.paddle_api.lazy import Hessian, Jacobian
    from autodiff.paddle_api.products import jvp, vhp, vjp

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

# These need the compiler and the tracer, which would double the time of the import.
_PACKAGES = ("func", "linalg", "sparse", "static", "testing")
_IN_PADDLE_API = {
    **dict.fromkeys(["batch_hessian", "batch_jacobian", "hessian", "jacobian"], "dense"),
    **dict.fromkeys(["Hessian", "Jacobian"], "lazy"),
    **dict.fromkeys(["jvp", "vhp", "vjp"], "products"),
}


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return importlib.import_module(f"autodiff.{name}")
    if name not in _IN_PADDLE_API:
        raise AttributeError(f"module 'autodiff' has no attribute {name!r}")
    module = importlib.import_module(f"autodiff.paddle_api.{_IN_PADDLE_API[name]}")
    return globals().setdefault(name, getattr(module, name))


def __dir__() -> list[str]:
    return sorted({*globals(), *_PACKAGES, *_IN_PADDLE_API})

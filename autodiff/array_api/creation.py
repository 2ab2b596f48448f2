"""The standard's constructors, which give tensors where NumPy's would give plain arrays."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.core.errors import TraceError, library_frames, module_of, scipy_routine, user_line
from autodiff.numpy_api.convert import holds_tensors
from autodiff.tensor.dispatch import call


def check_device(device: Any) -> None:
    if device not in (None, "cpu"):
        raise ValueError(f'A tensor cannot be on the device {device!r}. Pass "cpu" or None.')


def _on_tensors(original: Any) -> Callable[..., Any]:
    def create(*arguments: Any, device: Any = None, **keywords: Any) -> Any:
        check_device(device)
        return call(original, *arguments, **keywords)

    create.__name__ = create.__qualname__ = original.__name__
    create.__doc__ = f"np.{original.__name__}, with a tensor as the result."
    return create


arange, eye, linspace = map(_on_tensors, (np.arange, np.eye, np.linspace))
empty, full = _on_tensors(np.empty), _on_tensors(np.full)
ones, zeros = _on_tensors(np.ones), _on_tensors(np.zeros)
empty_like, full_like = map(_on_tensors, (np.empty_like, np.full_like))
ones_like, zeros_like = map(_on_tensors, (np.ones_like, np.zeros_like))
astype = _on_tensors(np.astype)


def asarray(
    obj: Any, /, dtype: Any = None, *, device: Any = None, copy: bool | None = None, **options: Any
) -> Any:
    """A tensor for a tensor, plain data, or nested sequences of those. Derivatives pass through."""
    check_device(device)
    if not holds_tensors(obj):
        obj = np.asarray(obj, dtype)
    result = call(np.asarray, obj, dtype, copy=copy, **options)
    if not result.stop_gradient and _is_in_a_search():
        raise TraceError(
            f"{user_line()}: SciPy's {scipy_routine()} searches in steps, whose derivative is not "
            "that of its result. Pass it as the solver of autodiff.func.implicit_root."
        )
    return result


def _is_in_a_search() -> bool:
    return any(module_of(frame).startswith("scipy.optimize.") for frame in library_frames())


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Any:
    return asarray(x if holds_tensors(x) else np.from_dlpack(x), device=device, copy=copy)


def reshape(x: Any, /, shape: Any, order: str = "C", *, copy: bool | None = None) -> Any:
    x = asarray(x)
    result = (x.copy(order) if copy else x).reshape(shape, order=order)
    if copy is False and x.size and not np.may_share_memory(result, x):
        raise ValueError(f"Shape {shape} needs a copy of this tensor. Leave out copy=False.")
    return result

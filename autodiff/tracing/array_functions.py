"""One of NumPy's or SciPy's functions, as a traceable function sees it.

It takes lists of tensors, runs the library's own code where nothing varies, and gives float arrays
back as tensors.
"""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from autodiff.core import trees
from autodiff.core.errors import UnsupportedError
from autodiff.numpy_api.convert import holds_tensors
from autodiff.numpy_api.registry import IMPLEMENTATIONS
from autodiff.tensor import Tensor
from autodiff.tensor.dispatch import call, follow_order
from autodiff.tensor.stand_ins import as_view_of
from autodiff.tracing.constants import Function, all_constant, as_tensor, plain, stacked


class ArrayFunction:
    """Stands for `original`. `ours` takes its place on tensors that vary, if it is given."""

    def __init__(self, original: Any, ours: Function | None = None) -> None:
        self._original, self._ours = original, ours

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._original, name)
        return ArrayFunction(found) if callable(found) and not name.startswith("_") else found

    def __eq__(self, other: object) -> bool:
        return self._original == getattr(other, "_original", other)

    def __hash__(self) -> int:
        return hash(self._original)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            result = self._apply(args, kwargs)
        except UnsupportedError:
            if not all_constant((args, kwargs)):
                raise
            result = self._on_constants(args, kwargs)
        if type(result) in (tuple, list) or hasattr(result, "_fields"):
            with contextlib.suppress(TypeError):  # SciPy's results have fields that are not entries
                return trees.map_leaves(as_tensor, result)
        return as_tensor(result)

    def _apply(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        original = self._original
        if not holds_tensors([*args, *kwargs.values()]):
            return original(*args, **kwargs)
        if original in IMPLEMENTATIONS and not isinstance(original, np.ufunc):
            return call(original, *args, **{k: v for k, v in kwargs.items() if k != "like"})
        if not isinstance(original, np.ufunc) and all_constant((args, kwargs)):
            return self._on_constants(args, kwargs)
        if self._ours:
            return follow_order(self._ours(*args, **kwargs), original, args, kwargs)
        return original(*map(stacked, args), **kwargs)

    def _on_constants(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The library's own code, on tensors that would be plain arrays outside."""
        leaves, nesting = trees.flatten((args, kwargs))
        copies = list(map(plain, leaves))
        given, keywords = trees.unflatten(nesting, copies)
        result = self._original(*given, **keywords)
        for leaf, array in zip(leaves, copies, strict=True):
            if isinstance(leaf, Tensor) and leaf.shape:
                if not np.array_equal(leaf.numpy(), array, equal_nan=True):
                    leaf[...] = array
                result = leaf if result is array else as_view_of(leaf, array, result)
        return result

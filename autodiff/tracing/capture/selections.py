"""`x[mask]` for an unknown mask. As its length is unknown, it keeps the whole array."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from autodiff.core.equality import is_same
from autodiff.core.errors import TraceError, user_line
from autodiff.core.node import Node
from autodiff.numpy_api.convert import as_node
from autodiff.tensor import Tensor, wrap


def _refuse(*arguments: Any, **keywords: Any) -> NoReturn:
    raise TraceError(
        f"{user_line()}: Indexing with a boolean mask gives a length that is unknown here, so the "
        "result can only be used entry by entry, summed, or assigned to the same mask. Use "
        "np.where(mask, x, 0), whose shape is fixed."
    )


class Selection(np.lib.mixins.NDArrayOperatorsMixin):
    """It takes entrywise operations, `sum`, `mean`, and assignment to the same mask."""

    __pandas_priority__ = 5000

    def __init__(self, whole: Any, mask: Node) -> None:
        self._whole, self._mask = wrap(as_node(whole)), mask

    def _spread(self, other: Any) -> Any:
        if isinstance(other, Selection):
            return other._whole if is_same(other._mask, self._mask) else _refuse()
        return _refuse() if np.ndim(other) else other

    def _entrywise(self, function: Callable[..., Any], operands: Any) -> Selection:
        found = function(*map(self._spread, operands))
        return _refuse() if isinstance(found, tuple) else Selection(found, self._mask)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        (out,) = keywords.pop("out", [None])
        if (
            method != "__call__"
            or keywords
            or ufunc.signature
            or not isinstance(out, Selection | None)
        ):
            _refuse()
        found = self._entrywise(ufunc, inputs)
        if out is None:
            return found
        out._whole = wrap(as_node(out._spread(found))).astype(out._whole.dtype, casting="same_kind")
        return out

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        if keywords:
            _refuse()
        if function in (np.sum, np.mean) and len(args) == 1:
            return getattr(self, function.__name__)()
        return self._entrywise(function, args) if function in (np.where, np.clip) else _refuse()

    def sum(self) -> Any:
        return np.sum(np.where(wrap(self._mask), self._whole, False))

    def mean(self) -> Any:
        total = self.sum()
        count = np.sum(wrap(self._mask))
        return total / (count.astype(total.dtype) if total.dtype.kind == "f" else count)

    def _assign_to(self, target: Tensor, key: Any) -> None:
        """`target[key] = self`."""
        if (
            not (isinstance(key, Tensor) and is_same(key.node, self._mask))
            or key.shape != target.shape
        ):
            _refuse()
        target[...] = np.where(key, self._whole.astype(target.dtype), target)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        _refuse()

    __array__ = __bool__ = __float__ = __getitem__ = __iter__ = __len__ = __setitem__ = _refuse

"""The small integer dtypes that arrays have for Numba, while their tensors hold int64."""

from __future__ import annotations

import contextlib
import inspect
import threading
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from autodiff.core.arrays import INT64
from autodiff.core.node import Node
from autodiff.tensor import Tensor
from autodiff.tracing.origins import numba_source


class _Known(threading.local):
    def __init__(self) -> None:
        self.inputs: dict[Node, np.dtype] = {}
        """Those of the traces in progress."""
        self.storages: dict[Any, np.dtype] = {}
        """Those of the `@njit` code in progress. Views share the entry."""


_known = _Known()


def is_small(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "iu" and dtype.itemsize < INT64.itemsize


def reaches_numba(function: Any) -> bool:
    """Whether it is Numba's or a transform of one. Other code might widen an argument unseen."""
    return bool(numba_source(inspect.unwrap(function, stop=numba_source)))


def of_argument(leaf: Any) -> np.dtype | None:
    """The small dtype of what a transform was given, if it has one."""
    if isinstance(leaf, Tensor):
        return _known.inputs.get(leaf.node) if leaf.dtype is INT64 else None
    return leaf.dtype if is_small(getattr(leaf, "dtype", None)) else None


@contextlib.contextmanager
def of_inputs(nodes: Iterable[Node], dtypes: Iterable[np.dtype | None]) -> Iterator[None]:
    """Inside, each node stands for an array of that dtype."""
    outer = _known.inputs
    _known.inputs = outer | {x: to for x, to in zip(nodes, dtypes, strict=False) if to is not None}
    try:
        yield
    finally:
        _known.inputs = outer


@contextlib.contextmanager
def followed(leaves: Iterable[Any]) -> Iterator[None]:
    """Around the outermost call of `@njit` code, with the leaves of its arguments."""
    for leaf in leaves if _known.inputs else ():
        mark(leaf, of_argument(leaf))
    try:
        yield
    finally:
        _known.storages.clear()


def mark(x: Any, dtype: Any) -> Any:
    """`x`, whose entries fit `dtype`, as an array of it."""
    if isinstance(x, Tensor) and x.shape and is_small(dtype):
        _known.storages[x._linked().storage] = dtype
    return x


def dtype_for_numba(x: Tensor) -> np.dtype:
    return x.dtype if x._link is None else _known.storages.get(x._link.storage, x.dtype)

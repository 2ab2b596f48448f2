"""The integer dtypes that values have for Numba, while their tensors hold int64.

They matter for an array of small integers, which wraps, and for a number that is a uint64.
"""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from autodiff.core.arrays import INT64
from autodiff.core.node import Node
from autodiff.core.state import ThreadState
from autodiff.tensor import Tensor
from autodiff.tracing.origins import is_dispatcher

UINT64 = np.dtype(np.uint64)


class _Known(ThreadState):
    def __init__(self) -> None:
        self.inputs: dict[Node, np.dtype] = {}
        """Those of the traces in progress."""
        self.marked: dict[int, tuple[Any, np.dtype]] = {}
        """In the `@njit` code in progress: by id, a number or what an array's views share."""


_known = _Known()


def is_small(dtype: Any) -> bool:
    """Whether it is an integer dtype of fewer than 64 bits."""
    return isinstance(dtype, np.dtype) and dtype.kind in "iu" and dtype.itemsize < INT64.itemsize


def reaches_numba(function: Any) -> bool:
    """Whether it is Numba's or a transform of one. Other code might widen an argument unseen."""
    return is_dispatcher(inspect.unwrap(function, stop=is_dispatcher))


def of_argument(leaf: Any) -> np.dtype | None:
    """The integer dtype of what a transform was given, unless it is int64."""
    if isinstance(leaf, Tensor):
        return _known.inputs.get(leaf.node) if leaf.dtype is INT64 else None
    dtype: Any = getattr(leaf, "dtype", None)
    return dtype if is_small(dtype) or dtype is UINT64 else None


def of_inputs(nodes: Iterable[Node], dtypes: Iterable[np.dtype | None]) -> Any:
    """A `with` block inside which each node stands for a value of that dtype."""
    new = {x: dtype for x, dtype in zip(nodes, dtypes, strict=False) if dtype is not None}
    return _known.setting(inputs=_known.inputs | new)


@contextlib.contextmanager
def followed(leaves: Iterable[Any]) -> Iterator[None]:
    """Around the outermost call of `@njit` code, with the leaves of its arguments."""
    for leaf in leaves if _known.inputs else ():
        mark(leaf, of_argument(leaf))
    try:
        yield
    finally:
        _known.marked.clear()


def mark(x: Any, dtype: Any) -> Any:
    """`x`, whose entries fit `dtype`, now with that dtype where it matters."""
    if isinstance(x, Tensor) and (is_small(dtype) if x.shape else dtype is UINT64):
        owner = x._linked().storage if x.shape else x
        _known.marked[id(owner)] = owner, dtype
    return x


def dtype_for_numba(x: Tensor) -> np.dtype:
    """The dtype that the tensor's plain value would have."""
    if x.dtype is not INT64:
        return x.dtype
    owner = x._link.storage if x.shape and x._link is not None else x
    return _known.marked.get(id(owner), (x, INT64))[1]

"""Numba's types for plain numbers, arrays and tensors, and conversions between them.

A Python float is a float64 and a Python int an int64. Neither takes the precision of what it meets.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from autodiff.core.arrays import BOOL, FLOAT64, INT64
from autodiff.core.trees import make_sequence
from autodiff.tensor import Tensor, wrap
from autodiff.tracing.njit import unsigned
from autodiff.tracing.njit.internals import NumberKind, dtype_of
from autodiff.tracing.njit.widths import UINT64, dtype_for_numba, is_small, mark

_PYTHON = {
    float: NumberKind(FLOAT64, False),
    int: NumberKind(INT64, False),
    bool: NumberKind(BOOL, False),
}


def kind_of(x: Any) -> NumberKind | None:
    """None for all but real numbers and arrays of them."""
    kind = type(x)
    if kind is int and not -(2**63) <= x < 2**63:
        return NumberKind(UINT64, False) if 0 < x < 2**64 else None
    if kind in _PYTHON:
        return _PYTHON[kind]
    if kind is Tensor:
        return NumberKind(dtype_for_numba(x), bool(x.shape))
    if isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "fiub" and x.dtype != np.float16:
        return NumberKind(x.dtype, isinstance(x, np.ndarray))
    return None


def cast(x: Any, dtype: np.dtype) -> Any:
    """`x` as a tensor or NumPy value of `dtype`. Floats are truncated, and integers wrap."""
    if isinstance(x, Tensor):
        if dtype_for_numba(x) is UINT64:
            x = unsigned.to_float(x) if dtype.kind == "f" else wrap(x.node)
        if dtype.kind not in "iu" or dtype == INT64:
            if x.dtype != dtype:
                return x.astype(dtype)
            return wrap(x.node) if x.weak else x
        if x.node.scope is not None or (x.shape and is_small(dtype)):
            return _narrowed(x, dtype)
        x = x.numpy()[()]
    if type(x) is float and dtype == FLOAT64:
        return np.float64(x)
    with np.errstate(all="ignore"):
        return np.asarray(x).astype(dtype, copy=False)[()]


def _narrowed(x: Tensor, dtype: np.dtype) -> Tensor:
    """The int64 tensor of `x`, wrapped to the range of the smaller `dtype`."""
    whole, limits = x.astype(INT64), np.iinfo(dtype)
    if not (x.dtype == BOOL or dtype in (UINT64, dtype_for_numba(x))):
        whole = ((whole - limits.min) & (limits.max - limits.min)) + limits.min
    return mark(whole, dtype)


def unboxed(x: Any) -> Any:
    """Python's own number where that has the same type, as it is the faster to work with."""
    return x.item() if type(x) in (np.float64, np.int64, np.bool_) else x


def converted(x: Any, numba_type: Any) -> Any:
    """`x` as a declared type. Only numbers and tuples of them are ever converted."""
    if isinstance(x, tuple) and len(getattr(numba_type, "types", ())) == len(x):
        return make_sequence(type(x), list(map(converted, x, numba_type.types)))
    kind = kind_of(x)
    number_type = getattr(numba_type, "type", numba_type)
    dtype = None if kind is None or kind.is_array else dtype_of(number_type)
    if kind is None or dtype is None or dtype == kind.dtype:
        return x
    result = cast(x, dtype)
    is_known = isinstance(result, Tensor) and dtype.kind != "f" and result.node.scope is None
    return unboxed(result.numpy()[()] if is_known else result)


def boxed(x: Any) -> Any:
    """What Python receives from a dispatcher, which hands out every number as one of Python's."""
    if isinstance(x, tuple):
        return make_sequence(type(x), list(map(boxed, x)))
    if type(x) is Tensor and not x.shape:
        return wrap((cast(x, FLOAT64) if x.dtype.kind == "f" else x).node, weak=True)
    return x.item() if isinstance(x, np.generic) and kind_of(x) else x

"""The supported dtypes, and users' plain data as arrays of them."""

from __future__ import annotations

import numbers
import sys
from typing import Any

import numpy as np

from autodiff.core.errors import ComplexError, UnsupportedError, user_line

FLOAT64, FLOAT32, INT64, BOOL = map(np.dtype, ("float64", "float32", "int64", "bool"))

_SUPPORTED = {dtype: dtype for dtype in (FLOAT64, FLOAT32, INT64, BOOL)}
_ENTRIES = (numbers.Number, np.ndarray, type(None))
MASKED = (
    "A masked array is not supported, as its mask would be lost. Pass x.filled(value), and select "
    "with np.where(np.ma.getmaskarray(x), ...)."
)
_REMEDIES = {
    "c": ("Complex", "Convert it with .astype(np.complex128)."),
    "f": ("Floating-point", "Convert it with .astype(np.float32) or .astype(np.float64)."),
    "O": ("Object", "Join tensors with np.stack, and convert numbers with .astype(float)."),
    **dict.fromkeys("SUT", ("Text", "Parse it into numbers first, as .astype(float) does.")),
}


def clean_dtype(dtype: Any) -> np.dtype:
    """The supported dtype that holds entries of `dtype`."""
    dtype = np.dtype(dtype)
    found = INT64 if dtype.kind in "iu" else _SUPPORTED.get(dtype)
    if found is None and not dtype.isnative:
        found = _SUPPORTED.get(dtype.newbyteorder("="))
    if found is None and dtype.kind == "c" and dtype.itemsize <= 2 * FLOAT64.itemsize:
        raise ComplexError
    if found is None:
        cause, remedy = _REMEDIES.get(dtype.kind, ("Non-numeric", "Convert it to numbers first."))
        name = dtype.type.__name__ if dtype.char in "gG" else dtype  # longdouble, clongdouble
        raise UnsupportedError(
            f"{cause} data of dtype {name} is not supported: only float64, float32, their complex "
            f"kinds, integers and bool are. {remedy}"
        )
    return found


def _is_instance(x: Any, module: str, name: str) -> bool:
    """isinstance, without importing a module that the user has not."""
    return isinstance(x, getattr(sys.modules.get(module), name, ()))


def clean_array(x: Any) -> np.ndarray:
    """Plain data as an aligned array of a supported dtype. It may share memory with `x`."""
    if type(x) is not np.ndarray:
        entries = x if isinstance(x, list | tuple) and x and not np.isscalar(x[0]) else [x]
        if any(_is_instance(each, "numpy.ma", "MaskedArray") for each in entries):
            raise UnsupportedError(MASKED)
        if hasattr(x, "toarray"):
            raise UnsupportedError("A sparse array is not supported here. Pass x.toarray().")
        is_table, x = hasattr(x, "to_numpy"), np.asarray(x)
        if is_table and x.dtype.kind == "O":  # as pandas gives text, and nullable or mixed columns
            x = np.array(x.tolist()).reshape(x.shape)
        elif x.dtype.kind == "O" and x.size and not isinstance(x.flat[0], _ENTRIES):
            raise UnsupportedError(
                f"{user_line()}: found a {type(x.flat[0]).__name__} where an array or a number is "
                "needed. Pass its numbers, alone or in a tuple, a list, a dict or a dataclass."
            )
    dtype = _SUPPORTED.get(x.dtype) or clean_dtype(x.dtype)
    if x.dtype is dtype and x.flags.aligned:
        return x
    if x.dtype.kind == "u" and x.itemsize == 8 and x.size and x.max() > np.iinfo(INT64).max:
        raise UnsupportedError(f"{x.max()} does not fit int64. Convert with .astype(np.float64).")
    return x.view(dtype) if x.dtype == dtype and x.flags.aligned else x.astype(dtype)


def _is_immutable(memory: Any) -> bool:
    while isinstance(memory, np.ndarray) and not memory.flags.writeable:
        memory = memory.base
    return memory is None or isinstance(memory, bytes)


def frozen(array: np.ndarray) -> np.ndarray:
    """A copy of the array that later edits cannot reach, or the array itself if it is read-only.

    A broadcast array is copied without its repeats.
    """
    if _is_immutable(array):
        return array
    if 0 not in array.strides or not array.size:
        return array.copy("K")
    compact = array[tuple(slice(None if stride else 1) for stride in array.strides)]
    return np.broadcast_to(compact.copy("K"), array.shape)

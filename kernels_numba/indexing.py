"""Reading along one axis at given positions, and the transpose of that."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from kernels_numba import jit
from kernels_numba.absence import ABSENT
from kernels_numba.tiers import MEDIUM, Account

# Both tiers add updates in the same order, so they give the same bits.
_GATHERING, _SCATTERING = Account(3.0), Account(10.0)

Shape = tuple[int, ...]


def gather(x: np.ndarray, index: np.ndarray, axis: int) -> np.ndarray:
    """np.take_along_axis, without negative indices. The other axes broadcast both ways."""
    axis %= x.ndim
    _check(index, x.shape[axis])
    contiguous = x.flags.c_contiguous
    if index.size == index.shape[axis] != 0:
        if contiguous:  # otherwise `take` would copy all of x
            return x.take(index.ravel(), axis)
        return x[(slice(None),) * axis + (index.ravel(),)]
    lengths = [n if m == 1 else m for n, m in zip(x.shape, index.shape, strict=True)]
    lengths[axis] = index.shape[axis]
    shape = tuple(lengths)
    if contiguous and (folded := _fold_both(x.shape, index.shape, shape, axis, _GATHERING)):
        result = np.empty(shape, x.dtype)
        _kernel(_gather, x.dtype, x.dtype)(
            jit.clean(x).reshape(folded[0]),
            jit.clean(index).reshape(folded[1]),
            result.reshape(folded[2]),
        )
        return result
    return x[_positions(index, axis, x.shape)]


def scatter_add(updates: np.ndarray, index: np.ndarray, axis: int, shape: Shape) -> np.ndarray:
    """Add each update where `gather` would have read it. Entries that get none are absent."""
    axis %= len(shape)
    _check(index, shape[axis])
    dtype = updates.dtype
    # Where updates pile up, float32 would lose the later ones.
    piling = dtype.kind == "f" and updates.size > math.prod(shape) // 16
    result = np.empty(shape, np.float64 if piling else dtype)
    result.fill(ABSENT)
    if folded := _fold_both(shape, index.shape, updates.shape, axis, _SCATTERING):
        _kernel(_scatter_add, dtype, result.dtype)(
            jit.clean(updates).reshape(folded[2]),
            jit.clean(index).reshape(folded[1]),
            result.reshape(folded[0]),
        )
    else:
        # The positions must cover every update, also along axes where the result has one entry.
        if index.shape != updates.shape and (
            1 in shape or index.shape[axis] != updates.shape[axis]
        ):
            index = np.broadcast_to(index, updates.shape)
        positions = _positions(index, axis, shape)
        np.add.at(result, positions, updates.astype(result.dtype, copy=False))
    return result.astype(dtype, copy=False)


def _check(index: np.ndarray, size: int) -> None:
    if index.size <= 32:
        entries = index.ravel().tolist()
        valid = not entries or (min(entries) >= 0 and max(entries) < size)
    else:  # read as unsigned, a negative index is huge
        valid = index.view(np.uint64).max() < size
    if not valid:
        found = index[(index < 0) | (index >= size)][0]
        allowed = f"use 0 to {size - 1}" if size else "it has no valid index"
        raise IndexError(f"index {found} is out of bounds for an axis of size {size}; {allowed}.")


def _positions(index: np.ndarray, axis: int, shape: Shape) -> tuple[np.ndarray, ...]:
    """One index array for each axis of an array of `shape`."""
    return tuple(
        index
        if other == axis
        else np.arange(size).reshape((size,) + (1,) * (len(shape) - other - 1))
        for other, size in enumerate(shape)
    )


def _fold_both(
    table: Shape, index: Shape, full: Shape, axis: int, account: Account
) -> list[Shape] | None:
    """The three shapes as (before, along, after), or None if the job is not one for a kernel."""
    if math.prod(full) < MEDIUM or index[axis] != full[axis]:
        return None
    for shape in (table, index):
        for side in (slice(axis), slice(axis + 1, None)):
            if shape[side] != full[side] and math.prod(shape[side]) != 1:
                return None
    if not account.pays(math.prod(full)) or jit.is_disabled():
        return None
    shapes = (table, index, full)
    return [(math.prod(s[:axis]), s[axis], math.prod(s[axis + 1 :])) for s in shapes]


@functools.cache
def _kernel(function: Callable[..., None], source: np.dtype, target: np.dtype) -> Any:
    arrays = [jit.Array(source, ndim=3), jit.Array(np.int64, ndim=3)]
    return jit.compile_function(function, [*arrays, jit.Array(target, written=True, ndim=3)])


# In both kernels, multiplying a position by `length > 1` broadcasts an axis of length one.
# Unsigned positions spare Numba its test for negative ones.


def _gather(x: np.ndarray, index: np.ndarray, result: np.ndarray) -> None:
    outer, rows, inner = result.shape
    for i in range(outer):
        table, chosen = np.uint64(i * (x.shape[0] > 1)), np.uint64(i * (index.shape[0] > 1))
        if inner == 1:
            for j in range(rows):
                result[i, j, 0] = x[table, np.uint64(index[chosen, j, 0]), 0]
            continue
        for j in range(rows):
            for k in range(inner):
                row = np.uint64(index[chosen, j, np.uint64(k * (index.shape[2] > 1))])
                result[i, j, k] = x[table, row, np.uint64(k * (x.shape[2] > 1))]


def _scatter_add(updates: np.ndarray, index: np.ndarray, result: np.ndarray) -> None:
    outer, rows, inner = updates.shape
    for i in range(outer):
        table, chosen = np.uint64(i * (result.shape[0] > 1)), np.uint64(i * (index.shape[0] > 1))
        if inner == 1:
            for j in range(rows):
                result[table, np.uint64(index[chosen, j, 0]), 0] += updates[i, j, 0]
            continue
        for j in range(rows):
            for k in range(inner):
                row = np.uint64(index[chosen, j, np.uint64(k * (index.shape[2] > 1))])
                result[table, row, np.uint64(k * (result.shape[2] > 1))] += updates[i, j, k]

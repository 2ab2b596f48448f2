"""Arrays whose entries are sets of inputs, and their unions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from autodiff.core.node import Shape
from autodiff.sparsity.matrices import scipy_sparse

_NONE = -1
_MOST_PER_LINE, _ALWAYS_ALLOWED = 250, 20_000_000
"""A pattern is refused if it has more entries than both: for each row and column, and in all."""


class Sets(NamedTuple):
    """For each entry of an array, its row of a boolean matrix, or _NONE for the empty set."""

    rows: np.ndarray
    matrix: Any = None
    value: Any = None
    """Known only for a constant, and for a rearrangement of one."""

    @property
    def shape(self) -> Shape:
        return self.rows.shape


def empty(shape: Shape, value: Any = None) -> Sets:
    return Sets(np.broadcast_to(_NONE, shape), None, value)


def only(sets: Sets, kept: Any) -> Sets:
    return sets if sets.matrix is None else Sets(np.where(kept, sets.rows, _NONE), sets.matrix)


def refuse_if_dense(entries: int, rows: int, columns: int) -> None:
    if entries > max(_ALWAYS_ALLOWED, _MOST_PER_LINE * (rows + columns)):
        raise MemoryError(
            f"This derivative is not sparse: its structure allows about {entries:,} entries. "
            "Use products with it, from autodiff.func.jvp, vjp or hvp."
        )


def moved(rearrange: Callable[..., Any], *arrays: Sets) -> Sets:
    """Apply a NumPy function that only copies entries from place to place."""
    if all(each.value is not None for each in arrays):
        value = np.asarray(rearrange(*(each.value for each in arrays)))
        return empty(value.shape, value)
    if len({id(each.matrix) for each in arrays if each.matrix is not None}) > 1:
        arrays = tuple(map(_trimmed, arrays))
    matrices = {id(each.matrix): each.matrix for each in arrays if each.matrix is not None}
    if len(matrices) < 2:
        matrix, rows = next(iter(matrices.values()), None), [each.rows for each in arrays]
    else:
        heights = [matrix.shape[0] for matrix in matrices.values()]
        starts = dict(zip(matrices, np.cumsum([0, *heights]), strict=False))
        rows = [
            np.where(x.rows == _NONE, _NONE, x.rows + starts.get(id(x.matrix), 0)) for x in arrays
        ]
        matrix = scipy_sparse().vstack(list(matrices.values()), format="csr")
    return Sets(np.asarray(rearrange(*rows)), matrix)


def _trimmed(array: Sets) -> Sets:
    """Without the unused rows of its matrix, which each step of a loop would copy again."""
    if array.matrix is None or array.matrix.shape[0] < 1000 + 2 * array.rows.size:
        return array
    used, rows = np.unique(array.rows, return_inverse=True)
    return only(Sets(rows.reshape(array.shape), array.matrix[used]), array.rows != _NONE)


def union(arrays: Sequence[Sets], shape: Shape) -> Sets:
    """Entry by entry, with broadcasting."""
    arrays = [
        Sets(np.broadcast_to(x.rows, shape), x.matrix) for x in arrays if x.matrix is not None
    ]
    if len(arrays) < 2:
        return arrays[0] if arrays else empty(shape)
    return union_over(moved(lambda *rows: np.stack(rows), *arrays), [0])


def union_over(array: Sets, axes: Sequence[int]) -> Sets:
    kept = [1 if axis in axes else length for axis, length in enumerate(array.shape)]
    shape = tuple(length for axis, length in enumerate(array.shape) if axis not in axes)
    positions = np.broadcast_to(np.arange(math.prod(shape)).reshape(kept), array.shape)
    return union_at(array, positions, shape)


def union_at(array: Sets, positions: np.ndarray, shape: Shape) -> Sets:
    """Each entry joins the set at its flat position in a new array."""
    if array.matrix is None:
        return empty(shape)
    size, used, (height, width) = math.prod(shape), array.rows != _NONE, array.matrix.shape
    places = (positions.reshape(array.shape)[used], array.rows[used])
    chooser = scipy_sparse().csr_array((np.ones(places[0].size, bool), places), (size, height))
    terms = chooser @ np.diff(array.matrix.indptr).astype(np.int64)
    refuse_if_dense(int(np.minimum(terms, width).sum()), size, width)
    return Sets(np.arange(size).reshape(shape), chooser @ array.matrix)

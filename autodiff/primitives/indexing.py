"""Gather and scatter-add along one axis, and the check that guards an index.

The index has the array's rank, and along the other axes the two broadcast.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.core.forms import Assembly, Gather, Scatter
from autodiff.core.node import Node, Shape, constant, full
from autodiff.core.primitive import Axes, Piece, Primitive
from autodiff.core.shapes import with_entry
from autodiff.primitives.checks import required
from autodiff.primitives.elementwise import common_shape, summed
from autodiff.primitives.logic import where
from autodiff.primitives.slicing import concat
from autodiff.primitives.structure import (
    align_with_batch,
    batch_all,
    batch_broadcasting,
    broadcast,
    linear,
    reshape,
    with_ones,
)
from kernels_numba import indexing
from kernels_numba.absence import ABSENT


def positions_along(ndim: int, axis: int, length: int) -> Node:
    return constant(np.arange(length).reshape(with_entry((1,) * ndim, axis, length)))


def _index_axes(node: Node, mixed: Sequence[bool]) -> Axes:
    axis = node.params["axis"]
    return [[None if flag and at == axis else at for at in range(node.ndim)] for flag in mixed]


def _assemble(pieces: list[Piece], shape: Shape) -> Node:
    """One scatter for all the gathers that have the same axis and agree along the others."""
    groups: dict[Any, list[Piece]] = {}
    for piece in pieces:
        index, axis = piece.place
        key = axis, with_ones(index.shape, [axis]), with_ones(piece.node.shape, [axis])
        groups.setdefault(key, []).append(piece)
    return summed(
        scatter_add(
            concat([piece.node for piece in group], axis),
            concat([piece.place[0] for piece in group], axis),
            axis=axis,
            shape=shape,
        )
        for (axis, *_), group in groups.items()
    )


gather: Primitive = linear(
    "gather",
    lambda x, index, axis: indexing.gather(x, index, axis),
    shape=lambda x, index, axis: common_shape(with_ones(x.shape, [axis]), index.shape),
    transpose=lambda node, cotangent, wanted: [
        Piece(_assemble, cotangent, (node.operands[1], node.params["axis"])),
        None,
    ],
    batch=batch_broadcasting,
    reads=lambda operands: (1,),
    axes=lambda node: _index_axes(node, [True, node.operands[1].value is not None]),
    lower=lambda node: Gather(node.params["axis"]),
)


def _batch_scatter(node: Node, operands: Sequence[Node], batched: Sequence[bool]) -> Node:
    updates, index = batch_all(operands, batched)[0], align_with_batch(operands, batched)[1]
    shape = updates.shape[:1] + node.shape
    return scatter_add(updates, index, axis=node.params["axis"] + 1, shape=shape)


def _scatter_axes(node: Node) -> Axes:
    """An axis that the result lacks is summed, but through an index, so it counts as mixed."""
    lengths = zip(node.shape, node.operands[0].shape, strict=True)
    kept = [at if new == old else None for at, (new, old) in enumerate(lengths)]
    kept[node.params["axis"]] = None
    return [kept, kept]


scatter_add = linear(
    "scatter_add",
    lambda updates, index, axis, shape: indexing.scatter_add(updates, index, axis, shape),
    shape=lambda updates, index, axis, shape: shape,
    transpose=lambda node, cotangent, wanted: [
        broadcast(
            gather(cotangent, node.operands[1], axis=node.params["axis"]), node.operands[0].shape
        ),
        None,
    ],
    batch=_batch_scatter,
    reads=lambda operands: (1,),
    axes=_scatter_axes,
    lower=lambda node: Assembly(
        None, [Scatter(node.operands[0], node.operands[1], node.params["axis"])], True
    ),
)
"""The transpose of `gather`: sums `updates` into an array of `shape` that starts absent."""


def _put(x: np.ndarray, values: np.ndarray, index: np.ndarray, axis: int) -> np.ndarray:
    result = x.copy()
    np.put_along_axis(result, index, values, axis)
    return result


def _batch_put(node: Node, operands: Sequence[Node], batched: Sequence[bool]) -> Node:
    x, values, _ = batch_all(operands, batched)
    return put(x, values, align_with_batch(operands, batched)[2], axis=node.params["axis"] + 1)


def _transpose_put(node: Node, cotangent: Node, wanted: Sequence[bool]) -> list[Node | None]:
    # The entries are read before they are cleared, so that a kernel can clear them in place.
    index, axis = node.operands[2], node.params["axis"]
    taken = gather(cotangent, index, axis=axis) if wanted[1] else None
    return [clear(cotangent, index, axis) if wanted[0] else None, taken, None]


def _lower_put(node: Node) -> Assembly:
    x, values, index = node.operands
    return Assembly(x, [Scatter(values, index, node.params["axis"])], False)


put: Primitive = linear(
    "put",
    _put,
    shape=lambda x, values, index, axis: x.shape,
    transpose=_transpose_put,
    batch=_batch_put,
    reads=lambda operands: (2,),
    axes=lambda node: _index_axes(node, [True] * 3),
    lower=_lower_put,
)
"""(x, values, index, axis=): x, with the values where `gather` would read them.

The index may name an entry twice only to clear it.
"""


def clear(x: Node, index: Node, axis: int) -> Node:
    """x, but absent where `gather` would read."""
    nothing = full(with_entry(x.shape, axis, index.shape[axis]), ABSENT, x.dtype)
    return put(x, nothing, index, axis=axis)


def is_clearing(node: Node) -> bool:
    """Whether a `put` may name an entry twice."""
    _, values, index = node.operands
    if index.shape[node.params["axis"]] == 1 or values.value is None:
        return False
    return bool(np.all(values.value == 0)) and (
        values.dtype.kind != "f" or bool(np.all(np.signbit(values.value)))
    )


def take(x: Node, index: Node, axis: int) -> Node:
    """np.take, for an index that is known to be in range."""
    flat = reshape(index, with_entry((1,) * x.ndim, axis, index.size))
    return reshape(gather(x, flat, axis=axis), x.shape[:axis] + index.shape + x.shape[axis + 1 :])


def checked_index(index: Node, length: int) -> Node:
    """The index counted from 0, or an IndexError as soon as it is known to be out of range."""
    valid = f"an axis of length {length}; use indices from {-length} to {length - 1}."
    inside = (index >= -length) & (index < length)
    if index.value is not None and not inside.value.all():
        found = np.asarray(index.value)[~inside.value][0]
        raise IndexError(f"Index {found} is out of range for {valid}")
    index = required(inside, index, IndexError, f"An index is out of range for {valid}")
    if index.scope is not None and index.scope.decides(index >= 0):
        return index
    return where(index < 0, index + length, index)

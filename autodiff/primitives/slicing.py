"""Linear primitives on rectangular regions: take one out, put some in, join arrays.

A region has one entry for each axis: a `range`, or None for the whole axis. For `slice` and
`embed` it may also be an int, counted from 0, which drops the axis.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.core.forms import Assembly, Patch, Region, View, region_position
from autodiff.core.node import Node, Shape, constant
from autodiff.core.primitive import Axes, Piece, Primitive, watchers
from autodiff.core.shapes import spans, with_entry
from autodiff.core.state import state
from autodiff.primitives.structure import (
    absent_like,
    batch_alike,
    batch_all,
    linear,
    other_axes,
    same_axes,
)
from kernels_numba.absence import ABSENT

_WHOLE, _EMPTY = slice(None), range(0)


def as_key(region: Region) -> tuple[slice | int, ...]:
    return tuple(
        [
            _WHOLE
            if part is None
            else slice(part.start, part.stop if part.stop >= 0 else None, part.step)
            if isinstance(part, range)
            else part
            for part in region
        ]
    )


def region_shape(shape: Shape, region: Region) -> Shape:
    return tuple(
        old if part is None else len(part)
        for old, part in zip(shape, region, strict=True)
        if not isinstance(part, int)
    )


def along(ndim: int, axis: int, part: range) -> Region:
    return (None,) * axis + (part,) + (None,) * (ndim - axis - 1)


def _cut_axes(*regions: Region) -> set[int]:
    return {axis for region in regions for axis, part in enumerate(region) if part is not None}


def kept_axes(region: Region) -> list[int]:
    return [axis for axis, part in enumerate(region) if not isinstance(part, int)]


def _slice_axes(node: Node) -> Axes:
    region = node.params["region"]
    kept = kept_axes(region)
    return [[kept.index(axis) if part is None else None for axis, part in enumerate(region)]]


def _embed_axes(node: Node) -> Axes:
    regions = node.params["regions"]
    cut = _cut_axes(*regions)
    return [[None if axis in cut else axis for axis in kept_axes(each)] for each in regions]


def _tidy(shape: Shape, region: Region) -> Region:
    return tuple(
        [
            None if part is None or part == range(length) else range(0) if part == _EMPTY else part
            for length, part in zip(shape, region, strict=True)
        ]
    )


def _assemble(pieces: list[Piece], shape: Shape) -> Node:
    regions = tuple(piece.place for piece in pieces)
    return embed_p(*(piece.node for piece in pieces), regions=regions, shape=shape)


slice_p: Primitive = linear(
    "slice",
    lambda x, region: x[as_key(region)],
    shape=lambda x, region: region_shape(x.shape, region),
    transpose=lambda node, cotangent, _: [Piece(_assemble, cotangent, node.params["region"])],
    batch=lambda node, operands, _: slice_p(operands[0], region=(None, *node.params["region"])),
    axes=_slice_axes,
    lower=lambda node: View(lambda position: region_position(position, node.params["region"])),
    view=True,
)


def take_region(x: Node, region: Region) -> Node:
    region = _tidy(x.shape, region)
    return x if region.count(None) == len(region) else slice_p(x, region=region)


def take_range(x: Node, axis: int, *bounds: int) -> Node:
    """The entries `range(*bounds)` along one axis."""
    return take_region(x, along(x.ndim, axis % x.ndim, range(*bounds)))


class Slicer:
    """Takes many slices of one node, faster than `slice_p`, and keeps the node only once."""

    __slots__ = ("_operands", "node")

    def __init__(self, node: Node) -> None:
        self.node = node
        self._operands: tuple[Node, ...] = ()

    def __call__(self, region: Any) -> Node:
        x = self.node
        if x.scope is not None or watchers:
            return slice_p(x, region=region)
        value = x.value[region if _is_entry(region) else as_key(region)]
        if not (x.live and state.recording):
            return constant(value)
        if not self._operands:
            self._operands = tuple(slice_p._keep([x]))
        return Node(slice_p, self._operands, {"region": region}, value.shape, x.dtype, value, True)


def _is_entry(region: Region) -> bool:
    for part in region:  # noqa: SIM110 (a generator costs more than the read itself)
        if type(part) is not int:
            return False
    return True


def _embed(*pieces: Any, regions: Sequence[Region], shape: Shape) -> np.ndarray:
    result = np.full(shape, ABSENT, pieces[0].dtype)
    for piece, region in zip(pieces, regions, strict=True):
        if piece.shape:
            target = result[as_key(region)]
            np.add(target, piece, out=target)
        else:
            result[region] += piece
    return result


def _transpose_embed(node: Node, cotangent: Node, wanted: Sequence[bool]) -> list[Node | None]:
    read, pairs = Slicer(cotangent), zip(node.params["regions"], wanted, strict=True)
    return [read(region) if flag else None for region, flag in pairs]


def _batch_embed(node: Node, operands: Sequence[Node], batched: Sequence[bool]) -> Node:
    pieces = batch_all(operands, batched)
    regions = tuple((None, *region) for region in node.params["regions"])
    return embed_p(*pieces, regions=regions, shape=pieces[0].shape[:1] + node.shape)


embed_p = linear(
    "embed",
    _embed,
    shape=lambda *pieces, regions, shape: shape,
    transpose=_transpose_embed,
    batch=_batch_embed,
    axes=_embed_axes,
    lower=lambda node: Assembly(None, [*map(Patch, node.operands, node.params["regions"])], True),
)
"""The sum of pieces, each placed in its region of an array that is otherwise absent."""


def stack_scalars(scalars: Sequence[Node]) -> Node:
    """The scalars as a vector, by one operation however many they are."""
    regions = tuple(zip(range(len(scalars))))
    return embed_p(*scalars, regions=regions, shape=(len(scalars),))


def _assign(x: Any, y: Any, region: Region) -> np.ndarray:
    result = x.copy()
    result[as_key(region)] = y
    return result


def _transpose_assign(node: Node, cotangent: Node, wanted: Sequence[bool]) -> list[Node | None]:
    return [
        assign_p(cotangent, absent_like(node.operands[1]), **node.params) if wanted[0] else None,
        slice_p(cotangent, **node.params) if wanted[1] else None,
    ]


assign_p: Primitive = linear(
    "slice_assign",
    _assign,
    shape=lambda x, y, region: x.shape,
    transpose=_transpose_assign,
    batch=lambda node, operands, batched: assign_p(
        *batch_all(operands, batched), region=(None, *node.params["region"])
    ),
    axes=lambda node: same_axes(node, _cut_axes(node.params["region"])),
    lower=lambda node: Assembly(node.operands[0], [Patch(node.operands[1], **node.params)], False),
)


def assign_region(x: Node, y: Node, region: Region) -> Node:
    """x with a region replaced by y, which has exactly the region's shape."""
    region = _tidy(x.shape, region)
    return y if region.count(None) == len(region) else assign_p(x, y, region=region)


def _joined_shape(*operands: Node, axis: int) -> Shape:
    first = operands[0].shape
    for operand in operands:
        shape = operand.shape
        if len(shape) != len(first) or (shape[:axis], shape[axis + 1 :]) != (
            first[:axis],
            first[axis + 1 :],
        ):
            raise ValueError(
                f"Cannot join shapes {first} and {shape} along axis {axis}: all their other "
                "lengths must be equal. Reshape them, or choose another axis."
            )
    return with_entry(first, axis, sum(operand.shape[axis] for operand in operands))


def _transpose_concat(node: Node, cotangent: Node, wanted: Sequence[bool]) -> list[Node | None]:
    axis = node.params["axis"]
    bounds = spans(operand.shape[axis] for operand in node.operands)
    return [
        take_range(cotangent, axis, start, stop) if flag else None
        for (start, stop), flag in zip(bounds, wanted, strict=True)
    ]


def _lower_concat(node: Node) -> Assembly:
    axis = node.params["axis"]
    bounds = spans(operand.shape[axis] for operand in node.operands)
    regions = [along(node.ndim, axis, range(*each)) for each in bounds]
    return Assembly(None, [*map(Patch, node.operands, regions)], False)


concat_p: Primitive = linear(
    "concat",
    lambda *arrays, axis: np.concatenate(arrays, axis),
    shape=_joined_shape,
    transpose=_transpose_concat,
    batch=batch_alike,
    axes=other_axes,
    lower=_lower_concat,
)


def concat(operands: Sequence[Node], axis: int = 0) -> Node:
    return operands[0] if len(operands) == 1 else concat_p(*operands, axis=axis % operands[0].ndim)


def flipped(x: Node, axis: int) -> Node:
    return take_range(x, axis, x.shape[axis] - 1, -1, -1)


def but_first(x: Node, axis: int) -> Node:
    return take_range(x, axis, 1, x.shape[axis])


def but_last(x: Node, axis: int) -> Node:
    return take_range(x, axis, x.shape[axis] - 1)


def entry_along(x: Node, axis: int, at: int) -> Node:
    """The entry at a position, which may count from the end. Its axis is kept."""
    at %= x.shape[axis]
    return take_range(x, axis, at, at + 1)


def entries_along(x: Node, axis: int) -> list[Node]:
    return [entry_along(x, axis, at) for at in range(x.shape[axis])]

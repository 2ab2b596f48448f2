"""Linear primitives on rectangular regions: take one out, put some in, join arrays.

A region has one entry for each axis: a `range`, or None for the whole axis.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.core.machine import Machine
from autodiff.core.node import Node, Shape
from autodiff.core.primitive import Piece, Primitive
from autodiff.primitives.structure import absent_like, batch_all, linear, same_axes
from kernels_numba.absence import ABSENT

Region = tuple[range | None, ...]
_WHOLE = slice(None)


def as_key(region: Region) -> tuple[slice, ...]:
    return tuple(
        [
            _WHOLE
            if part is None
            else slice(part.start, part.stop if part.stop >= 0 else None, part.step)
            for part in region
        ]
    )


def region_shape(shape: Shape, region: Region) -> Shape:
    return tuple(
        old if part is None else len(part) for old, part in zip(shape, region, strict=True)
    )


def along(ndim: int, axis: int, part: range) -> Region:
    return (None,) * axis + (part,) + (None,) * (ndim - axis - 1)


def _cut_axes(*regions: Region) -> set[int]:
    return {axis for region in regions for axis, part in enumerate(region) if part is not None}


def _tidy(shape: Shape, region: Region) -> Region:
    return tuple(
        [
            None if part is None or part == range(length) else part or range(0)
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
    axes=lambda node: same_axes(node, _cut_axes(node.params["region"])),
    view=True,
)


def take_region(x: Node, region: Region) -> Node:
    region = _tidy(x.shape, region)
    return x if region.count(None) == len(region) else slice_p(x, region=region)


def take_range(x: Node, axis: int, *bounds: int) -> Node:
    """The entries `range(*bounds)` along one axis."""
    return take_region(x, along(x.ndim, axis % x.ndim, range(*bounds)))


def _embed(*pieces: Any, regions: Sequence[Region], shape: Shape) -> np.ndarray:
    result = np.full(shape, ABSENT, pieces[0].dtype)
    for piece, region in zip(pieces, regions, strict=True):
        target = result[as_key(region)]
        np.add(target, piece, out=target)
    return result


def _batch_embed(node: Node, operands: Sequence[Node], batched: Sequence[bool]) -> Node:
    pieces = batch_all(operands, batched)
    regions = tuple((None, *region) for region in node.params["regions"])
    return embed_p(*pieces, regions=regions, shape=pieces[0].shape[:1] + node.shape)


def _join_flat(*arrays: Any) -> np.ndarray:
    return np.concatenate([array.ravel() for array in arrays])


def _lower_embed(machine: Machine, node: Node, *pieces: Any) -> Any:
    everywhere = np.arange(node.size).reshape(node.shape)
    positions = _join_flat(*(everywhere[as_key(region)] for region in node.params["regions"]))
    return machine.scatter(machine.move(_join_flat, *pieces), positions, node.shape)


embed_p = linear(
    "embed",
    _embed,
    shape=lambda *pieces, regions, shape: shape,
    transpose=lambda node, cotangent, wanted: [
        slice_p(cotangent, region=region) if flag else None
        for region, flag in zip(node.params["regions"], wanted, strict=True)
    ],
    batch=_batch_embed,
    axes=lambda node: same_axes(node, _cut_axes(*node.params["regions"])),
    lower=_lower_embed,
)
"""The sum of pieces, each placed in its region of an array that is otherwise absent."""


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
    return (*first[:axis], sum(operand.shape[axis] for operand in operands), *first[axis + 1 :])


def _transpose_concat(node: Node, cotangent: Node, wanted: Sequence[bool]) -> list[Node | None]:
    axis = node.params["axis"]
    bounds = [0, *itertools.accumulate(operand.shape[axis] for operand in node.operands)]
    return [
        take_range(cotangent, axis, start, stop) if flag else None
        for (start, stop), flag in zip(itertools.pairwise(bounds), wanted, strict=True)
    ]


concat_p: Primitive = linear(
    "concat",
    lambda *arrays, axis: np.concatenate(arrays, axis),
    shape=_joined_shape,
    transpose=_transpose_concat,
    batch=lambda node, operands, batched: concat_p(
        *batch_all(operands, batched), axis=node.params["axis"] + 1
    ),
    axes=lambda node: same_axes(node, [node.params["axis"]]),
)


def concat(operands: Sequence[Node], axis: int = 0) -> Node:
    return operands[0] if len(operands) == 1 else concat_p(*operands, axis=axis % operands[0].ndim)

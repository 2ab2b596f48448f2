"""Linear primitives that change an array's shape: reshape, transpose, broadcast and sum."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from autodiff.core.forms import Reduction, View, broadcast_position, reshaped_position
from autodiff.core.node import PRIMITIVES, Node, Shape, full
from autodiff.core.primitive import Axes, Primitive, reads_nothing
from kernels_numba.absence import ABSENT
from kernels_numba.reductions import total


def absent_like(node: Node) -> Node:
    return full(node.shape, ABSENT, node.dtype)


def _unmoved(operand: Node) -> Node:
    return absent_like(operand) if operand.dtype.kind == "f" else operand


def linear(
    name: str,
    kernel: Callable[..., Any],
    *,
    shape: Callable[..., Shape],
    transpose: Callable[..., Sequence[Any]],
    **rules: Any,
) -> Primitive:
    """A primitive that is linear in its floating operands, and so is its own tangent."""

    def tangent(node: Node, tangents: Sequence[Node | None]) -> Node:
        operands = [
            _unmoved(x) if given is None else given
            for x, given in zip(node.operands, tangents, strict=True)
        ]
        return primitive(*operands, **node.params)

    primitive = Primitive(
        name=name,
        infer=lambda *operands, **params: (shape(*operands, **params), operands[0].dtype),
        kernel=kernel,
        cotangent=transpose,
        linear=lambda flags: True,
        **{"tangent": tangent, "reads": reads_nothing, **rules},
    )
    return primitive


def same_axes(node: Node, mixed: Collection[int] = ()) -> Axes:
    """Every operand lines up with the result from the right, except along the `mixed` axes."""
    axes = [None if axis in mixed else axis for axis in range(node.ndim)]
    return [axes[node.ndim - operand.ndim :] for operand in node.operands]


def other_axes(node: Node) -> Axes:
    return same_axes(node, [node.params["axis"]])


def batch_size(operands: Sequence[Node], batched: Sequence[bool]) -> int:
    return operands[list(batched).index(True)].shape[0]


def with_batch_axis(x: Node, has_axis: bool, size: int) -> Node:
    return x if has_axis else broadcast(x, (size, *x.shape))


def batch_all(operands: Sequence[Node], batched: Sequence[bool]) -> list[Node]:
    """The operands, with the batch's axis given to those that lack it."""
    size = batch_size(operands, batched)
    return [with_batch_axis(x, flag, size) for x, flag in zip(operands, batched, strict=True)]


def align_with_batch(operands: Sequence[Node], batched: Sequence[bool]) -> list[Node]:
    """As `batch_all`, for a primitive that broadcasts: the new axes have length one."""
    return [x if flag else insert_axis(x, 0) for x, flag in zip(operands, batched, strict=True)]


def _past_the_batch(params: dict[str, Any]) -> dict[str, Any]:
    if "axis" in params:
        return params | {"axis": params["axis"] + 1}
    return params | {"axes": shifted(params["axes"])} if "axes" in params else params


def batch_alike(node: Node, operands: Sequence[Node], batched: Sequence[bool]) -> Node:
    """The batching rule of a primitive that takes leading axes: its `axis` or `axes` move on."""
    return node.primitive(*batch_all(operands, batched), **_past_the_batch(node.params))


def batch_broadcasting(node: Node, operands: Sequence[Node], batched: Sequence[bool]) -> Node:
    """As `batch_alike`, where the operands' leading axes broadcast."""
    return node.primitive(*align_with_batch(operands, batched), **_past_the_batch(node.params))


def insert_axis(x: Node, axis: int) -> Node:
    return reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def with_rank(x: Node, rank: int) -> Node:
    """x with leading axes of length one, as many as it needs to have that rank."""
    return reshape(x, (1,) * (rank - x.ndim) + x.shape)


def shifted(axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(axis + 1 for axis in axes)


def _reshaped(x: Node, shape: Shape) -> Shape:
    if math.prod(shape) != x.size or min(shape, default=0) < 0:
        raise ValueError(
            f"Cannot reshape {x.shape}, which has {x.size} entries, to {shape}. "
            "Give a shape with as many entries."
        )
    return shape


def _reshape_axes(node: Node) -> Axes:
    """An axis survives if it keeps its length, and the number of entries before it."""

    def places(shape: Shape) -> list[tuple[int, int]]:
        return [(math.prod(shape[:axis]), length) for axis, length in enumerate(shape)]

    after = places(node.shape)
    return [[after.index(at) if at in after else None for at in places(node.operands[0].shape)]]


reshape_p = linear(
    "reshape",
    lambda x, shape: x.reshape(shape),
    shape=_reshaped,
    transpose=lambda node, cotangent, wanted: [reshape(cotangent, node.operands[0].shape)],
    batch=lambda node, operands, batched: reshape(operands[0], operands[0].shape[:1] + node.shape),
    axes=_reshape_axes,
    lower=lambda node: View(reshaped_position(node.operands[0].shape, node.shape)),
    view=True,
)


def reshape(x: Node, shape: Sequence[int]) -> Node:
    return x if x.shape == tuple(shape) else reshape_p(x, shape=tuple(shape))


def flat(x: Node) -> Node:
    return reshape(x, (x.size,))


def before_reshapes(node: Node) -> Node:
    while node.primitive is reshape_p:
        node = node.operands[0]
    return node


def _inverse(order: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def _lower_transpose(node: Node) -> View:
    places = _inverse(node.params["order"])
    return View(lambda position: tuple([position[place] for place in places]))


transpose_p = linear(
    "transpose",
    lambda x, order: x.transpose(order),
    shape=lambda x, order: tuple(x.shape[axis] for axis in order),
    transpose=lambda node, cotangent, wanted: [
        transpose(cotangent, _inverse(node.params["order"]))
    ],
    batch=lambda node, operands, _: transpose(operands[0], (0, *shifted(node.params["order"]))),
    axes=lambda node: [_inverse(node.params["order"])],
    lower=_lower_transpose,
    view=True,
)


def transpose(x: Node, order: Sequence[int]) -> Node:
    return x if list(order) == list(range(x.ndim)) else transpose_p(x, order=tuple(order))


def move_axis(x: Node, source: int, destination: int) -> Node:
    order = list(range(x.ndim))
    order.insert(destination % x.ndim, order.pop(source))
    return transpose(x, order)


broadcast_p = linear(
    "broadcast",
    lambda x, shape: np.broadcast_to(x, shape),
    shape=lambda x, shape: shape,
    transpose=lambda node, cotangent, wanted: [sum_to(cotangent, node.operands[0].shape)],
    batch=lambda node, operands, _: broadcast(operands[0], operands[0].shape[:1] + node.shape),
    axes=same_axes,
    lower=lambda node: View(lambda position: broadcast_position(position, node.operands[0].shape)),
    view=True,
)


def broadcast(x: Node, shape: Sequence[int]) -> Node:
    shape = tuple(shape)
    if x.shape == shape:
        return x
    padded = (1,) * (len(shape) - x.ndim) + x.shape
    if len(padded) != len(shape) or any(
        new < 0 or old not in (1, new) for old, new in zip(padded, shape, strict=True)
    ):
        raise ValueError(
            f"Cannot broadcast {x.shape} to {shape}: counting from the right, each length must "
            "be equal or 1. Reshape it first."
        )
    return reshape(x, shape) if padded == shape else broadcast_p(reshape(x, padded), shape=shape)


def without(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple(length for axis, length in enumerate(shape) if axis not in axes)


def with_ones(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple(1 if axis in axes else length for axis, length in enumerate(shape))


def reduced_shape(shape: Shape, axes: Sequence[int], keepdims: bool) -> Shape:
    return with_ones(shape, axes) if keepdims else without(shape, axes)


def reduced_axes(node: Node, summed: bool) -> Axes:
    axes = node.params["axes"]
    kept = iter(range(node.ndim))
    everything = range(node.operands[0].ndim)
    return [
        [(-1 - axis if summed else None) if axis in axes else next(kept) for axis in everything]
    ]


def _spread(node: Node, cotangent: Node, wanted: Sequence[bool]) -> list[Node]:
    shape = node.operands[0].shape
    return [broadcast(reshape(cotangent, with_ones(shape, node.params["axes"])), shape)]


def _sum_tangent(node: Node, tangents: Sequence[Any]) -> Node:
    return sum_p(tangents[0], **node.params) if tangents[0].size else absent_like(node)


def reduction(node: Node, combine: Primitive, start: Any) -> Reduction:
    """The form of a node that folds its first operand along its parameter `axes`."""
    x, axes = node.operands[0], list(node.params["axes"])
    order = [*without(tuple(range(x.ndim)), axes), *axes]
    return Reduction(combine, start, tuple(x.shape[axis] for axis in axes), [(x, _inverse(order))])


sum_p: Primitive = linear(
    "sum",
    lambda x, axes: total(x, axes, False),
    shape=lambda x, axes: without(x.shape, axes),
    transpose=_spread,
    tangent=_sum_tangent,
    batch=batch_alike,
    axes=lambda node: reduced_axes(node, summed=True),
    lower=lambda node: reduction(node, PRIMITIVES["add"], ABSENT if node.operands[0].size else 0.0),
)
"""A sum of no entries is +0.0, as in NumPy, but its derivatives are absent."""


def sum_over(x: Node, axes: Sequence[int], keepdims: bool = False) -> Node:
    if len(axes) == len(x.shape) > 0 and not keepdims and 1 not in x.shape:
        return sum_p(x, axes=tuple(sorted(axes)))
    shape = reduced_shape(x.shape, axes, keepdims)
    long_axes = tuple(sorted(axis for axis in axes if x.shape[axis] != 1))
    return reshape(sum_p(x, axes=long_axes) if long_axes else x, shape)


def sum_to(x: Node, shape: Shape) -> Node:
    """Undo a broadcast from `shape`, by summing. A sum of no entries is absent."""
    if x.shape == shape:
        return x
    if 0 in x.shape:
        return full(shape, ABSENT, x.dtype)
    padded = (1,) * (x.ndim - len(shape)) + shape
    return reshape(sum_over(x, [axis for axis, length in enumerate(padded) if length == 1]), shape)

"""The largest and the smallest entry, and what follows from them: any, all and their positions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.core.forms import Reduction
from autodiff.core.node import Node, full
from autodiff.core.primitive import Primitive, stop
from autodiff.primitives.elementwise import scale
from autodiff.primitives.extrema import maximum, minimum
from autodiff.primitives.indexing import positions_along
from autodiff.primitives.logic import both, cast, either, where
from autodiff.primitives.structure import (
    batch_alike,
    broadcast,
    reduced_axes,
    reduced_shape,
    reduction,
    reshape,
    sum_over,
    transpose,
    with_ones,
    without,
)
from kernels_numba.absence import ABSENT


def merge_last(x: Node, axes: Sequence[int]) -> Node:
    """x with `axes` moved to the end and merged into one."""
    kept = without(tuple(range(x.ndim)), axes)
    length = math.prod(x.shape[axis] for axis in axes)
    return reshape(transpose(x, [*kept, *sorted(axes)]), (*without(x.shape, axes), length))


def attains(x: Node, extreme: Node) -> Node:
    """Which entries are the extreme one. A NaN is, since it spreads to the result."""
    return x.equals(extreme) | x.differs(x)


def _bound(dtype: np.dtype, largest: bool) -> Any:
    """The value that loses against every other."""
    if dtype.kind == "i":
        return np.iinfo(dtype).min if largest else np.iinfo(dtype).max
    return not largest if dtype.kind == "b" else -np.inf if largest else np.inf


def _ties(node: Node) -> tuple[Node, Node]:
    """The entries that were selected, and the share that each of them has."""
    (x, *among), axes = node.operands, node.params["axes"]
    chosen = attains(x, reshape(node, with_ones(x.shape, axes)))
    chosen = chosen & among[0] if among else chosen
    return chosen, 1 / sum_over(cast(chosen, x.dtype), axes)


def _tangent(node: Node, tangents: Sequence[Any]) -> Node:
    chosen, share = _ties(node)
    return scale(sum_over(where(chosen, tangents[0], ABSENT), node.params["axes"]), share)


def _cotangent(node: Node, cotangent: Node, wanted: Sequence[bool]) -> list[Node | None]:
    chosen, share = _ties(node)
    each = reshape(scale(cotangent, share), with_ones(chosen.shape, node.params["axes"]))
    return [where(chosen, each, ABSENT), None][: len(wanted)]


def _extreme(name: str, ufunc: np.ufunc, pairwise: Primitive, boolean: Primitive) -> Primitive:
    """Declare max or min. An optional second operand masks the entries that may tie."""

    def lower(node: Node) -> Reduction:
        combine = boolean if node.dtype == bool else pairwise
        return reduction(node, combine, _bound(node.dtype, ufunc is np.maximum))

    return Primitive(
        name=name,
        infer=lambda x, *among, axes: (without(x.shape, axes), x.dtype),
        kernel=lambda x, *among, axes: ufunc.reduce(x, axes),
        batch=batch_alike,
        tangent=_tangent,
        cotangent=_cotangent,
        axes=lambda node: list(reduced_axes(node, summed=False)) * len(node.operands),
        lower=lower,
    )


max_p = _extreme("max", np.maximum, maximum, either)
min_p = _extreme("min", np.minimum, minimum, both)


def extreme_over(
    primitive: Primitive,
    x: Node,
    axes: Sequence[int],
    keepdims: bool = False,
    among: Node | None = None,
) -> Node:
    """`max_p` or `min_p` of the entries where `among` holds. Tied entries share evenly."""
    if any(x.shape[axis] == 0 for axis in axes):
        raise ValueError(
            f"There is no {primitive.name} of no entries: the shape is {x.shape}, and the axes "
            f"are {tuple(axes)}. Give initial=, or test the size first."
        )
    shape = reduced_shape(x.shape, axes, keepdims)
    masks = [] if among is None else [broadcast(among, x.shape)]
    x = where(masks[0], x, _bound(x.dtype, primitive is max_p)) if masks else x
    long_axes = tuple(sorted(axis for axis in axes if x.shape[axis] != 1))
    return reshape(primitive(x, *masks, axes=long_axes) if long_axes else x, shape)


def max_over(x: Node, axes: Sequence[int], keepdims: bool = False) -> Node:
    return extreme_over(max_p, x, axes, keepdims)


def min_over(x: Node, axes: Sequence[int], keepdims: bool = False) -> Node:
    return extreme_over(min_p, x, axes, keepdims)


def any_over(flags: Node, axes: Sequence[int], keepdims: bool = False) -> Node:
    if not flags.size:
        return full(reduced_shape(flags.shape, axes, keepdims), False, flags.dtype)
    return max_over(flags, axes, keepdims)


def all_over(flags: Node, axes: Sequence[int], keepdims: bool = False) -> Node:
    return min_over(flags, axes, keepdims) if flags.size else ~any_over(flags, axes, keepdims)


def position_of(primitive: Primitive, x: Node, axis: int, keepdims: bool = False) -> Node:
    """Where `max_p` or `min_p` is first attained."""
    x, length = stop(x), x.shape[axis]
    chosen = attains(x, extreme_over(primitive, x, [axis], keepdims=True))
    return min_over(where(chosen, positions_along(x.ndim, axis, length), length), [axis], keepdims)

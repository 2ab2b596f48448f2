"""Differences, derivatives and integrals of sampled data."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from autodiff.core.arrays import BOOL
from autodiff.core.node import Node
from autodiff.numpy_api.arguments import as_axes
from autodiff.numpy_api.convert import as_floating, as_node, astype, promote
from autodiff.numpy_api.registry import implements
from autodiff.primitives.slicing import but_first, but_last, concat, entry_along, take_range
from autodiff.primitives.structure import broadcast, flat, reshape, sum_over, with_ones


def steps(x: Node, axis: int) -> Node:
    later, earlier = but_first(x, axis), but_last(x, axis)
    return later.differs(earlier) if x.dtype == BOOL else later - earlier


def _lying_along(x: Node, axis: int, ndim: int) -> Node:
    return reshape(x, [x.size if at == axis else 1 for at in range(ndim)])


@implements(np.diff)
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    if operator.index(n) == 0:
        return a
    x = as_node(a)
    if n < 0 or not x.shape:
        raise ValueError(f"np.diff needs n >= 0 and an axis, but got n={n} and shape {x.shape}.")
    axis = normalize_axis_index(axis, x.ndim)
    parts = promote(*(as_node(part) for part in (prepend, x, append) if part is not None))
    x = concat([broadcast(part, part.shape or with_ones(x.shape, [axis])) for part in parts], axis)
    for _ in range(n):
        x = steps(x, axis)
    return x


@implements(np.ediff1d)
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Node:
    x = as_node(ary)
    if x.dtype == BOOL:
        raise TypeError("np.ediff1d is not defined for booleans. Use np.diff.")
    parts = [to_begin, steps(flat(x), 0), to_end]
    nodes = [astype(part, x.dtype, "same_kind") for part in parts if part is not None]
    return concat([flat(node) for node in nodes])


@implements(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Node:
    heights = as_node(y)
    from_end = normalize_axis_index(axis, heights.ndim) - heights.ndim
    if x is not None:
        points = as_node(x)
        if points.ndim == 1:
            dx = _lying_along(steps(points, 0), heights.ndim + from_end, heights.ndim)
        else:
            dx = diff(points, axis=axis)
    heights, widths = promote(heights, dx, floating=True)
    areas = widths * (but_first(heights, from_end) + but_last(heights, from_end)) / 2
    return sum_over(areas, as_axes(axis, areas.ndim))


def _slopes_along(f: Node, spacing: Any, axis: int, edge_order: int) -> Node:
    """The slope of the parabola through each point and its neighbours."""
    length = f.shape[axis]
    if length <= edge_order:
        raise ValueError(
            f"np.gradient needs at least {edge_order + 1} entries along axis {axis}, not {length}."
        )
    spacing = as_floating(spacing)
    if spacing.shape not in ((), (length,)):
        raise ValueError(
            f"The spacing along axis {axis} must be a scalar or {length} coordinates, but has "
            f"shape {spacing.shape}."
        )

    if spacing.shape:
        widths = _lying_along(astype(steps(spacing, 0), f.dtype), axis, f.ndim)
        left, right = but_last(widths, axis), but_first(widths, axis)
        chords, spans = steps(f, axis) / widths, left + right
        inner = (right * but_last(chords, axis) + left * but_first(chords, axis)) / spans
        first, last = entry_along(chords, axis, 0), entry_along(chords, axis, -1)
    else:
        width = astype(spacing, f.dtype)
        # Not the mean of two chords, which would let a NaN at the point itself in.
        inner = (take_range(f, axis, 2, length) - take_range(f, axis, length - 2)) / (2 * width)
        ends = (take_range(f, axis, at, at + 2) for at in (0, length - 2))
        first, last = (steps(end, axis) / width for end in ends)
    if edge_order == 2:  # a parabola's chord has the mean of the slopes at its ends
        first, last = (
            2 * first - entry_along(inner, axis, 0),
            2 * last - entry_along(inner, axis, -1),
        )
    return concat([first, inner, last], axis)


@implements(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    x = as_floating(f)
    axes, spacings = as_axes(axis, x.ndim), list(varargs) or [1.0]
    if edge_order not in (1, 2):
        raise ValueError(f"edge_order must be 1 or 2, not {edge_order}.")
    if len(spacings) == 1 and not as_node(spacings[0]).shape:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError(
            f"np.gradient got {len(spacings)} spacings for {len(axes)} axes. Give one scalar, or "
            "one spacing for each axis."
        )
    slopes = [_slopes_along(x, *pair, edge_order) for pair in zip(spacings, axes, strict=True)]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)

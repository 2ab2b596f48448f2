"""Arrays made of shifted or repeated copies. They use slices, which fuse along long axes."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from autodiff.core.errors import UnsupportedError
from autodiff.core.node import Node, Shape, constant
from autodiff.core.shapes import with_entry
from autodiff.numpy_api.arguments import as_shape, dummy, known
from autodiff.numpy_api.convert import as_node, astype, stack_nodes
from autodiff.numpy_api.reductions import one_axis
from autodiff.numpy_api.registry import implements
from autodiff.primitives.indexing import take
from autodiff.primitives.slicing import concat, take_range, take_region
from autodiff.primitives.structure import broadcast, flat, move_axis, reshape

_MOST_SLICES = 16
"""More runs of entries than this are read by one gather."""

_PAD_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


def take_runs(x: Node, index: np.ndarray, axis: int) -> Node:
    """np.take for a vector that is in range, by slices if it steps evenly for long stretches."""
    parts: list[Node] = []
    steps, start = np.diff(index), 0
    while start < len(index) and len(parts) < _MOST_SLICES:
        first, step = int(index[start]), int(steps[start]) if start < len(steps) else 1
        changes = np.flatnonzero(steps[start:] != step)
        count = int(changes[0]) + 1 if changes.size else len(index) - start
        if abs(step) > 1:
            count, step = 1, 1
        part = take_range(x, axis, first, first + (step * count or 1), step or 1)
        parts.append(broadcast(part, with_entry(x.shape, axis, count)))
        start += count
    if start < len(index):
        return take(x, constant(index), axis)
    return concat(parts, axis) if parts else take_range(x, axis, 0)


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Node:
    x = as_node(a)
    if axis is None:
        return reshape(roll(flat(x), shift, 0), x.shape)
    pairs = np.broadcast(known(shift, "shift"), normalize_axis_tuple(axis, x.ndim, None, True))
    if pairs.ndim > 1:
        raise ValueError("shift and axis must be numbers or flat sequences.")
    for steps, along in pairs:
        length = x.shape[along]
        if cut := -int(steps) % (length or 1):
            x = concat([take_range(x, along, cut, length), take_range(x, along, cut)], int(along))
    return x


def _widths(pad_width: Any, ndim: int) -> list[list[int]]:
    if isinstance(pad_width, dict):
        given = {normalize_axis_index(axis, ndim): each for axis, each in pad_width.items()}
        pad_width = [np.broadcast_to(given.get(axis, 0), 2) for axis in range(ndim)]
    widths = known(pad_width, "pad_width")
    if widths.dtype.kind not in "iu":
        raise TypeError(f"pad_width must hold integers, not {widths.dtype}.")
    if (widths < 0).any():
        raise ValueError(f"pad_width is {pad_width}, but cannot be negative. Slice to crop.")
    return np.broadcast_to(widths, (ndim, 2)).tolist()


@implements(np.pad)
def pad(
    array: Any,
    pad_width: Any,
    mode: Any = "constant",
    *,
    constant_values: Any = None,
    reflect_type: str | None = None,
) -> Node:
    x = as_node(array)
    if mode not in _PAD_MODES or reflect_type not in (None, "even"):
        found = f"mode={mode!r}" if mode not in _PAD_MODES else f"reflect_type={reflect_type!r}"
        raise UnsupportedError(
            f"np.pad does not support {found} on tensors. Use one of {', '.join(_PAD_MODES)}, or "
            "build the border and join it with np.concatenate."
        )
    if constant_values is not None and mode != "constant":
        raise ValueError(f"constant_values has no use in mode {mode!r}. Leave it out.")
    if reflect_type is not None and mode not in ("reflect", "symmetric"):
        raise ValueError(f"reflect_type has no use in mode {mode!r}. Leave it out.")
    values = astype(0 if constant_values is None else constant_values, x.dtype)
    values = broadcast(values, (x.ndim, 2)) if values.shape else values
    for axis, widths in enumerate(_widths(pad_width, x.ndim)):
        if mode != "constant":
            x = take_runs(x, np.pad(np.arange(x.shape[axis]), widths, mode), axis)
            continue
        parts = [x]
        for side, width in enumerate(widths):
            if width:
                value = take_region(values, (axis, side)) if values.shape else values
                parts.insert(2 * side, broadcast(value, with_entry(x.shape, axis, width)))
        x = concat(parts, axis)
    return x


def _interleaved(outer: Shape, inner: Shape) -> Shape:
    return tuple(length for pair in zip(outer, inner, strict=True) for length in pair)


@implements(np.tile)
def tile(A: Any, reps: Any) -> Node:
    x, counts = as_node(A), as_shape(reps)
    ones = (1,) * max(x.ndim, len(counts))
    shape, counts = ones[x.ndim :] + x.shape, ones[len(counts) :] + counts
    copies = broadcast(reshape(x, _interleaved(ones, shape)), _interleaved(counts, shape))
    return reshape(copies, tuple(map(operator.mul, counts, shape)))


@implements(np.repeat)
def repeat(a: Any, repeats: Any, axis: int | None = None) -> Node:
    (x, axis), counts = one_axis(as_node(a), axis), known(repeats, "repeats")
    if counts.shape not in ((), (1,)) or counts.dtype.kind != "i" or counts.item() < 0:
        return take_runs(x, np.repeat(np.arange(x.shape[axis]), counts), axis)
    before, after, count = x.shape[: axis + 1], x.shape[axis + 1 :], counts.item()
    copies = broadcast(reshape(x, (*before, 1, *after)), (*before, count, *after))
    return reshape(copies, with_entry(x.shape, axis, x.shape[axis] * count))


@implements(sliding_window_view, view=True)
def windows(x: Any, window_shape: Any, axis: Any = None) -> Node:
    x = as_node(x)
    sliding_window_view(dummy(x.shape), window_shape, axis)  # checks the arguments
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, None, True)
    for along, width in zip(axes, as_shape(window_shape), strict=True):
        count = x.shape[along] - width + 1
        if 0 < width <= _MOST_SLICES:
            x = stack_nodes([take_range(x, along, at, at + count) for at in range(width)], x.ndim)
        else:
            index = constant(np.arange(count)[:, None] + np.arange(width))
            x = move_axis(take(x, index, along), along + 1, -1)
    return x

"""Which entries of a storage a view shows.

A layout is a NumPy view of an array of bytes that nobody reads or writes. NumPy's own functions
move it, so its offset and strides count entries, and NumPy decides what is a view and what a copy.
"""

from __future__ import annotations

import functools
import itertools
from typing import Any, NamedTuple

import numpy as np

from autodiff.core.node import Node, Shape
from autodiff.primitives.slicing import Region, assign_region, region_shape, take_region
from autodiff.primitives.structure import reshape, transpose

Spacing = tuple[tuple[int, bool], ...] | None
"""An array's long axes from the fastest in memory to the slowest, and whether a gap precedes each.

That is all that decides between a view and a copy. None stands for C's order without gaps.
"""


@functools.lru_cache(maxsize=1024)
def spacing_of(shape: Shape, strides: Shape, width: int = 1) -> Spacing:
    """The spacing of an array whose entries are `width` bytes wide."""
    axes = [axis for axis in reversed(range(len(shape))) if shape[axis] > 1]
    spacing, following = [], width
    for axis in sorted(axes, key=lambda axis: abs(strides[axis])):
        spacing.append((axis, strides[axis] != following))
        following = strides[axis] * shape[axis]
    return None if 0 in shape or spacing == [(axis, False) for axis in axes] else tuple(spacing)


@functools.lru_cache(maxsize=1024)
def _strides(shape: Shape, spacing: Spacing, width: int) -> tuple[Shape, int]:
    """The strides in bytes, and how many entries they span."""
    gaps, strides, span = dict(spacing or ()), [0] * len(shape), 1
    for axis in [*gaps, *(axis for axis in reversed(range(len(shape))) if axis not in gaps)]:
        span += gaps.get(axis, False)
        strides[axis], span = span * width, span * shape[axis]
    return tuple(strides), span


def make_layout(shape: Shape, spacing: Spacing, dtype: Any = np.bool_) -> np.ndarray:
    """An array with that spacing, positive strides, and entries that are not set."""
    if spacing is None or 0 in shape:
        return np.empty(shape, dtype)
    strides, span = _strides(shape, spacing, np.dtype(dtype).itemsize)
    return np.ndarray(shape, dtype, np.empty(span, dtype), 0, strides)


def is_permuted(array: np.ndarray) -> bool:
    """Whether its axes lie in memory in another order than C's."""
    return array.ndim > 1 and _is_permuted(array.shape, array.strides)


@functools.lru_cache(maxsize=1024)
def _is_permuted(shape: Shape, strides: Shape) -> bool:
    steps = [abs(stride) for length, stride in zip(shape, strides, strict=True) if length > 1]
    return any(outer < inner for outer, inner in itertools.pairwise(steps))


def offset_in(whole: np.ndarray, layout: np.ndarray) -> int:
    return layout.__array_interface__["data"][0] - whole.__array_interface__["data"][0]


class Subarray(NamedTuple):
    """A view that is a slice of the storage reshaped to `frame`, perhaps transposed.

    `axes` has the frame's axis for each axis of the view that is longer than 1.
    """

    frame: Shape
    region: Region
    axes: list[int]

    def read(self, x: Node, shape: Shape) -> Node:
        part = take_region(reshape(x, self.frame), self.region)
        if self.axes != sorted(self.axes):
            part = transpose(part, self._order())
        return reshape(part, shape)

    def write(self, x: Node, value: Node) -> Node:
        shape = region_shape(self.frame, self.region)
        if self.axes != sorted(self.axes):
            order = self._order()
            value = reshape(value, [shape[axis] for axis in order])
            value = transpose(value, [order.index(axis) for axis in range(len(order))])
        edited = assign_region(reshape(x, self.frame), reshape(value, shape), self.region)
        return reshape(edited, x.shape)

    def _order(self) -> list[int]:
        return self.axes + [axis for axis in range(len(self.frame)) if axis not in self.axes]


def find_block(whole: np.ndarray, layout: np.ndarray) -> Subarray | None:
    """The part of `whole` that a layout shows, if slices can reach it. It must not be empty."""
    offset = offset_in(whole, layout)
    block = _in_frame(whole, offset, layout)
    if block is None and layout.flags.c_contiguous and whole.flags.c_contiguous:
        return Subarray((whole.size,), (range(offset, offset + layout.size),), [0])
    return block


@functools.lru_cache(maxsize=1024)
def _slowest_first(shape: Shape, strides: Shape) -> list[tuple[int, int]]:
    pairs = [(stride, axis) for axis, stride in enumerate(strides) if shape[axis] > 1]
    return sorted(pairs, reverse=True)


def _coordinates(offset: int, whole: np.ndarray) -> list[int]:
    coordinates = [0] * whole.ndim
    for stride, axis in _slowest_first(whole.shape, whole.strides):
        coordinates[axis], offset = divmod(offset, stride)
    return coordinates


def _in_frame(whole: np.ndarray, offset: int, layout: np.ndarray) -> Subarray | None:
    frame, corner = whole.shape, _coordinates(offset, whole)
    region = [range(start, start + 1) for start in corner]
    axes: list[int] = []
    for length, stride in zip(layout.shape, layout.strides, strict=True):
        if length == 1:
            continue
        neighbour = _coordinates(offset + stride, whole)
        moved = [axis for axis, start in enumerate(corner) if neighbour[axis] != start]
        if len(moved) != 1 or moved[0] in axes:
            return None
        axis = moved[0]
        step = neighbour[axis] - corner[axis]
        last = corner[axis] + step * (length - 1)
        if not 0 <= last < frame[axis]:
            return None
        region[axis] = range(corner[axis], last + (1 if step > 0 else -1), step)
        axes.append(axis)
    return Subarray(frame, tuple(region), axes)

"""Which entries of a storage a view shows.

A layout is a NumPy view of an array of bytes that nobody reads or writes. NumPy's own functions
move it, so its offset and strides count entries, and NumPy decides what is a view and what a copy.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from autodiff.core.node import Node, Shape
from autodiff.primitives.slicing import Region, assign_region, region_shape, take_region
from autodiff.primitives.structure import reshape, transpose


def offset_in(whole: np.ndarray, layout: np.ndarray) -> int:
    return layout.__array_interface__["data"][0] - whole.__array_interface__["data"][0]


class Block(NamedTuple):
    """A region of the storage, seen in the shape `frame`.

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


def find_block(whole: np.ndarray, layout: np.ndarray) -> Block | None:
    """The layout as a block, if it is one. It must not be empty."""
    offset = offset_in(whole, layout)
    block = _in_frame(whole.shape, offset, layout)
    if block is None and layout.flags.c_contiguous:
        return Block((whole.size,), (range(offset, offset + layout.size),), [0])
    return block


def _coordinates(position: int, frame: Shape) -> list[int]:
    return [position // math.prod(frame[axis + 1 :]) % frame[axis] for axis in range(len(frame))]


def _in_frame(frame: Shape, offset: int, layout: np.ndarray) -> Block | None:
    corner = _coordinates(offset, frame)
    region = [range(start, start + 1) for start in corner]
    axes: list[int] = []
    for length, stride in zip(layout.shape, layout.strides, strict=True):
        if length == 1:
            continue
        neighbour = _coordinates(offset + stride, frame)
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
    return Block(frame, tuple(region), axes)

"""Memory for a kernel's results and temporaries. Fresh pages cost more than most loops do.

A large array is a view of a block, and so is every view of it. The newest blocks are remembered,
and one to which nothing else refers is used again.
"""

from __future__ import annotations

import math
import sys

import numpy as np

from autodiff.compiler.schedule.buffers import ALIGNMENT
from autodiff.core.node import Shape
from autodiff.core.size_limits import memory_bytes

SMALLEST_BLOCK = 1 << 17
"""Bytes. The allocator keeps smaller ones by itself."""

LARGE_RESULTS = 1 << 24
"""Bytes of all a call's results. Smaller ones gain nothing from blocks, and own their memory."""

ALWAYS_KEPT = 1 << 27
"""Bytes. Beyond them, at most twice what one call needs is kept, and a quarter of the memory."""

_MOST_BLOCKS = 64


class _Reusable:
    def __init__(self, size: int, call_bytes: int) -> None:
        self.size, self.call_bytes = size, call_bytes
        """Its own bytes, and those of all the arrays of the call that it was made for."""
        self.memory = np.empty(size + ALIGNMENT, np.uint8)
        self._start = -self.memory.ctypes.data % ALIGNMENT
        self._references = sys.getrefcount(self.memory)

    def take(self, shape: Shape, dtype: np.dtype) -> np.ndarray | None:
        """A view of the block, or None if anything else refers to it.

        The view is made before the count is read, so two threads at once see each other's.
        """
        array: np.ndarray = np.ndarray(shape, dtype, self.memory, self._start)
        return array if sys.getrefcount(self.memory) == self._references + 1 else None


_blocks: list[_Reusable] = []
"""Newest first. The list is replaced and never changed, so threads need no lock to read it."""


def _within_bounds(blocks: list[_Reusable]) -> list[_Reusable]:
    """The newest blocks that fit. Forgetting one that is in use leaves it to its user."""
    largest = max(block.call_bytes for block in blocks)
    room, kept = min(max(ALWAYS_KEPT, 2 * largest), memory_bytes() / 4), []
    for block in blocks[:_MOST_BLOCKS]:
        if block.size <= room:
            room -= block.size
            kept.append(block)
    return kept


def empty(shape: Shape, dtype: np.dtype, call_bytes: int) -> np.ndarray:
    """Like `np.empty`, for a call whose arrays have `call_bytes` in all."""
    global _blocks
    if (size := math.prod(shape) * dtype.itemsize) < SMALLEST_BLOCK:
        return np.empty(shape, dtype)
    for block in _blocks:
        fits = size <= block.size <= size + size // 4
        if fits and (array := block.take(shape, dtype)) is not None:
            return array
    block = _Reusable(size, call_bytes)
    array = block.take(shape, dtype)
    _blocks = _within_bounds([block, *_blocks])
    assert array is not None
    return array

"""Memory for a kernel's results and temporaries. Fresh pages cost more than most loops do.

The newest blocks are remembered, and one whose array has been dropped is used again.
"""

from __future__ import annotations

import math

import numpy as np

from autodiff.core.node import Shape
from autodiff.core.size_limits import memory_bytes
from kernels_numba.reusable import Reusable

SMALLEST_BLOCK = 1 << 17
"""Bytes. The allocator keeps smaller ones by itself."""

LARGE_RESULTS = 1 << 24
"""Bytes of all a call's results. Smaller ones gain nothing from blocks."""

ALWAYS_KEPT = 1 << 27
"""Bytes. Beyond them, at most twice what one call needs is kept, and a quarter of the memory."""

_MOST_BLOCKS = 64


_blocks: list[tuple[Reusable, int]] = []
"""Newest first, each with the bytes of all the arrays of the call that it was made for.

The list is replaced and never changed, so threads need no lock to read it.
"""


def _within_bounds(blocks: list[tuple[Reusable, int]]) -> list[tuple[Reusable, int]]:
    """The newest blocks that fit. Forgetting one that is in use leaves it to its array."""
    largest = max(call_bytes for _, call_bytes in blocks)
    room, kept = min(max(ALWAYS_KEPT, 2 * largest), memory_bytes() / 4), []
    for block, call_bytes in blocks[:_MOST_BLOCKS]:
        if block.size <= room:
            room -= block.size
            kept.append((block, call_bytes))
    return kept


def empty(shape: Shape, dtype: np.dtype, call_bytes: int) -> np.ndarray:
    """Like `np.empty`, for a call whose arrays have `call_bytes` in all."""
    global _blocks
    if (size := math.prod(shape) * dtype.itemsize) < SMALLEST_BLOCK:
        return np.empty(shape, dtype)
    for block, _ in _blocks:
        if size <= block.size <= size + size // 4 and block.is_vacant:
            return block.empty(shape, dtype)
    array = (block := Reusable(size)).empty(shape, dtype)
    _blocks = _within_bounds([(block, call_bytes), *_blocks])
    return array

"""Memory for a kernel's results and temporaries. Fresh pages cost more than most loops do.

A large array is a view of a block. The block is kept for a later call once that array, and every
view of it, has been dropped.
"""

from __future__ import annotations

import contextlib
import math
import weakref
from collections import deque
from dataclasses import dataclass

import numpy as np

from autodiff.compiler.schedule.buffers import ALIGNMENT
from autodiff.core.node import Shape
from autodiff.core.size_limits import memory_bytes

SMALLEST_BLOCK = 1 << 17
"""Bytes. The allocator keeps smaller ones by itself."""

ALWAYS_KEPT = 1 << 27
"""Bytes. Beyond them, at most twice what one call needs is kept, and a quarter of the memory."""


@dataclass(eq=False)
class _Kept:
    block: np.ndarray
    call_bytes: int
    """Of all the arrays of the call that used it last."""


# A finaliser can run in any thread, and between any two lines, so there is no lock to wait for.
# Whoever succeeds in removing an entry owns its block.
_kept: deque[_Kept] = deque()


def _take(size: int) -> np.ndarray:
    """The newest block that fits without much waste, as it is the likeliest to be in the cache."""
    for entry in reversed(_kept.copy()):
        if size <= len(entry.block) <= size + size // 4:
            with contextlib.suppress(ValueError):
                _kept.remove(entry)
                return entry.block
    memory = np.empty(size + ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % ALIGNMENT :][:size]


def _keep(entry: _Kept) -> None:
    _kept.append(entry)
    with contextlib.suppress(IndexError):
        while entries := _kept.copy():
            limit = max(ALWAYS_KEPT, 2 * max(each.call_bytes for each in entries))
            if sum(len(each.block) for each in entries) <= min(limit, memory_bytes() / 4):
                break
            _kept.popleft()


def empty(shape: Shape, dtype: np.dtype, call_bytes: int) -> np.ndarray:
    """Like `np.empty`, for a call whose arrays have `call_bytes` in all."""
    if (size := math.prod(shape) * dtype.itemsize) < SMALLEST_BLOCK:
        return np.empty(shape, dtype)
    block = _take(size)
    # Every view refers to the last array before a memoryview, so this one outlives them all.
    root = np.frombuffer(block.data, dtype, size // dtype.itemsize)
    weakref.finalize(root, _keep, _Kept(block, call_bytes)).atexit = False
    return root.reshape(shape)

"""Memory for a kernel's temporaries. It is used again, as fresh pages cost more than most loops."""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Iterator

import numpy as np

from autodiff.compiler.schedule.buffers import ALIGNMENT

MOST_KEPT_BYTES = 1 << 29

_free: deque[np.ndarray] = deque()
"""A call takes its arena out, so no two threads ever share one."""


def _take(size: int) -> np.ndarray:
    with contextlib.suppress(IndexError):
        if len(arena := _free.pop()) >= size:
            return arena
        del arena
    memory = np.empty(size + ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % ALIGNMENT :]


@contextlib.contextmanager
def borrowed(size: int) -> Iterator[np.ndarray]:
    yield (arena := _take(size))
    if len(arena) + sum(map(len, _free.copy())) <= MOST_KEPT_BYTES:
        _free.append(arena)

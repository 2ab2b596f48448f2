"""Sizes at which the library refuses, where going on would mean minutes of waiting or a crash."""

from __future__ import annotations

import contextlib
import functools
import os
from pathlib import Path

MOST_COMPILED_NODES = 100_000
"""In one trace for the compiler."""

ALWAYS_FITS = 1 << 28
"""Bytes that are not worth a check."""


@functools.cache
def memory_bytes() -> float:
    """The machine's memory, or the container's if that is less."""
    sizes = [float("inf")]
    with contextlib.suppress(AttributeError, ValueError, OSError):
        sizes.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for limit in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with contextlib.suppress(ValueError, OSError):
            sizes.append(int(Path(limit).read_text()))
    return min(sizes)


def require_memory(size: int, what: str, remedy: str = "") -> None:
    """Raise MemoryError if `size` bytes cannot fit, before the system kills the process."""
    if size > ALWAYS_FITS and size > memory_bytes():
        raise MemoryError(
            f"{what} would need about {size / 1e9:,.1f} GB, and there are "
            f"{memory_bytes() / 1e9:,.1f} GB. If it is mostly zeros, use autodiff.sparse; if only "
            f"products with it are needed, jvp, vjp or hvp. {remedy}".strip()
        )

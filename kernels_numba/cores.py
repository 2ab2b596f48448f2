"""How many threads this process can keep busy, and is allowed to."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_SETTINGS = ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS")


def _own_groups(root: Path) -> Iterator[Path]:
    """The folders of this process's control groups, and of those around them."""
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                mount = root / "sys/fs/cgroup" / ("cpu" if controllers else "")
                group = PurePosixPath(name.lstrip("/"))
                yield from (mount / each for each in (group, *group.parents))


def _quotas(root: Path) -> Iterator[int]:
    """In cores, rounded up. A group without a quota holds "max" or -1."""
    for folder in _own_groups(root):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with contextlib.suppress(OSError, ValueError):
                words = " ".join((folder / name).read_text() for name in names).split()
                quota, period = map(int, words)
                yield math.ceil(quota / period)


def _requested() -> Iterator[int]:
    """Numba's setting comes first. OpenMP's may list a number for each level of nesting."""
    for name in _SETTINGS:
        first = os.environ.get(name, "").split(",")[0].strip()
        if first.isdecimal() and int(first):
            yield int(first)
            return


def count_cores(root: Path = Path("/")) -> int:
    """The least of the affinity mask, a container's quota and the environment's limit."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(limit for limit in (usable or 1, *_quotas(root), *_requested()) if limit > 0)

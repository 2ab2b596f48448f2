"""When a job is worth a kernel. A small call never waits for the compiler."""

from __future__ import annotations

import sys

LARGE = 1 << 17
"""From this many entries on, a job goes to its kernel at once."""

MEDIUM = 1 << 11
"""Below this many entries, a kernel saves too little ever to repay its compilation."""

_COMPILING_NANOSECONDS = 1e8
_STARTING_NANOSECONDS = 1e9


class Account:
    """The time that NumPy has lost on jobs that one kernel could have done.

    It is only for kernels that give NumPy's very bits, or results would depend on history.
    """

    def __init__(self, nanoseconds_per_entry: float) -> None:
        self._rate, self._lost = nanoseconds_per_entry, 0.0

    def pays(self, size: int) -> bool:
        """Count a job of `size` entries, and say whether the kernel should do it."""
        if not MEDIUM <= size < LARGE:
            return size >= LARGE
        self._lost += self._rate * size
        started = "numba" in sys.modules
        return self._lost >= _COMPILING_NANOSECONDS + (0 if started else _STARTING_NANOSECONDS)

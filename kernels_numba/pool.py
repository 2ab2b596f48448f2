"""Our own thread pool. Numba's is not safe under both threads and fork, whichever layer it has."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import operator
import os
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from kernels_numba import board
from kernels_numba.cores import count_cores
from kernels_numba.native import from_python, keep_for_good

_NANOSECONDS_PER_THREAD = 15_000
"""Less work than this is not worth waking a thread for."""

_SLICE_NANOSECONDS = 10_000_000
"""A kernel returns to Python this often, so that Ctrl-C is answered."""

_FIRST_SLICE_NANOSECONDS = 2_000_000
"""Guesses can be ten times too low."""

_MOST_WORKERS = 1024
_SERVE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)


def _new_bell() -> int:
    """A lock that is held. Machine code rings it without the GIL, so it is a lock of C's."""
    bell = from_python("PyThread_allocate_lock", ctypes.c_void_p)()
    from_python("PyThread_acquire_lock", None, ctypes.c_void_p, ctypes.c_int)(bell, 0)
    return bell


class _Pool:
    def __init__(self) -> None:
        self.board = np.zeros(board.BELLS + 2 * _MOST_WORKERS, np.int64)
        self.address = 0
        """The board's, once it is open."""
        self.workers: list[tuple[threading.Thread, int]] = []
        self._hiring = threading.Lock()

    def open(self) -> int:
        """Put on the board the function that kernels share their work by. Gives the address."""
        self.board[board.SHARE] = board.functions()["share"]
        self.address = keep_for_good(self.board).ctypes.data  # a worker holds only the address
        return self.address

    def hire(self, count: int) -> int:
        """Start workers until there are `count`, if they are to be had. Gives how many to use."""
        if len(self.workers) < count:
            serve = _SERVE(board.functions()["serve"])
            with self._hiring, contextlib.suppress(RuntimeError):
                while (worker := len(self.workers)) < count and not self.board[board.CLOSED]:
                    self.board[board.BELLS + 2 * worker + 1] = bell = _new_bell()
                    arguments = self.address, worker
                    thread = threading.Thread(target=serve, args=arguments, daemon=True)
                    thread.start()
                    self.workers.append((thread, bell))
        return min(count, len(self.workers))

    def close(self) -> None:
        """No worker may still be in machine code when the interpreter frees it."""
        self.board[board.CLOSED] = 1
        for thread, bell in self.workers:
            from_python("PyThread_release_lock", None, ctypes.c_void_p)(bell)
            thread.join(timeout=1)


_pool = _Pool()
_threads = count_cores()


def _start_afresh() -> None:
    global _pool
    _pool = _Pool()


atexit.register(lambda: _pool.close())
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)


def get_num_threads() -> int:
    """The most threads that one kernel runs on. At first, the cores that it is allowed."""
    return _threads


def set_num_threads(count: int) -> None:
    """Set the most threads that one kernel runs on. Results do not depend on it."""
    global _threads
    if isinstance(count, bool) or not hasattr(count, "__index__"):
        raise TypeError(f"set_num_threads takes an integer, not {count!r}.")
    if count < 1:
        raise ValueError(f"set_num_threads got {count}; pass 1 or more.")
    _threads = operator.index(count)


class _Thread(threading.local):
    def __init__(self) -> None:
        # Dask gives each of its workers' threads one core, whatever the task calls.
        self.alone = "Dask-Default-Threads" in threading.current_thread().name


_thread = _Thread()


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """Keep this thread's kernels to itself, for the length of a `with`."""
    before, _thread.alone = _thread.alone, True
    try:
        yield
    finally:
        _thread.alone = before


def threads_for(nanoseconds: float) -> tuple[int, int]:
    """The board's address, and the number of threads for about so much work."""
    pool, wanted = _pool, nanoseconds / _NANOSECONDS_PER_THREAD
    address = pool.address or pool.open()
    if wanted < 2 or _thread.alone:
        return address, 1
    return address, 1 + pool.hire(min(_threads, int(wanted), _MOST_WORKERS) - 1)


def run(kernel: Any, arguments: Sequence[Any], blocks: int, block_nanoseconds: float) -> None:
    """Run a kernel of `compile_parallel` over `blocks` blocks.

    `block_nanoseconds` is a rough guess at the time of one block; it affects only speed.
    """
    work, guess, first = blocks * block_nanoseconds, block_nanoseconds, 0
    address, threads = threads_for(work)
    if work < 2 * _NANOSECONDS_PER_THREAD:
        kernel(address, 1, 0, blocks, *arguments)
        return
    threads = min(threads, blocks)
    while first < blocks:
        span = _SLICE_NANOSECONDS if first else _FIRST_SLICE_NANOSECONDS
        last = min(blocks, first + threads * max(1, int(span / guess)))
        started = time.perf_counter_ns()
        kernel(address, threads, first, last, *arguments)
        guess = max(1, time.perf_counter_ns() - started) * threads / (last - first)
        first = last

"""Our own thread pool. Numba's is not safe under both threads and fork, whichever layer it has."""

from __future__ import annotations

import atexit
import contextlib
import functools
import operator
import os
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, wait
from typing import Any

import numpy as np

from kernels_numba import parallel
from kernels_numba.cores import count_cores

_NANOSECONDS_PER_THREAD = 15_000
"""Less work than this is not worth waking a thread for."""

_SLICE_NANOSECONDS = 10_000_000
"""A kernel returns to Python this often, so that Ctrl-C is answered."""

SLOW_NANOSECONDS = 2_000_000
"""A block guessed to take longer needs `run_stoppable`. Guesses can be ten times too low."""


class _Pool:
    def __init__(self) -> None:
        self.board = np.zeros(parallel.BOARD_SIZE, np.int64)
        self.address = self.board.ctypes.data
        self.in_use = threading.Lock()
        self.closed = False
        self.workers: list[tuple[threading.Thread, threading.Lock]] = []

    def wake(self, helpers: int) -> None:
        self.board[parallel.SEATS] = helpers
        while len(self.workers) < helpers and not self.closed:
            bell = threading.Lock()
            arguments = (parallel.worker_kernel(), len(self.workers), bell)
            thread = threading.Thread(target=self._serve, args=arguments, daemon=True)
            try:
                thread.start()
            except RuntimeError:  # no thread is to be had, so the caller does all the work
                break
            self.workers.append((thread, bell))
        for _, bell in self.workers[:helpers]:
            if bell.locked():
                bell.release()

    def _serve(self, kernel: Any, seat: int, bell: threading.Lock) -> None:
        while bell.acquire() and not self.closed:
            kernel(self.board, seat)

    def close(self) -> None:
        """No worker may still be in machine code when the interpreter frees it."""
        self.closed = True
        self.board[parallel.SEATS] = 0
        for thread, bell in self.workers:
            with contextlib.suppress(RuntimeError):
                bell.release()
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


def run(kernel: Any, arguments: Sequence[Any], blocks: int, block_nanoseconds: float) -> int:
    """Run a kernel of `compile_parallel` over `blocks` blocks, and return its status.

    `block_nanoseconds` is a rough guess at the time of one block; it affects only speed.
    """
    work = blocks * block_nanoseconds
    if work < 2 * _NANOSECONDS_PER_THREAD:
        return kernel(0, 0, blocks, *arguments)
    pool = _pool
    threads = min(_threads, blocks, int(work / _NANOSECONDS_PER_THREAD))
    # A second caller finds the cores busy already, and works alone.
    if threads == 1 or _thread.alone or pool.in_use.locked():
        return _run_in_slices(kernel, arguments, blocks, block_nanoseconds, pool, 1)
    with pool.in_use:
        return _run_in_slices(kernel, arguments, blocks, block_nanoseconds, pool, threads)


def run_stoppable(
    kernel: Any, arguments: Sequence[Any], blocks: int, block_nanoseconds: float
) -> int:
    """`run`, for a kernel that takes one more argument: a flag at which it stops with a status.

    Only the main thread gets signals, and only in Python, so it waits while another does the work.
    """
    stop = np.zeros(1, np.int64)
    job = functools.partial(run, kernel, (*arguments, stop), blocks, block_nanoseconds)
    if threading.current_thread() is not threading.main_thread():
        return job()
    outcome: Future[int] = Future()
    alone = _thread.alone

    def work() -> None:
        _thread.alone = alone
        try:
            outcome.set_result(job())
        except BaseException as error:
            outcome.set_exception(error)

    try:
        try:
            threading.Thread(target=work).start()
        except RuntimeError:  # no thread is to be had
            return job()
        # Some systems interrupt no wait, and a signal may be delivered to another thread.
        while not wait([outcome], _SLICE_NANOSECONDS / 1e9).done:
            pass
        return outcome.result()
    finally:
        stop[0] = 1


def _run_in_slices(
    kernel: Any, arguments: Sequence[Any], blocks: int, guess: float, pool: _Pool, threads: int
) -> int:
    first = status = 0
    while first < blocks and not status:
        span = _SLICE_NANOSECONDS if first else SLOW_NANOSECONDS  # until the guess is measured
        last = min(blocks, first + threads * max(1, int(span / guess)))
        if threads > 1:
            pool.wake(threads - 1)
        started = time.perf_counter_ns()
        status = kernel(pool.address if threads > 1 else 0, first, last, *arguments)
        guess = max(1, time.perf_counter_ns() - started) * threads / (last - first)
        first = last
    return status

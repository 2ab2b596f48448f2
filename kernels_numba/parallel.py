"""A kernel's side of the thread pool: a body for every thread, and the call that shares it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from kernels_numba import board, jit
from kernels_numba.board import WORDS, entry
from kernels_numba.lanes import CACHE_LINE, INT64, define, forever, least


class Job:
    """A kernel's body while it is emitted. Every thread that joins runs all of it.

    Each thread has its own `seat`, and the caller's is 0.
    """

    def __init__(self, module: ir.Module) -> None:
        builder, (self._frame, self.seat) = define(
            module, module.get_unique_name("job"), board.BODY_TYPE
        )
        self.builder, self.function = builder, builder.function
        self.function.linkage = "internal"
        self.words = entry(builder, self._frame, board.ARGUMENTS)
        self.status = entry(builder, self._frame, board.STATUS)
        self.arguments: list[ir.Value] = []
        self._emptied = builder.alloca(INT64)
        builder.store(INT64(0), self._emptied)

    @contextmanager
    def blocks(self) -> Iterator[ir.Value]:
        """Emit a loop over the numbers of the blocks that this thread claims."""
        builder, arguments = self.builder, [self._frame, self.seat, self._emptied]
        with forever(builder) as leave_if:
            block = board.call_at(builder, self._frame, board.CLAIM, board.CLAIM_TYPE, *arguments)
            leave_if(builder.icmp_signed("<", block, INT64(0)))
            yield block

    @contextmanager
    def spans(self, size: ir.Value, length: ir.Value) -> Iterator[tuple[ir.Value, ir.Value]]:
        """The same, giving each block's start and stop when `size` entries are cut by `length`."""
        with self.blocks() as block:
            start = self.builder.mul(block, length)
            yield start, least(self.builder, self.builder.add(start, length), size)


def share(
    builder: ir.IRBuilder,
    prologue: ir.IRBuilder,
    job: Job,
    words: Sequence[ir.Value],
    address: ir.Value,
    blocks: tuple[ir.Value, ir.Value],
    threads: ir.Value,
    interrupted: int = 0,
) -> ir.Value:
    """Emit a run of `job` on up to `threads` threads, from the first to the last of `blocks`.

    `address` is the board's. Gives the job's status. With a status for being `interrupted`, the
    caller answers Ctrl-C while it waits for the others.
    """
    frame = prologue.alloca(INT64, board.ARGUMENTS + len(words))
    frame.align = CACHE_LINE
    for position, word in enumerate(words, board.ARGUMENTS):
        builder.store(word, entry(builder, frame, position))
    table = builder.inttoptr(address, WORDS)
    arguments = table, frame, job.function, *blocks, threads, INT64(interrupted)
    return board.call_at(builder, table, board.SHARE, board.SHARE_TYPE, *arguments)


def compile_parallel(
    name: str, parameters: Sequence[jit.Parameter], emit: Callable[[Job], None]
) -> Any:
    """A kernel `(board, threads, first_block, last_block, *parameters)` for `pool.run`."""

    def emit_entry(builder: ir.IRBuilder, values: list[ir.Value]) -> ir.Value:
        job = Job(builder.module)
        job.arguments = jit.read_arguments(job.builder, job.words, parameters)
        emit(job)
        job.builder.ret_void()
        address, threads, first, last, *arguments = values
        words = [x if x.type == INT64 else builder.ptrtoint(x, INT64) for x in arguments]
        return share(builder, builder, job, words, address, (first, last), threads)

    return jit.compile_emitted(name, [int, int, int, int, *parameters], emit_entry)

"""The native half of the thread pool: kernels that share out blocks of work without the GIL.

A caller describes its job in a frame on its own stack, pins the frame to a shared board, and
starts on the blocks. Idle workers watch the board and join in. Nobody hands work over, so a
late or absent worker costs nothing.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from kernels_numba import jit
from kernels_numba.lanes import INT64, call, count

# The board's entries. A ticket numbers the job on offer; 0 means that there is none.
TICKET, ISSUED, FRAME, VISITORS, SEATS, BOARD_SIZE = range(6)
# The frame's first entries; the kernel's own arguments follow.
_BODY, _NEXT, _LAST, _STATUS, _ARGUMENTS = range(5)

_WORDS = INT64.as_pointer()
_BODY_TYPE = ir.FunctionType(ir.VoidType(), [_WORDS])
_IDLE_POLLS = 400


def _entry(builder: ir.IRBuilder, words: ir.Value, position: int) -> ir.Value:
    return builder.gep(words, [INT64(position)])


def _read(builder: ir.IRBuilder, words: ir.Value, position: int) -> ir.Value:
    return builder.load_atomic(_entry(builder, words, position), "seq_cst", 8)


def _update(builder: ir.IRBuilder, words: ir.Value, position: int, how: str, value: Any) -> Any:
    value = value if isinstance(value, ir.Value) else INT64(value)
    return builder.atomic_rmw(how, _entry(builder, words, position), value, "seq_cst")


def _give_way(builder: ir.IRBuilder) -> None:
    call(builder, "SwitchToThread" if os.name == "nt" else "sched_yield", ir.IntType(32))


@contextmanager
def _forever(builder: ir.IRBuilder) -> Iterator[Callable[[ir.Value], None]]:
    """Emit `while True`, and yield the function that emits `if condition: break`."""
    top, after = builder.append_basic_block("again"), builder.append_basic_block("done")
    builder.branch(top)
    builder.position_at_end(top)

    def leave_if(condition: ir.Value) -> None:
        rest = builder.append_basic_block("rest")
        builder.cbranch(condition, after, rest)
        builder.position_at_end(rest)

    yield leave_if
    builder.branch(top)
    builder.position_at_end(after)


class Job:
    """What the body of a parallel kernel sees. Every thread that joins runs the whole body."""

    def __init__(self, function: ir.Function, parameters: Sequence[jit.Parameter]) -> None:
        self.builder = builder = ir.IRBuilder(function.append_basic_block())
        self._frame = function.args[0]
        self.arguments = jit.read_arguments(
            builder, _entry(builder, self._frame, _ARGUMENTS), parameters
        )

    @contextmanager
    def blocks(self) -> Iterator[ir.Value]:
        """Emit a loop over the numbers of the blocks that this thread claims."""
        builder = self.builder
        last = builder.load(_entry(builder, self._frame, _LAST))
        with _forever(builder) as leave_if:
            block = _update(builder, self._frame, _NEXT, "add", 1)
            leave_if(builder.icmp_signed(">=", block, last))
            yield block

    def report(self, status: int) -> None:
        """Make the kernel return `status`, or a larger one that was also reported."""
        _update(self.builder, self._frame, _STATUS, "max", status)


def compile_parallel(
    name: str, parameters: Sequence[jit.Parameter], emit: Callable[[Job], None]
) -> Any:
    """A kernel `(board, first_block, last_block, *parameters) -> status` for `pool.run`."""
    return jit.compile_emitted(name, *in_parallel(parameters, emit))


def in_parallel(
    parameters: Sequence[jit.Parameter], emit: Callable[[Job], None]
) -> tuple[list[jit.Parameter], jit.Emit]:
    """That kernel's parameters and body."""

    def emit_entry(builder: ir.IRBuilder, values: list[ir.Value]) -> ir.Value:
        body = ir.Function(builder.module, _BODY_TYPE, "body")
        body.linkage = "internal"
        body.attributes.add("noinline")
        job = Job(body, parameters)
        emit(job)
        job.builder.ret_void()

        address, first, last, *arguments = values
        entries = [body, first, last, INT64(0), *arguments]
        with builder.goto_entry_block():
            frame = builder.alloca(INT64, len(entries))
        for position, value in enumerate(entries):
            word = value if value.type == INT64 else builder.ptrtoint(value, INT64)
            builder.store(word, _entry(builder, frame, position))
        board = builder.inttoptr(address, _WORDS)
        shared = builder.icmp_unsigned("!=", address, INT64(0))
        with builder.if_then(shared):
            _update(builder, board, FRAME, "xchg", builder.ptrtoint(frame, INT64))
            ticket = builder.add(_update(builder, board, ISSUED, "add", 1), INT64(1))
            _update(builder, board, TICKET, "xchg", ticket)
        builder.call(body, [frame])
        with builder.if_then(shared):
            _update(builder, board, TICKET, "xchg", 0)
            with _forever(builder) as leave_if:
                leave_if(builder.icmp_signed("==", _read(builder, board, VISITORS), INT64(0)))
                _give_way(builder)
        return _read(builder, frame, _STATUS)

    return [int, int, int, *parameters], emit_entry


def _emit_worker(builder: ir.IRBuilder, values: list[ir.Value]) -> ir.Value:
    board, seat = values
    with builder.goto_entry_block():
        served = builder.alloca(INT64)
    builder.store(INT64(0), served)
    with _forever(builder) as leave_if:
        before = builder.load(served)
        with count(builder, _IDLE_POLLS):
            ticket = _read(builder, board, TICKET)
            fresh = builder.icmp_signed(">", ticket, builder.load(served))
            welcome = builder.icmp_signed("<", seat, _read(builder, board, SEATS))
            with builder.if_then(builder.and_(fresh, welcome)):
                builder.store(ticket, served)
                # Sign in first and look again: the caller leaves only when nobody is signed in.
                _update(builder, board, VISITORS, "add", 1)
                with builder.if_then(
                    builder.icmp_signed("==", _read(builder, board, TICKET), ticket)
                ):
                    frame = builder.inttoptr(_read(builder, board, FRAME), _WORDS)
                    body = builder.load(_entry(builder, frame, _BODY))
                    builder.call(builder.inttoptr(body, _BODY_TYPE.as_pointer()), [frame])
                _update(builder, board, VISITORS, "sub", 1)
            _give_way(builder)
        leave_if(builder.icmp_signed("==", builder.load(served), before))
    return INT64(0)


@functools.cache
def worker_kernel() -> Any:
    """`(board, seat)`: serves jobs, and returns after some hundred microseconds without one."""
    if stored := jit.recall("serve_board"):
        return stored[0]
    return jit.compile_native("serve_board", [jit.Array("int64", written=True), int], _emit_worker)

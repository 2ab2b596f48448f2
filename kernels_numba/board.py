"""The native half of the thread pool, which shares out blocks of work without the GIL.

A caller describes its job in a frame on its own stack, pins the frame to a shared board, and
starts on the blocks. Idle workers watch the board and join in. Nobody hands work over, so a
late or absent worker costs nothing.

Each thread starts on a range of blocks of its own, and then helps with the others'. So in a time
loop the same thread meets the same entries in each step, and finds them in its cache.
"""

from __future__ import annotations

import os
from typing import Any

from llvmlite import ir

from kernels_numba import jit
from kernels_numba.lanes import (
    BYTE,
    CACHE_LINE,
    INT32,
    INT64,
    call,
    count,
    define,
    forever,
    in_python,
    least,
)

# The board's entries. A ticket numbers the job on offer; 0 means that there is none. Each worker
# then has two: whether it sleeps, and the lock that it sleeps on.
TICKET, FRAME, WELCOME, ISSUED, BUSY, CLOSED, SHARE = range(7)
_LINE = CACHE_LINE // 8
_VISITORS, BELLS = _LINE, 2 * _LINE
# The frame's entries: these, a counter for each range on a line of its own, and the job's words.
_BODY, _FIRST, _BLOCKS, _RANGES, STATUS, CLAIM = range(6)
_MOST_RANGES = 16
_COUNTERS, ARGUMENTS = _LINE, _LINE * (1 + _MOST_RANGES)

WORDS, _POINTER = INT64.as_pointer(), BYTE.as_pointer()
BODY_TYPE = ir.FunctionType(ir.VoidType(), [WORDS, INT64])
CLAIM_TYPE = ir.FunctionType(INT64, [WORDS, INT64, WORDS])
SHARE_TYPE = ir.FunctionType(INT64, [WORDS, WORDS, BODY_TYPE.as_pointer(), *[INT64] * 4])
_IDLE_POLLS, _EAGER_POLLS = 400, 200
"""A worker gives way after each run of eager polls, and sleeps after so many runs without a job."""
_BUSY_POLLS, _PATIENT_POLLS = 4096, 4096


def entry(builder: ir.IRBuilder, words: ir.Value, position: Any) -> ir.Value:
    return builder.gep(words, [position if isinstance(position, ir.Value) else INT64(position)])


def read(builder: ir.IRBuilder, words: ir.Value, position: Any = 0) -> ir.Value:
    return builder.load_atomic(entry(builder, words, position), "seq_cst", 8)


def _update(builder: ir.IRBuilder, words: ir.Value, position: Any, how: str, value: Any) -> Any:
    value = value if isinstance(value, ir.Value) else INT64(value)
    return builder.atomic_rmw(how, entry(builder, words, position), value, "seq_cst")


def report(builder: ir.IRBuilder, status: ir.Value, found: ir.Value) -> None:
    """Raise a job's status to `found`. Of several threads' reports, the greatest stays."""
    _update(builder, status, 0, "max", found)


def _is_zero(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    return builder.icmp_signed("==", value, INT64(0))


def _is_set(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    return builder.icmp_signed("!=", value, INT64(0))


def _give_way(builder: ir.IRBuilder) -> None:
    call(builder, "SwitchToThread" if os.name == "nt" else "sched_yield", INT32)


def is_interrupted(builder: ir.IRBuilder) -> ir.Value:
    """Run Python's signal handlers. What they raise is raised when the kernel returns."""
    found = in_python(builder, lambda: call(builder, "PyErr_CheckSignals", INT32))
    return builder.icmp_signed("!=", found, INT32(0))


def call_at(
    builder: ir.IRBuilder, words: ir.Value, position: int, kind: ir.FunctionType, *arguments: Any
) -> ir.Value:
    """Call the function whose address is one of the `words`."""
    function = builder.inttoptr(read(builder, words, position), kind.as_pointer())
    return builder.call(function, arguments)


def _claim(module: ir.Module) -> ir.Function:
    """`(frame, seat, how many ranges this thread has emptied) -> a block`, or -1 at the end."""
    builder, (frame, seat, emptied) = define(module, "claim", CLAIM_TYPE)
    first, blocks, ranges = (
        builder.load(entry(builder, frame, x)) for x in (_FIRST, _BLOCKS, _RANGES)
    )
    with count(builder, ranges, builder.load(emptied)) as turn:
        builder.store(turn, emptied)
        own = builder.urem(builder.add(seat, turn), ranges)
        start, stop = (
            builder.udiv(builder.mul(at, blocks), ranges)
            for at in (own, builder.add(own, INT64(1)))
        )
        counter = builder.add(builder.mul(own, INT64(_LINE)), INT64(_COUNTERS))
        block = builder.add(start, _update(builder, frame, counter, "add", 1))
        with builder.if_then(builder.icmp_signed("<", block, stop)):
            builder.ret(builder.add(first, block))
    builder.ret(INT64(-1))
    return builder.function


def _bell(builder: ir.IRBuilder, board: ir.Value, worker: ir.Value) -> tuple[ir.Value, ir.Value]:
    """Where a worker says that it sleeps, and its lock."""
    sleeps = entry(builder, board, builder.add(builder.mul(worker, INT64(2)), INT64(BELLS)))
    return sleeps, builder.inttoptr(read(builder, sleeps, 1), _POINTER)


def _offer(module: ir.Module) -> ir.Function:
    """`(board, frame, threads) -> whether the job is on the board`."""
    kind = ir.FunctionType(INT64, [WORDS, WORDS, INT64])
    builder, (board, frame, threads) = define(module, "offer", kind)

    def decline_if(condition: ir.Value) -> None:
        with builder.if_then(condition):
            builder.ret(INT64(0))

    builder.store(INT64(1), entry(builder, frame, _RANGES))
    builder.store(INT64(0), entry(builder, frame, _COUNTERS))
    workers = builder.sub(threads, INT64(1))
    decline_if(builder.icmp_signed("<=", workers, INT64(0)))
    # A second caller finds the cores busy already, and works alone.
    decline_if(_is_set(builder, _update(builder, board, BUSY, "xchg", 1)))
    ranges = least(builder, builder.add(workers, INT64(1)), INT64(_MOST_RANGES))
    builder.store(ranges, entry(builder, frame, _RANGES))
    with count(builder, ranges) as each:
        counters = entry(builder, frame, _COUNTERS)
        builder.store(INT64(0), entry(builder, counters, builder.mul(each, INT64(_LINE))))
    builder.store(builder.ptrtoint(frame, INT64), entry(builder, board, FRAME))
    builder.store(workers, entry(builder, board, WELCOME))
    ticket = builder.add(read(builder, board, ISSUED), INT64(1))
    builder.store(ticket, entry(builder, board, ISSUED))
    _update(builder, board, TICKET, "xchg", ticket)
    with count(builder, workers) as worker:
        sleeps, lock = _bell(builder, board, worker)
        with (
            builder.if_then(_is_set(builder, read(builder, sleeps))),
            builder.if_then(_is_set(builder, _update(builder, sleeps, 0, "xchg", 0))),
        ):
            call(builder, "PyThread_release_lock", ir.VoidType(), lock)
    builder.ret(INT64(1))
    return builder.function


def _share(module: ir.Module) -> None:
    """`(board, frame, body, first block, last block, threads, interrupted) -> the job's status`."""
    builder, (board, frame, body, first, last, threads, interrupted) = define(
        module, "share", SHARE_TYPE
    )
    polls, status = builder.alloca(INT64), entry(builder, frame, STATUS)
    header = {
        _BODY: builder.ptrtoint(body, INT64),
        CLAIM: builder.ptrtoint(_claim(module), INT64),
        _FIRST: first,
        _BLOCKS: builder.sub(last, first),
        STATUS: INT64(0),
    }
    for position, word in header.items():
        builder.store(word, entry(builder, frame, position))
    is_offered = builder.call(_offer(module), [board, frame, threads])
    builder.call(body, [frame, INT64(0)])
    with builder.if_then(_is_set(builder, is_offered)):
        _update(builder, board, TICKET, "xchg", 0)
        builder.store(INT64(0), polls)
        with forever(builder) as leave_if:
            leave_if(_is_zero(builder, read(builder, board, _VISITORS)))
            builder.store(turn := builder.add(builder.load(polls), INT64(1)), polls)
            with builder.if_then(builder.icmp_signed(">", turn, INT64(_BUSY_POLLS))):
                _give_way(builder)
                with (
                    builder.if_then(_is_zero(builder, builder.urem(turn, INT64(_PATIENT_POLLS)))),
                    builder.if_then(builder.icmp_signed("<", read(builder, status), interrupted)),
                    builder.if_then(is_interrupted(builder)),
                ):
                    report(builder, status, interrupted)
        _update(builder, board, BUSY, "xchg", 0)
    builder.ret(read(builder, status))


def _serve(module: ir.Module) -> None:
    """`(board, worker)`: serves jobs until the board is closed, and sleeps when there are none."""
    builder, (board, worker) = define(module, "serve", BODY_TYPE)
    served, is_up = builder.alloca(INT64), builder.alloca(INT64)
    builder.store(INT64(0), served)
    sleeps, lock = _bell(builder, board, worker)

    def is_wanted(ticket: ir.Value) -> ir.Value:
        fresh = builder.icmp_signed(">", ticket, builder.load(served))
        return builder.and_(fresh, builder.icmp_signed("<", worker, read(builder, board, WELCOME)))

    with forever(builder) as leave_if:
        before = builder.load(served)
        with count(builder, _IDLE_POLLS):
            with (
                count(builder, _EAGER_POLLS),
                builder.if_then(is_wanted(ticket := read(builder, board, TICKET))),
            ):
                builder.store(ticket, served)
                # Sign in first and look again: the caller leaves only when nobody is signed in.
                _update(builder, board, _VISITORS, "add", 1)
                with builder.if_then(
                    builder.icmp_signed("==", read(builder, board, TICKET), ticket)
                ):
                    frame = builder.inttoptr(read(builder, board, FRAME), WORDS)
                    call_at(builder, frame, _BODY, BODY_TYPE, frame, builder.add(worker, INT64(1)))
                _update(builder, board, _VISITORS, "sub", 1)
            _give_way(builder)
        with builder.if_then(builder.icmp_signed("==", builder.load(served), before)):
            # Whoever takes the flag down rings the bell, unless that is the worker itself.
            _update(builder, sleeps, 0, "xchg", 1)
            leave_if(_is_set(builder, read(builder, board, CLOSED)))
            builder.store(INT64(0), is_up)
            with builder.if_then(is_wanted(read(builder, board, TICKET))):
                builder.store(_update(builder, sleeps, 0, "xchg", 0), is_up)
            with builder.if_then(_is_zero(builder, builder.load(is_up))):
                call(builder, "PyThread_acquire_lock", INT32, lock, INT32(1))
        leave_if(_is_set(builder, read(builder, board, CLOSED)))
    builder.ret_void()


def functions() -> dict[str, int]:
    """The addresses of `share` and `serve`. They are compiled once, and not into each kernel."""
    return jit.library("board", _share, _serve)

"""The native half of the thread pool: kernels that share out blocks of work without the GIL.

A caller describes its job in a frame on its own stack, pins the frame to a shared board, and
starts on the blocks. Idle workers watch the board and join in. Nobody hands work over, so a
late or absent worker costs nothing.

Each thread starts on a range of blocks of its own, and then helps with the others'. So in a time
loop the same thread meets the same entries in each step, and finds them in its cache.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from kernels_numba import jit
from kernels_numba.lanes import BYTE, CACHE_LINE, INT32, INT64, call, count, least

# The board's entries. A ticket numbers the job on offer; 0 means that there is none. Each worker
# then has two: whether it sleeps, and the lock that it sleeps on.
TICKET, FRAME, WELCOME, ISSUED, BUSY, CLOSED = range(6)
_LINE = CACHE_LINE // 8
_VISITORS, BELLS = _LINE, 2 * _LINE
# The frame's entries: these, a counter for each range on a line of its own, and the job's words.
_BODY, _FIRST, _BLOCKS, _RANGES, _STATUS = range(5)
_MOST_RANGES = 16
_COUNTERS, _ARGUMENTS = _LINE, _LINE * (1 + _MOST_RANGES)

_WORDS, _POINTER = INT64.as_pointer(), BYTE.as_pointer()
_BODY_TYPE = ir.FunctionType(ir.VoidType(), [_WORDS, INT64])
_IDLE_POLLS, _EAGER_POLLS = 400, 200
"""A worker gives way after each run of eager polls, and sleeps after so many runs without a job."""
_BUSY_POLLS, _PATIENT_POLLS = 4096, 4096


def _entry(builder: ir.IRBuilder, words: ir.Value, position: Any) -> ir.Value:
    return builder.gep(words, [position if isinstance(position, ir.Value) else INT64(position)])


def read(builder: ir.IRBuilder, words: ir.Value, position: Any = 0) -> ir.Value:
    return builder.load_atomic(_entry(builder, words, position), "seq_cst", 8)


def _update(builder: ir.IRBuilder, words: ir.Value, position: Any, how: str, value: Any) -> Any:
    value = value if isinstance(value, ir.Value) else INT64(value)
    return builder.atomic_rmw(how, _entry(builder, words, position), value, "seq_cst")


def report(builder: ir.IRBuilder, status: ir.Value, found: ir.Value) -> None:
    """Raise a job's status to `found`. Of several threads' reports, the greatest stays."""
    _update(builder, status, 0, "max", found)


def _is_zero(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    return builder.icmp_signed("==", value, INT64(0))


def _is_set(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    return builder.icmp_signed("!=", value, INT64(0))


def _give_way(builder: ir.IRBuilder) -> None:
    call(builder, "SwitchToThread" if os.name == "nt" else "sched_yield", INT32)


@contextmanager
def forever(builder: ir.IRBuilder) -> Iterator[Callable[[ir.Value], None]]:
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


def _helper(module: ir.Module, name: str, result: ir.Type, *parameters: ir.Type) -> ir.Function:
    function = ir.Function(
        module, ir.FunctionType(result, parameters), module.get_unique_name(name)
    )
    function.linkage = "internal"
    function.attributes.add("noinline")
    return function


def _claim(module: ir.Module) -> ir.Function:
    """`(frame, seat, how many ranges this thread has emptied) -> a block`, or -1 at the end."""
    if "claim" in module.globals:
        return module.globals["claim"]
    function = _helper(module, "claim", INT64, _WORDS, INT64, _WORDS)
    builder, (frame, seat, emptied) = ir.IRBuilder(function.append_basic_block()), function.args
    first, blocks, ranges = (
        builder.load(_entry(builder, frame, x)) for x in (_FIRST, _BLOCKS, _RANGES)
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
    return function


class Job:
    """A kernel's body while it is emitted. Every thread that joins runs all of it."""

    def __init__(self, module: ir.Module) -> None:
        self.function = _helper(module, "job", ir.VoidType(), _WORDS, INT64)
        self.builder = builder = ir.IRBuilder(self.function.append_basic_block())
        self._frame, self.seat = self.function.args
        """The caller's seat is 0."""
        self.words = _entry(builder, self._frame, _ARGUMENTS)
        self.status = _entry(builder, self._frame, _STATUS)
        self.arguments: list[ir.Value] = []
        self._emptied = builder.alloca(INT64)
        builder.store(INT64(0), self._emptied)

    @contextmanager
    def blocks(self) -> Iterator[ir.Value]:
        """Emit a loop over the numbers of the blocks that this thread claims."""
        builder = self.builder
        with forever(builder) as leave_if:
            block = builder.call(_claim(builder.module), [self._frame, self.seat, self._emptied])
            leave_if(builder.icmp_signed("<", block, INT64(0)))
            yield block

    @contextmanager
    def spans(self, size: ir.Value, length: ir.Value) -> Iterator[tuple[ir.Value, ir.Value]]:
        """The same, giving each block's start and stop when `size` entries are cut by `length`."""
        with self.blocks() as block:
            start = self.builder.mul(block, length)
            yield start, least(self.builder, self.builder.add(start, length), size)


def _bell(builder: ir.IRBuilder, board: ir.Value, worker: ir.Value) -> tuple[ir.Value, ir.Value]:
    """Where a worker says that it sleeps, and its lock."""
    sleeps = _entry(builder, board, builder.add(builder.mul(worker, INT64(2)), INT64(BELLS)))
    return sleeps, builder.inttoptr(read(builder, sleeps, 1), _POINTER)


def _offer(module: ir.Module) -> ir.Function:
    """`(the board's address, frame, threads) -> whether the job is on the board`."""
    if "offer" in module.globals:
        return module.globals["offer"]
    function = _helper(module, "offer", INT64, INT64, _WORDS, INT64)
    builder, (address, frame, threads) = ir.IRBuilder(function.append_basic_block()), function.args
    board = builder.inttoptr(address, _WORDS)

    def decline_if(condition: ir.Value) -> None:
        with builder.if_then(condition):
            builder.ret(INT64(0))

    builder.store(INT64(1), _entry(builder, frame, _RANGES))
    builder.store(INT64(0), _entry(builder, frame, _COUNTERS))
    decline_if(_is_zero(builder, address))
    workers = builder.sub(threads, INT64(1))
    decline_if(builder.icmp_signed("<=", workers, INT64(0)))
    # A second caller finds the cores busy already, and works alone.
    decline_if(_is_set(builder, _update(builder, board, BUSY, "xchg", 1)))
    ranges = least(builder, builder.add(workers, INT64(1)), INT64(_MOST_RANGES))
    builder.store(ranges, _entry(builder, frame, _RANGES))
    with count(builder, ranges) as each:
        counters = _entry(builder, frame, _COUNTERS)
        builder.store(INT64(0), _entry(builder, counters, builder.mul(each, INT64(_LINE))))
    builder.store(builder.ptrtoint(frame, INT64), _entry(builder, board, FRAME))
    builder.store(workers, _entry(builder, board, WELCOME))
    ticket = builder.add(read(builder, board, ISSUED), INT64(1))
    builder.store(ticket, _entry(builder, board, ISSUED))
    _update(builder, board, TICKET, "xchg", ticket)
    with count(builder, workers) as worker:
        sleeps, lock = _bell(builder, board, worker)
        with (
            builder.if_then(_is_set(builder, read(builder, sleeps))),
            builder.if_then(_is_set(builder, _update(builder, sleeps, 0, "xchg", 0))),
        ):
            call(builder, "PyThread_release_lock", ir.VoidType(), lock)
    builder.ret(INT64(1))
    return function


def share(
    builder: ir.IRBuilder,
    prologue: ir.IRBuilder,
    job: Job,
    words: Sequence[ir.Value],
    address: ir.Value,
    blocks: tuple[ir.Value, ir.Value],
    threads: ir.Value,
    waiting: Callable[[ir.Value], None] = lambda status: None,
) -> ir.Value:
    """Emit a run of `job` on up to `threads` threads, from the first to the last of `blocks`.

    `waiting` emits what the caller does now and then while others finish. Gives the status.
    """
    frame = prologue.alloca(INT64, _ARGUMENTS + len(words))
    frame.align, polls = CACHE_LINE, prologue.alloca(INT64)
    header = {_BODY: builder.ptrtoint(job.function, INT64), _FIRST: blocks[0], _STATUS: INT64(0)}
    header[_BLOCKS] = builder.sub(blocks[1], blocks[0])
    for position, word in (header | dict(enumerate(words, _ARGUMENTS))).items():
        builder.store(word, _entry(builder, frame, position))
    is_offered = builder.call(_offer(builder.module), [address, frame, threads])
    builder.call(job.function, [frame, INT64(0)])
    with builder.if_then(_is_set(builder, is_offered)):
        board = builder.inttoptr(address, _WORDS)
        _update(builder, board, TICKET, "xchg", 0)
        builder.store(INT64(0), polls)
        with forever(builder) as leave_if:
            leave_if(_is_zero(builder, read(builder, board, _VISITORS)))
            builder.store(turn := builder.add(builder.load(polls), INT64(1)), polls)
            with builder.if_then(builder.icmp_signed(">", turn, INT64(_BUSY_POLLS))):
                _give_way(builder)
                with builder.if_then(_is_zero(builder, builder.urem(turn, INT64(_PATIENT_POLLS)))):
                    waiting(_entry(builder, frame, _STATUS))
        _update(builder, board, BUSY, "xchg", 0)
    return read(builder, frame, _STATUS)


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


def _emit_worker(builder: ir.IRBuilder, values: list[ir.Value]) -> ir.Value:
    board, worker = values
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
                    frame = builder.inttoptr(read(builder, board, FRAME), _WORDS)
                    body = builder.inttoptr(read(builder, frame, _BODY), _BODY_TYPE.as_pointer())
                    builder.call(body, [frame, builder.add(worker, INT64(1))])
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
    return INT64(0)


@functools.cache
def worker_kernel() -> Any:
    """`(board, worker)`: serves jobs until the board is closed, and sleeps when there are none."""
    if stored := jit.recall("serve_board"):
        return stored[0]
    return jit.compile_native(
        "serve_board", jit.native_module([jit.Array("int64"), int], _emit_worker)
    )

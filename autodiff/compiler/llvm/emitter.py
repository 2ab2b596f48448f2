"""A program's statements as vector instructions. A value has one lane, unless it varies by lane."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from llvmlite import ir

from autodiff.compiler.ir.costs import NANOSECONDS_PER_INSTRUCTION, loop_time, turns_of
from autodiff.compiler.ir.indices import Symbol
from autodiff.compiler.ir.statements import (
    Accumulate,
    Block,
    Call,
    For,
    Procedure,
    Proceed,
    Require,
    Store,
    needs,
    walk,
)
from autodiff.compiler.llvm.function import Function
from autodiff.compiler.llvm.memory import MAY_FUSE, Memory
from autodiff.compiler.llvm.streaming import prefetch_inputs, streamed
from autodiff.compiler.schedule.buffers import Layout
from autodiff.compiler.schedule.totals import outer_sums
from kernels_numba.absence import ABSENT, is_absent
from kernels_numba.lanes import INT64, Lanes, count, forever, least

FIRST_FAILURE = 1 << 28
"""The status of a failed `Require`, less its operation. Of several, the greatest is reported."""

_LONG_NANOSECONDS, _POLL_NANOSECONDS = 1_000_000, 4_000_000
_MOST_PRELOADED = 8


class Surroundings:
    """What differs between a kernel's entry, a thread's share of a loop, and code in Numba's."""

    def outside(self, key: Any, prologue: ir.IRBuilder) -> Any:
        """A buffer's address, or a value or counter that was computed before this function."""
        raise NotImplementedError

    def stop(self, emitter: Emitter, status: ir.Value) -> None:
        """Leave the function."""
        emitter.builder.ret(status)

    def poll(self, emitter: Emitter) -> None:
        """Leave the function if the user has pressed Ctrl-C, where that can be known."""

    def share(self, emitter: Emitter, loop: For) -> None:
        raise AssertionError("Only a kernel's entry is scheduled with threads.")

    def call(self, emitter: Emitter, call: Call) -> None:
        raise AssertionError("Only a kernel's entry is given calls to Python.")


_WORDS: dict[str, Callable[..., Lanes]] = {
    "sum": lambda x, y: x.holding(x.builder.fadd(x.value, y.value, flags=MAY_FUSE)),
    "product": lambda x, y: x.holding(x.builder.fmul(x.value, y.value, flags=MAY_FUSE)),
    "fill": lambda x: _WORDS["sum"](x, x.like(0)),
    "guard": lambda mask, x: mask.select(x, ABSENT),
    "is_present": lambda x: ~is_absent(x),
}


class Emitter:
    def __init__(
        self, program: Procedure, layout: Layout, builder: ir.IRBuilder, around: Surroundings
    ) -> None:
        self.values, self.builder, self.around = program.values, builder, around
        self.program = program
        self.function = Function(program, builder, around.outside)
        self.memory = Memory(self.function, layout)
        self._leave_if: list[Callable[[ir.Value], None]] = []
        """For each open loop around here."""

    def block(self, block: Block, counter: ir.Value | None = None) -> None:
        function = self.function
        with function.scope():
            function.known[block.symbol] = counter
            self.memory.group(block)
            for statement in block.statements:
                if isinstance(statement, int):
                    self._fetch(self.values.table[statement].operands)
                    function.known[statement] = self._compute(statement)
                    continue
                self._fetch(needs(statement))
                if isinstance(statement, Store | Accumulate):
                    self.memory.write(statement)
                elif isinstance(statement, Require):
                    failed = ~function.value(statement.value, function.lanes)
                    self.stop_if(failed.any(), INT64(FIRST_FAILURE - statement.operation))
                elif isinstance(statement, Proceed):
                    is_running = function.value(statement.value, function.lanes).any()
                    self._leave_if[-1](self.builder.not_(is_running))
                elif isinstance(statement, Call):
                    self.around.call(self, statement)
                elif statement.threads:
                    self.around.share(self, statement)
                else:
                    self._loop(statement)

    def stop_if(self, condition: ir.Value, status: ir.Value) -> None:
        with self.builder.if_then(condition, likely=False):
            self.around.stop(self, status)

    def _fetch(self, numbers: Any, keep: bool = False) -> None:
        """Load those that are fixed entries of inputs. Keeping many would take every register."""
        function = self.function
        for number in numbers:
            if number not in self.values.constants and self.values.is_anywhere(number):
                if ("kept", number) not in function.known:
                    function.known[number] = self._compute(number)
                    function.known.maps[0].pop((number, function.lanes), None)
                if keep:
                    function.known["kept", number] = True

    def _compute(self, number: int) -> Lanes:
        function, (kind, operands, detail, _) = self.function, self.values.table[number]
        width = function.width_of(self.values.loops[number])
        if kind == "load":
            return self.memory.load(number, detail)
        if kind == "index":
            return function.indices(detail, width)
        if kind == "within":
            return function.is_below(function.indices(detail[0], width), detail[1])
        arguments = [function.value(operand, width) for operand in operands]
        if isinstance(kind, str):
            return _WORDS[kind](*arguments)
        return kind.lanes(*arguments, **dict(detail or ()))

    def _preload(self, loop: For) -> None:
        table, values = self.values.table, self.values
        groups = (table[x].operands if isinstance(x, int) else needs(x) for x in walk(loop))
        used = dict.fromkeys(number for group in groups for number in group)
        entries = [x for x in used if x not in values.constants and values.is_anywhere(x)]
        self._fetch(entries if len(entries) <= _MOST_PRELOADED else (), keep=True)

    def after_turn(self, loop: For) -> Callable[[], None]:
        """What to emit after each turn: a long loop counts time down, and then polls Ctrl-C."""
        nanoseconds = loop_time(loop, self.values) * NANOSECONDS_PER_INSTRUCTION
        each = min(_POLL_NANOSECONDS, 1 + int(nanoseconds * loop.lanes / turns_of(loop)))
        return (
            functools.partial(self._spend, each)
            if nanoseconds > _LONG_NANOSECONDS or loop.is_open
            else lambda: None
        )

    def _spend(self, nanoseconds: int) -> None:
        def start(prologue: ir.IRBuilder) -> ir.Value:
            prologue.store(INT64(_POLL_NANOSECONDS), slot := prologue.alloca(INT64))
            return slot

        builder, slot = self.builder, self.function.once("time left", start)
        builder.store(left := builder.sub(builder.load(slot), INT64(nanoseconds)), slot)
        with builder.if_then(builder.icmp_signed("<=", left, INT64(0)), likely=False):
            builder.store(INT64(_POLL_NANOSECONDS), slot)
            self.around.poll(self)

    def _loop(self, loop: For) -> None:
        function, builder, lanes = self.function, self.builder, loop.lanes
        start, stop = function.index(loop.start), function.index(loop.stop)
        (*interiors, general), after_turn = loop.cases, self.after_turn(loop)
        assert general.symbol is not None

        def turn(case: Block, first: ir.Value) -> None:
            if lanes == 1:
                self.block(case, first)
            else:
                self._tile(loop, case, first, stop if case is general else None)
            after_turn()

        with function.scope():
            self._preload(loop)
            if not (interiors or loop.is_open):
                with count(builder, stop, start, lanes) as first:
                    turn(general, first)
                return
            builder.store(start, slot := function.prologue.alloca(INT64))
            with forever(builder) as leave_if:
                for case in interiors:
                    self._run_interior(
                        case.symbol, slot, stop, lanes, functools.partial(turn, case)
                    )
                leave_if(builder.icmp_signed(">=", first := builder.load(slot), stop))
                self._leave_if.append(leave_if)
                turn(general, first)
                self._leave_if.pop()
                builder.store(builder.add(first, INT64(lanes)), slot)

    def _run_interior(
        self, symbol: Any, slot: ir.Value, stop: ir.Value, lanes: int, turn: Callable[[Any], None]
    ) -> None:
        """The turns from the one in `slot` on, as long as all their lanes are in the case."""
        builder, first = self.builder, self.builder.load(slot)
        end = builder.sub(least(builder, stop, INT64(symbol.high + 1)), INT64(lanes - 1))
        with (
            builder.if_then(builder.icmp_signed(">=", first, INT64(symbol.low))),
            count(builder, end, first, lanes) as index,
        ):
            turn(index)
            builder.store(builder.add(index, INT64(lanes)), slot)

    def _tile(self, loop: For, case: Block, first: ir.Value, stop: ir.Value | None) -> None:
        """The last tile steps back to stay in bounds, and computes some turns again."""
        function, builder, lanes = self.function, self.builder, loop.lanes
        whole: Symbol = loop.cases[-1].symbol  # type: ignore[assignment]
        function.loops, function.lanes, row = loop.loops, lanes, first
        if stop is not None and (whole.high + 1) % lanes:
            row = least(builder, first, builder.sub(stop, INT64(lanes)))
            repeats = Lanes.splat(builder, builder.sub(first, row), "int64", lanes)
            function.counted = function.ramp(lanes) >= repeats
            self.memory.unrepeatable = set(outer_sums(loop, self.values))
        with streamed(function, self.program, loop, row):
            self.block(case, row)
            prefetch_inputs(function, self.program, loop, row)
        function.loops, function.lanes, function.counted = 0, 1, None

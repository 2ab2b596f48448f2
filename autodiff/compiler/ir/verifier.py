"""Proof that a scheduled program stays within its buffers, and uses nothing before it exists.

Machine code checks no bounds, so every program passes through here first.
"""

from __future__ import annotations

from autodiff.compiler.ir.indices import Index, bounds, loops_of, sources_of
from autodiff.compiler.ir.statements import (
    Accumulate,
    Block,
    Buffer,
    Call,
    For,
    Procedure,
    Statement,
    Store,
    needs,
)


class MalformedError(AssertionError):
    """A fault of the compiler's, caught before it could give a wrong result."""


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise MalformedError(f"The compiler made a faulty program: {problem}. Please report it.")


class _Verifier:
    def __init__(self, program: Procedure) -> None:
        self.values, self.rows = program.values, program.rows
        self.inputs = set(program.arguments) - set(program.outputs)
        self.declared = set(program.arguments)
        self.written = set(self.inputs)
        self.defined: set[int] = set()

    def reach(self, buffer: Buffer, offset: Index, loops: int, guarded: bool = False) -> None:
        _require(buffer.memory in self.declared, f"{buffer.name} is not declared")
        _require(not loops_of(offset) & ~loops, f"an offset in {buffer.name} is outside its loop")
        self.use(sources_of(offset), loops)
        # An array with a row for each sample is addressed by a position that was checked instead.
        if not guarded and isinstance(buffer.size, int):
            low, high = bounds(offset)
            _require(low >= 0 and high < buffer.size, f"an offset may leave {buffer.name}")

    def use(self, numbers: list[int] | tuple[int, ...], loops: int) -> None:
        for number in numbers:
            if self.values.is_anywhere(number):
                self.define(number, loops)
            else:
                _require(number in self.defined, "a value is used before it is computed")

    def define(self, number: int, loops: int) -> None:
        value = self.values.table[number]
        _require(not self.values.loops[number] & ~loops, "a value is outside its loop")
        self.use(value.operands, loops)
        if value.kind == "load":
            buffer, offset, guarded = value.detail
            self.reach(buffer, offset, loops, guarded)
            _require(buffer.memory in self.written, f"{buffer.name} is read before it is written")

    def write(self, buffer: Buffer) -> None:
        _require(buffer.memory not in self.inputs, f"the input {buffer.name} is written")
        self.written.add(buffer.memory)

    def statement(self, statement: Statement, loops: int, in_lanes: bool, shared: bool) -> None:
        self.use(needs(statement), loops)
        if isinstance(statement, int):
            self.define(statement, loops)
            self.defined.add(statement)
        elif isinstance(statement, Store | Accumulate):
            buffer = statement.buffer
            self.reach(buffer, statement.offset, loops)
            dtype = self.values.table[statement.value].dtype
            _require(dtype == buffer.dtype, f"{buffer.name} is given a {dtype}")
            is_started = isinstance(statement, Store) or buffer.memory in self.written
            _require(is_started, f"{buffer.name} is added to before it is written")
            self.write(buffer)
        elif isinstance(statement, Call):
            _require(not (in_lanes or shared), "Python is called from lanes or threads")
            for buffer, offset, shape, strides in (*statement.operands, *statement.results):
                reaches = [(n - 1) * stride for n, stride in zip(shape, strides, strict=True)]
                for side in (min, max) if all(shape) else ():
                    self.reach(buffer, offset + sum(side(0, each) for each in reaches), loops)
            for result in statement.results:
                self.write(result.buffer)
        elif isinstance(statement, For):
            self.loop(statement, loops, in_lanes, shared)

    def loop(self, loop: For, loops: int, in_lanes: bool, shared: bool) -> None:
        has_lanes, whole = loop.lanes > 1, loop.cases[-1].symbol
        _require(not (in_lanes and has_lanes), "lanes are nested")
        _require(not (loop.threads and (shared or in_lanes)), "threads are nested")
        _require(not (loop.serial and (has_lanes or loop.threads)), "a serial loop is not in order")
        assert whole is not None
        is_covered = whole.low <= bounds(loop.start)[0] and bounds(loop.stop)[1] <= whole.high + 1
        _require(is_covered, "a counter leaves its bounds")
        _require(bounds(loop.stop)[0] >= loop.lanes, "a loop has fewer turns than lanes")
        for case in loop.cases:
            self.block(case, loops, in_lanes or has_lanes, shared or loop.threads)

    def block(self, block: Block, loops: int, in_lanes: bool, shared: bool) -> None:
        self.declared.update(block.buffers)
        loops |= block.symbol.loops if block.symbol else 0
        for statement in block.statements:
            self.statement(statement, loops, in_lanes, shared)
        self.declared.difference_update(block.buffers)
        self.defined.difference_update(x for x in block.statements if isinstance(x, int))


def verify(program: Procedure) -> None:
    verifier = _Verifier(program)
    verifier.block(program.body, 0, False, False)
    for output in program.outputs:
        _require(output.size == 0 or output in verifier.written, f"{output.name} is never written")

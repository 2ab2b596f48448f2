"""The meaning of a program: one turn after another, on NumPy's scalars. It is slow.

Lanes and threads change only the order of sums, so a kernel must agree with this.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.compiler.ir.indices import Division, Index, Symbol, parts_of
from autodiff.compiler.ir.statements import (
    Accumulate,
    Block,
    Call,
    For,
    Procedure,
    Proceed,
    Require,
    Store,
    Strided,
)
from kernels_numba.absence import ABSENT, is_absent

Host = Callable[[int, list[np.ndarray], list[np.ndarray]], None]
"""Runs a `Call`: (operation, operands, the arrays to fill)."""

_WORDS: dict[str, Callable[..., Any]] = {
    "sum": np.add,
    "product": np.multiply,
    "fill": lambda x: x + x.dtype.type(0),
    "guard": lambda mask, x: x if mask else x.dtype.type(ABSENT),
    "is_present": lambda x: ~is_absent(x),
}


class _StoppedError(Exception):
    pass


class _Interpreter:
    def __init__(self, program: Procedure, arrays: Sequence[np.ndarray], rows: int, host: Host):
        self.values, self.host = program.values, host
        self.memory = {
            buffer: array.reshape(-1)
            for buffer, array in zip(program.arguments, arrays, strict=True)
        }
        self.counters: dict[Symbol | None, int] = {program.rows: rows}
        self.known: dict[int, Any] = dict(program.values.constants)

    def index(self, index: Index) -> int:
        terms, total = parts_of(index)
        for symbol, coefficient in terms:
            source = symbol.source
            if isinstance(source, Division):
                found = divmod(self.index(source.dividend), source.divisor)[source.remainder]
            else:
                found = self.counters[symbol] if source is None else int(self.value(source))
            assert symbol.low <= found <= symbol.high
            total += coefficient * found
        return total

    def value(self, number: int) -> Any:
        return self.known[number] if number in self.known else self.compute(number)

    def compute(self, number: int) -> Any:
        kind, operands, detail, dtype = self.values.table[number]
        if kind == "load":
            array, offset = self.memory[detail.buffer.memory], self.index(detail.offset)
            if 0 <= offset < array.size:
                return array[offset]
            assert detail.guarded
            return _poison(dtype, 1)[0]
        if kind == "index":
            return np.int64(self.index(detail))
        if kind == "within":
            return np.bool_(0 <= self.index(detail[0]) < detail[1])
        function = _WORDS[kind] if isinstance(kind, str) else kind.kernel
        return dtype.type(function(*map(self.value, operands), **dict(detail or ())))

    def array(self, array: Strided) -> np.ndarray:
        flat = self.memory[array.buffer.memory][self.index(array.offset) :]
        strides = [stride * flat.itemsize for stride in array.strides]
        return np.lib.stride_tricks.as_strided(flat, array.shape, strides)

    def statement(self, statement: int | Store | Accumulate | Require | Call | For) -> None:
        if isinstance(statement, int):
            self.known[statement] = self.compute(statement)
        elif isinstance(statement, Store | Accumulate):
            array, offset = self.memory[statement.buffer.memory], self.index(statement.offset)
            value = self.value(statement.value)
            if isinstance(statement, Accumulate):
                value = statement.combine.kernel(array[offset], value)
            assert offset >= 0
            array[offset] = value
        elif isinstance(statement, Require):
            if not self.value(statement.value):
                raise _StoppedError(statement.operation)
        elif isinstance(statement, Call):
            operands, results = statement.operands, statement.results
            self.host(
                statement.operation, [*map(self.array, operands)], [*map(self.array, results)]
            )
        else:
            self.loop(statement)

    def loop(self, loop: For) -> None:
        for turn in range(self.index(loop.start), self.index(loop.stop)):
            case = next(x for x in loop.cases if x.symbol and x.symbol.low <= turn <= x.symbol.high)
            self.counters[case.symbol] = turn
            if not self.block(case):
                return

    def block(self, block: Block) -> bool:
        """Gives whether it ran to its end."""
        for buffer in block.buffers:
            self.memory[buffer] = _poison(buffer.dtype, self.index(buffer.size))
        for statement in block.statements:
            if not isinstance(statement, Proceed):
                self.statement(statement)
            elif not self.value(statement.value):
                return False
        return True


def _poison(dtype: np.dtype, size: int) -> np.ndarray:
    """Entries that spoil whatever is computed from them."""
    return np.full(size, {"f": np.nan, "i": -(1 << 40), "b": True}[dtype.kind], dtype)


def interpret(
    program: Procedure, arrays: Sequence[np.ndarray], rows: int, host: Host
) -> int | None:
    """Run it on a contiguous array for each argument. Gives the operation of a failed `Require`."""
    try:
        with np.errstate(all="ignore"):
            _Interpreter(program, arrays, rows, host).block(program.body)
    except _StoppedError as stopped:
        return stopped.args[0]
    return None

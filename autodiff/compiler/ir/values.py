"""Scalar values, interned: asking twice for the same operation gives the same number."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from autodiff.compiler.ir.indices import Index, Symbol, lies_within, loops_of, sources_of
from autodiff.compiler.ir.statements import Buffer
from autodiff.core.arrays import BOOL, INT64


class Value(NamedTuple):
    kind: Any
    """An elementwise primitive, a word of `algebra.py`, or constant, load, index or within."""
    operands: tuple[int, ...]
    detail: Any
    dtype: np.dtype


class Load(NamedTuple):
    buffer: Buffer
    offset: Index
    guarded: bool
    """Whether the offset may lie outside the buffer, where the value is any number at all."""


class Values:
    """A table in which each value is known by its position."""

    def __init__(self) -> None:
        self.table: list[Value] = []
        self.loops: list[int] = []
        """For each value, a bit for each loop that it varies with."""
        self.constants: dict[int, Any] = {}
        self.present: set[int] = set()
        """The values that are never -0.0, which in a tangent means absent."""
        self._numbers: dict[Any, int] = {}
        self._symbols: dict[tuple[int, int, int], Symbol] = {}
        self._next_loop = 1

    def intern(
        self, kind: Any, operands: tuple[int, ...], detail: Any, dtype: np.dtype, loops: int = 0
    ) -> int:
        key = (kind, operands, detail, dtype)
        number = self._numbers.get(key)
        if number is None:
            for operand in operands:
                loops |= self.loops[operand]
            number = self._numbers[key] = len(self.table)
            self.table.append(Value(*key))
            self.loops.append(loops)
        return number

    def constant(self, entry: Any, dtype: np.dtype) -> int:
        entry = dtype.type(entry)
        number = self.intern("constant", (), entry.tobytes(), dtype)
        if number not in self.constants:
            self.constants[number] = entry
            if entry != 0 or not np.signbit(entry):
                self.present.add(number)
        return number

    def counter(self, low: int, high: int) -> Symbol:
        """The symbol of a new loop."""
        self._next_loop *= 2
        return Symbol(low, high, self._next_loop // 2)

    def load(self, buffer: Buffer, offset: Index, guarded: bool = False) -> int:
        detail, loops = Load(buffer, offset, guarded), loops_of(offset) | buffer.loops
        return self.intern("load", tuple(sources_of(offset)), detail, buffer.dtype, loops)

    def redirect(self, number: int, load: Load) -> None:
        """Make a load read its entry from another place."""
        old = self.table[number]
        del self._numbers[old]
        self.table[number] = old._replace(operands=tuple(sources_of(load.offset)), detail=load)

    def index(self, index: Index) -> int:
        """The index as an int64 value."""
        if isinstance(index, int):
            return self.constant(index, INT64)
        return self.intern("index", tuple(sources_of(index)), index, INT64, loops_of(index))

    def as_index(self, number: int) -> Index | None:
        """The inverse of `index`, for the values that have one."""
        value = self.table[number]
        if value.kind == "index":
            return value.detail
        return int(self.constants[number]) if number in self.constants else None

    def computed(self, number: int, low: int, high: int) -> Index:
        """An index for an int64 value, which the caller knows to be from `low` to `high`."""
        if (number, low, high) not in self._symbols:
            self._symbols[number, low, high] = Symbol(low, high, self.loops[number], number)
        return self._symbols[number, low, high].index

    def within(self, index: Index, start: int, stop: int) -> int:
        """Whether `start <= index < stop`."""
        if (known := lies_within(index, start, stop)) is not None:
            return self.constant(known, BOOL)
        detail = index - start, stop - start
        return self.intern("within", tuple(sources_of(index)), detail, BOOL, loops_of(index))

    def is_anywhere(self, number: int) -> bool:
        """Whether it is a constant or a fixed entry of an input, and is made anew at each use."""
        value = self.table[number]
        if value.kind != "load":
            return value.kind == "constant"
        return value.detail.buffer.is_input and isinstance(value.detail.offset, int)

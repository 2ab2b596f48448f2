"""The LLVM function being emitted: which values and indices it has computed, by scope."""

from __future__ import annotations

import contextlib
from collections import ChainMap
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from llvmlite import ir

from autodiff.compiler.ir.indices import Division, Index, Symbol, parts_of
from autodiff.compiler.ir.statements import Buffer, Procedure
from autodiff.core.arrays import INT64 as INDEX
from kernels_numba.lanes import INT32, INT64, Lanes


class Function:
    """`outside` gives what the function does not compute: a value, a counter or an address."""

    def __init__(
        self, program: Procedure, builder: ir.IRBuilder, outside: Callable[[Any, ir.IRBuilder], Any]
    ) -> None:
        self.values, self.builder, self._outside = program.values, builder, outside
        start, body = builder.block, builder.append_basic_block("body")
        builder.branch(body)
        builder.position_at_end(body)
        self.prologue = ir.IRBuilder()
        """Ahead of everything else, so that what it makes can be used anywhere."""
        self.prologue.position_before(start.terminator)
        self._root: dict[Any, Any] = {}
        self.known: ChainMap[Any, Any] = ChainMap(self._root)
        """By number, symbol or any other key: what has been emitted where it can be used here."""
        self.loops, self.lanes = 0, 1
        """The loop that has the lanes here, and how many."""
        self.counted: Lanes | None = None
        """The lanes that do not repeat a turn, if any do."""

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        before, self.known = self.known, self.known.new_child()
        yield
        self.known = before

    def remember(self, key: Any, make: Callable[[], Any]) -> Any:
        found = self.known.get(key)
        if found is None:
            found = self.known[key] = make()
        return found

    def once(self, key: Any, make: Callable[[ir.IRBuilder], Any]) -> Any:
        if key not in self._root:
            self._root[key] = make(self.prologue)
        return self._root[key]

    def get(self, key: int | Symbol | Buffer | str) -> Any:
        found = self.known.get(key)
        return self.once(key, lambda at: self._outside(key, at)) if found is None else found

    def value(self, number: int, width: int) -> Lanes:
        """A value in `width` lanes. Each scope has its own, as sin and cos cache work on it."""
        found = self.known.maps[0].get(key := (number, width))
        if found is None:
            dtype = self.values.table[number].dtype
            if number in self.values.constants:
                found = Lanes.constant(self.builder, self.values.constants[number], dtype, width)
            else:
                found = Lanes(self.builder, self.get(number).value, dtype)
                found = found if found.width == width else found.shuffle([0] * width)
            self.known[key] = found
        return found

    def width_of(self, loops: int) -> int:
        return self.lanes if loops & self.loops else 1

    def symbol(self, symbol: Symbol, lane: int = 0) -> ir.Value:
        """A symbol's value in one lane, as a scalar."""
        builder, source = self.builder, symbol.source
        lane = lane if symbol.loops & self.loops else 0
        if source is None:
            return builder.add(self.get(symbol), INT64(lane)) if lane else self.get(symbol)

        def compute() -> ir.Value:
            if isinstance(source, Division):
                divide = builder.urem if source.remainder else builder.udiv
                return divide(self.index(source.dividend, lane), INT64(source.divisor))
            lanes = self.value(source, self.width_of(symbol.loops))
            return builder.extract_element(lanes.value, INT32(lane))

        return self.remember((symbol, "lane", lane), compute)

    def index(self, index: Index, lane: int = 0) -> ir.Value:
        """An index's value in one lane, as a scalar."""
        builder, (terms, constant), total = self.builder, parts_of(index), None
        for symbol, coefficient in terms:
            term = self.symbol(symbol, lane)
            term = (
                term if coefficient == 1 else builder.mul(term, INT64(coefficient), flags=["nsw"])
            )
            total = term if total is None else builder.add(total, term, flags=["nsw"])
        if total is None:
            return INT64(constant)
        return builder.add(total, INT64(constant), flags=["nsw"]) if constant else total

    def indices(self, index: Index, width: int) -> Lanes:
        """An index's value in every lane, as a vector."""
        builder, (terms, _) = self.builder, parts_of(index)
        varying = [term for term in terms if term[0].loops & self.loops and width > 1]
        if all(symbol.source is None for symbol, _ in varying):
            first = Lanes.splat(builder, self.index(index), INDEX, width)
            return first + self.ramp(width, varying[0][1]) if varying else first
        vector = ir.VectorType(INT64, width)(ir.Undefined)
        for lane in range(width):
            vector = builder.insert_element(vector, self.index(index, lane), INT32(lane))
        return Lanes(builder, vector, INDEX)

    def ramp(self, width: int, step: int = 1) -> Lanes:
        steps = ir.VectorType(INT64, width)([INT64(step * lane) for lane in range(width)])
        return Lanes(self.builder, steps, INDEX)

    def is_below(self, indices: Lanes, limit: int) -> Lanes:
        """0 <= indices < limit."""
        return indices.view(np.uint64) < limit

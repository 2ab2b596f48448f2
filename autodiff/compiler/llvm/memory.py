"""Loads, stores and accumulations as vector instructions.

When each lane has its own row, as samples do, one entry of all rows would take an access for each
lane. So a *strip* of neighbouring entries is moved row by row, and transposed in registers.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from llvmlite import ir

from autodiff.compiler.ir.costs import access_of
from autodiff.compiler.ir.indices import Index, bounds, index_of, parts_of, stride_along
from autodiff.compiler.ir.statements import Accumulate, Block, Buffer, Call, For, Statement, Store
from autodiff.compiler.ir.values import Load
from autodiff.compiler.llvm.function import Function
from autodiff.compiler.schedule.buffers import Layout
from autodiff.compiler.schedule.totals import identity_of
from autodiff.core.primitive import Primitive
from autodiff.primitives.elementwise import add
from kernels_numba import target
from kernels_numba.lanes import CACHE_LINE, INT64, Lanes, element_type, prefetch
from kernels_numba.transposes import columns_of, rows_of, strips

MAY_FUSE = ["contract"]
"""The only fast-math flag. It lets a product fuse with a sum only if both carry it."""


def combined(combine: Primitive, x: Lanes, y: Lanes) -> Lanes:
    if combine is add and x.dtype.kind == "f":
        return x.holding(x.builder.fadd(x.value, y.value, flags=MAY_FUSE))
    assert combine.lanes is not None
    return combine.lanes(x, y)


class Memory:
    def __init__(self, function: Function, layout: Layout) -> None:
        self.function, self.builder, self.layout = function, function.builder, layout
        self.unrepeatable: set[Any] = set()
        """The sums that the loop with the lanes does not start afresh in each turn."""
        self._strips: dict[Statement, list[list[Any]]] = {}

    def group(self, block: Block) -> None:
        """Find the strips of a block: accesses that lie side by side, in rows that lie apart."""
        function = self.function
        groups: list[dict[int, Any]] = []
        open_groups: dict[tuple[Any, ...], dict[int, Any]] = {}
        last: dict[Buffer, tuple[Any, ...]] = {}
        for statement in block.statements if function.lanes > 1 else ():
            if isinstance(statement, For | Call):
                last.clear()
            elif access := access_of(statement, function.values):
                (terms, constant), memory = parts_of(access.offset), access.buffer.memory
                key = type(statement), access.buffer, terms
                # A write waits for the rest of its strip, so nothing else may come in between.
                is_broken = not isinstance(statement, int) and last.get(memory) != key
                last[memory] = key
                if not self._lies_apart(access) or getattr(access, "guarded", False):
                    continue
                if is_broken or key not in open_groups or constant in open_groups[key]:
                    groups.append({})
                    open_groups[key] = groups[-1]
                open_groups[key][constant] = statement
        for group in groups:
            for run in _runs(sorted(group)):
                first = group[run[0]]
                itemsize = access_of(first, function.values).buffer.dtype.itemsize
                longest = min(function.lanes, target.vector_bytes() // itemsize)
                for strip in strips(len(run), longest, exact=isinstance(first, Accumulate)):
                    members = [group[run[at]] for at in strip]
                    for member in members:
                        self._strips.setdefault(member, []).append(members)

    def _copies(self, buffer: Buffer) -> int:
        return self.layout.lanes.get(buffer.memory, 1)

    def _lies_apart(self, access: Any) -> bool:
        stride = stride_along(access.offset, self.function.loops)
        return stride not in (0, 1, -1) and self._copies(access.buffer) == 1

    def address(self, buffer: Buffer, offset: Index, lane: int = 0, guarded: bool = False) -> Any:
        function, builder, copies = self.function, self.builder, self._copies(buffer)
        base, (terms, constant) = function.get(buffer.memory), parts_of(offset)
        stride = stride_along(offset, function.loops)
        if guarded:
            at = function.index(offset, lane)
            is_inside = builder.icmp_unsigned("<", at, INT64(bounds(buffer.size)[1]))
            at = builder.select(is_inside, at, INT64(0))
            return builder.gep(
                base, [builder.add(builder.mul(at, INT64(copies)), INT64(lane % copies))]
            )
        first = 0 if stride is not None else lane
        if terms:
            start = index_of(terms, 0) * copies
            base = function.remember(
                (buffer.memory, terms, first),
                lambda: builder.gep(base, [function.index(start, first)]),
            )
        step = constant * copies + lane % copies + (stride or 0) * lane
        return builder.gep(base, [INT64(step)]) if step else base

    def _register(self, buffer: Buffer, offset: Index) -> Any:
        memory = buffer.memory
        if memory not in self.layout.lanes or memory in self.layout.starts:
            return None
        kind = ir.VectorType(element_type(memory.dtype), self._copies(memory))
        return self.function.once((memory, offset), lambda prologue: prologue.alloca(kind))

    def _read(self, buffer: Buffer, offset: Index, guarded: bool = False) -> Lanes:
        function, builder, dtype = self.function, self.builder, buffer.dtype
        stride, lanes = stride_along(offset, function.loops), function.lanes
        if register := self._register(buffer, offset):
            return Lanes(builder, builder.load(register), dtype)
        if stride == 0:
            address = self.address(buffer, offset, 0, guarded)
            return Lanes.load(builder, address, dtype, self._copies(buffer))
        if stride in (1, -1):
            least = offset - (lanes - 1) * (stride < 0)
            address = self.address(buffer, least)
            if guarded:
                first = Lanes.splat(builder, function.index(least), "int64", lanes)
                inside = function.is_below(first + function.ramp(lanes), bounds(buffer.size)[1])
                found = Lanes.load_where(inside, address, dtype)
            else:
                found = Lanes.load(builder, address, dtype, lanes)
            return found if stride > 0 else found.shuffle(range(lanes)[::-1])
        addresses = [self.address(buffer, offset, lane, guarded) for lane in range(lanes)]
        return columns_of([Lanes.load(builder, each, dtype, 1) for each in addresses])[0]

    def load(self, number: int, load: Load) -> Lanes:
        function, (buffer, offset, guarded) = self.function, load
        if number not in self._strips:
            found = self._read(buffer, offset, guarded)
            return found.fold(partial(combined, buffer.fold[0])) if buffer.fold else found
        strip = self._strips[number][0]
        first = function.values.table[strip[0]].detail.offset

        def columns() -> list[Lanes]:
            addresses = [self.address(buffer, first, lane) for lane in range(function.lanes)]
            return columns_of(
                [Lanes.load(self.builder, x, buffer.dtype, len(strip)) for x in addresses]
            )

        return function.remember(("strip", *strip), columns)[strip.index(number)]

    def _term(self, statement: Any, width: int) -> Lanes:
        """The value to write. Lanes that repeat a turn add nothing to a sum from outside."""
        function, buffer = self.function, statement.buffer
        found = function.value(statement.value, width)
        if statement in self.unrepeatable and function.counted is not None:
            # Selecting the sum instead becomes a masked store, which is slow on some processors.
            return function.counted.select(found, identity_of(statement.combine, buffer.dtype))
        return found

    def write(self, statement: Store | Accumulate) -> None:
        function, buffer, offset = self.function, statement.buffer, statement.offset
        stride = stride_along(offset, function.loops)
        if stride not in (0, 1, -1):
            function.known[statement] = self._term(statement, function.lanes)
            for strip in self._strips.get(statement, [[statement]]):
                if all(member in function.known for member in strip):
                    self._write_rows(strip)
            return
        found = self._term(statement, max(function.lanes, self._copies(buffer)))
        if isinstance(statement, Accumulate):
            if not stride and self._copies(buffer) == 1:
                found = found.fold(partial(combined, statement.combine))
            found = combined(statement.combine, self._read(buffer, offset), found)
        if register := self._register(buffer, offset):
            self.builder.store(found.value, register)
        elif stride == -1:
            backwards = found.shuffle(range(found.width)[::-1])
            backwards.store(self.address(buffer, offset - (found.width - 1)))
        else:
            found.store(self.address(buffer, offset))

    def _write_rows(self, strip: Sequence[Store | Accumulate]) -> None:
        """Lane by lane, in order, since two lanes may add to one entry."""
        first = strip[0]
        for lane, row in enumerate(rows_of([self.function.known[member] for member in strip])):
            address = self.address(first.buffer, first.offset, lane)
            if isinstance(first, Accumulate):
                old = Lanes.load(self.builder, address, row.dtype, row.width)
                row = combined(first.combine, old, row)
            row.store(address)
        if isinstance(first, Store):
            self._prefetch(first, len(strip))

    def _prefetch(self, first: Store, length: int) -> None:
        """Prefetch as much of the next tile's rows as this strip writes of the present ones.

        A long row's strips are written as they become ready, which no processor can foresee.
        """
        function, (terms, constant) = self.function, parts_of(first.offset)
        stride = stride_along(first.offset, function.loops)
        line = CACHE_LINE // first.buffer.dtype.itemsize
        if stride and stride > line and terms[-1][0].loops & function.loops:
            row = self.address(first.buffer, index_of(terms, 0))
            for offset in range(constant * function.lanes, (constant + length) * function.lanes):
                if offset % line == 0:
                    prefetch(self.builder, row, stride * function.lanes + offset)


def _runs(numbers: list[int]) -> Iterator[list[int]]:
    for _, run in itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        yield [number for _, number in run]

"""A program's values as vector instructions, with one sample in each lane.

There is a method for each kind of value, under the kind's name.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections import ChainMap
from collections.abc import Callable, MutableMapping, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from autodiff.compiler.loops import Loop, Move
from autodiff.compiler.nests import Nest
from autodiff.compiler.program import Program
from autodiff.compiler.scratch import Buffer, Layout, advance, table_reader
from autodiff.compiler.values import Value
from kernels_numba.absence import ABSENT, is_absent
from kernels_numba.lanes import INT64, Lanes, count, least

Known = MutableMapping[int, Any]

# The only fast-math flag. It lets a product fuse with a sum only if both carry it.
_MAY_FUSE = ["contract"]


class Emitter:
    """Emits arithmetic and loops. A subclass adds the kinds that move data through ports."""

    def __init__(
        self, builder: ir.IRBuilder, program: Program, layout: Layout, scratch: ir.Value
    ) -> None:
        self.builder, self.program, self.layout, self.scratch = builder, program, layout, scratch
        self.width = program.width

    def emit(self, order: Sequence[int], known: Known) -> None:
        for number in order:
            value = self.program.values.table[number]
            if value.kind == "parameter":
                continue
            operands = [known[operand] for operand in value.operands]
            if isinstance(value.kind, str):
                self.number, self.known = number, known
                known[number] = getattr(self, value.kind)(value, *operands)
            else:
                known[number] = value.kind.lanes(*operands, **dict(value.detail or ()))

    def buffer_at(self, start: int, dtype: np.dtype) -> Buffer:
        pointer = advance(self.builder, self.scratch, start)
        return Buffer(self.builder, pointer, dtype, self.width, shared=False)

    def own_buffer(self, value: Value) -> Buffer:
        return self.buffer_at(self.layout.starts[self.number], value.dtype)

    def reader(self, cells: np.ndarray, source: Buffer) -> Callable[[ir.Value], Lanes]:
        base = source if source.shared else self.buffer_at(0, source.dtype)
        return table_reader(base, self.layout, cells)

    def constant(self, value: Value) -> Lanes:
        entry = np.frombuffer(value.detail, value.dtype)[0]
        return Lanes.constant(self.builder, entry, value.dtype, self.width)

    def sum(self, value: Value, x: Lanes, y: Lanes) -> Lanes:
        return x.holding(self.builder.fadd(x.value, y.value, flags=_MAY_FUSE))

    def product(self, value: Value, x: Lanes, y: Lanes) -> Lanes:
        return x.holding(self.builder.fmul(x.value, y.value, flags=_MAY_FUSE))

    def fill(self, value: Value, x: Lanes) -> Lanes:
        return self.sum(value, x, x.like(0))

    def guard(self, value: Value, mask: Lanes, x: Lanes) -> Lanes:
        return mask.select(x, ABSENT)

    def is_present(self, value: Value, x: Lanes) -> Lanes:
        return ~is_absent(x)

    def load(self, value: Value, buffer: Buffer) -> Lanes:
        return (buffer + value.detail).load()

    def put(self, value: Value, entry: Lanes) -> None:
        buffer, offset = value.detail
        (self.buffer_at(self.layout.starts[buffer], value.dtype) + offset).store(entry)

    def copy(self, value: Value, *sources: Buffer) -> Buffer:
        buffer, read = self.own_buffer(value), self.reader(value.detail, sources[0])
        with count(self.builder, value.detail.size) as position:
            (buffer + position).store(read(position))
        return buffer

    def placed(self, value: Value, *writers: None) -> Buffer:
        """A buffer that other statements have filled."""
        return self.own_buffer(value)

    def entry(self, value: Value, source: Buffer, index: ir.Value) -> Lanes:
        _, start, strides = value.detail
        return (source + start + _offset(self.builder, [index], strides)).load()

    def window(self, value: Value, source: Buffer, index: ir.Value) -> Buffer:
        buffer, (_, start, strides) = self.own_buffer(value), value.detail
        with count(self.builder, self.program.memory.sizes[self.number]) as position:
            offset = _offset(self.builder, [index, position], strides)
            (buffer + position).store((source + start + offset).load())
        return buffer

    def steps(self, length: int) -> contextlib.AbstractContextManager[ir.Value]:
        return count(self.builder, length)

    def loop(self, value: Value, *needed: Any) -> None:
        loop: Loop = value.detail
        builder, length = self.builder, loop.steps.length
        inner: Any = ChainMap({}, self.known)
        variables = {number: Variable(inner[first]) for number, first, _ in loop.registers}
        self._move(loop.before, inner, None)
        with self.steps(length) as step:
            index = builder.sub(INT64(length - 1), step) if loop.steps.reverse else step
            inner[loop.index] = index
            inner.update({number: variable.get() for number, variable in variables.items()})
            self.emit(loop.body, inner)
            self._move(loop.during, inner, index)
            for number, _, following in loop.registers:
                variables[number].set(inner[following])
        inner.update({number: variable.get() for number, variable in variables.items()})
        self._move(loop.after, inner, None)

    def _move(self, moves: Sequence[Move], known: Known, index: ir.Value | None) -> None:
        for cells, numbers, buffer, stacked in moves:
            target = self.buffer_at(
                self.layout.starts[buffer], self.program.values.table[buffer].dtype
            )
            if stacked:
                target += self.builder.mul(index, INT64(cells.size))
            for offset, number in enumerate(numbers or ()):
                (target + offset).store(known[number])
            if numbers is None:
                source = self.program.memory.buffers(cells)[0]
                read = self.reader(cells, target if source in self.layout.starts else known[source])
                with count(self.builder, cells.size) as position:
                    (target + position).store(read(position))

    def nest(self, value: Value, *needed: Any) -> Buffer:
        nest: Nest = value.detail
        builder, known, result = self.builder, self.known, self.own_buffer(value)
        lengths = nest.shape[: nest.kept]
        strides = [math.prod(lengths[axis + 1 :]) for axis in range(nest.kept)]
        corners = nest.corners()
        with contextlib.ExitStack() as loops:
            indices = [self._loop(loops, *pair) for pair in zip(lengths, nest.block, strict=True)]
            if nest.start is None:
                entries = self._block(nest, known, indices, corners, None)
            else:
                entries = self._reduce_block(nest, known, indices, corners)
            target = result + _offset(builder, indices, strides)
            for corner, entry in zip(corners, entries, strict=True):
                (target + np.dot(corner, strides)).store(entry)
        return result

    def _loop(self, loops: contextlib.ExitStack, length: int, step: int) -> ir.Value:
        if length == step:
            return INT64(0)
        index = loops.enter_context(count(self.builder, length, 0, step))
        # A last block that would stick out steps back, and computes some entries again.
        return least(self.builder, index, INT64(length - step)) if length % step else index

    def _reduce_block(
        self, nest: Nest, known: Known, indices: list[ir.Value], corners: list[Any]
    ) -> list[Lanes]:
        assert nest.start is not None
        start = self.constant(self.program.values.table[nest.start])
        totals = [Variable(start) for _ in corners]
        with contextlib.ExitStack() as loops:
            inner = [self._loop(loops, length, 1) for length in nest.shape[nest.kept :]]
            before = [total.get() for total in totals]
            after = self._block(nest, known, indices + inner, corners, before)
            for total, entry in zip(totals, after, strict=True):
                total.set(entry)
        return [total.get() for total in totals]

    def _block(
        self,
        nest: Nest,
        known: Known,
        indices: list[ir.Value],
        corners: list[Any],
        totals: list[Lanes] | None,
    ) -> list[Lanes]:
        bases = {
            number: known[source.buffer] + _offset(self.builder, indices, source.strides)
            for number, source in nest.sources.items()
        }
        load = functools.cache(lambda number, offset: (bases[number] + offset).load())
        entries = []
        for position, corner in enumerate(corners):
            inner: Any = ChainMap({}, known)
            for number, source in nest.sources.items():
                inner[number] = load(
                    number, source.start + np.dot(corner, source.strides[: nest.kept])
                )
            if totals:
                inner[nest.accumulator] = totals[position]
            self.emit(nest.body, inner)
            entries.append(inner[nest.result])
        return entries


class Variable:
    """A register that a loop updates."""

    def __init__(self, start: Lanes) -> None:
        self._start, builder = start, start.builder
        here = builder.block
        builder.position_at_start(builder.function.entry_basic_block)
        self._slot = builder.alloca(start.value.type)
        builder.position_at_end(here)
        self.set(start)

    def get(self) -> Lanes:
        return self._start.holding(self._start.builder.load(self._slot))

    def set(self, lanes: Lanes) -> None:
        lanes.builder.store(lanes.value, self._slot)


def _offset(builder: ir.IRBuilder, indices: Sequence[ir.Value], strides: Sequence[int]) -> ir.Value:
    total = INT64(0)
    for index, stride in zip(indices, strides, strict=True):
        if stride:
            total = builder.add(
                total, builder.mul(index, INT64(stride), flags=["nsw"]), flags=["nsw"]
            )
    return total

"""The outside of a kernel: a loop over tiles of samples, and their way in and out of the lanes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import ir

from autodiff.compiler.emitter import Emitter
from autodiff.compiler.program import Port, Program
from autodiff.compiler.scratch import ALIGNMENT, Buffer, Layout, advance
from autodiff.compiler.values import ROW, Value
from kernels_numba import jit, parallel
from kernels_numba.absence import ABSENT
from kernels_numba.lanes import (
    BYTE,
    CACHE_LINE,
    INT64,
    Lanes,
    call,
    count,
    lane_sum,
    least,
    prefetch,
)
from kernels_numba.transposes import load_columns, store_columns, strips

OUT_OF_MEMORY, _STOPPED = 1 << 30, 1 << 29
_LARGEST_ON_STACK = 1 << 17


def total_dtype(port: Port) -> np.dtype:
    """Sums over the batch accumulate in this."""
    return np.dtype(np.float64 if port.dtype.kind == "f" else np.int64)


class _Tile(Emitter):
    """Emits one tile: `width` rows from `row` on, out of `rows`."""

    job: parallel.Job
    arrays: list[ir.Value]
    totals: dict[int, Buffer]
    rows: ir.Value
    row: ir.Value
    counted: Lanes
    """The lanes that hold a real row which no other tile holds."""
    stop: ir.Value | None
    """The flag of `pool.run_stoppable`."""

    @contextmanager
    def steps(self, length: int) -> Iterator[ir.Value]:
        if self.stop is None:
            with count(self.builder, length) as step:
                yield step
            return
        builder, after = self.builder, self.builder.append_basic_block("after")
        with count(builder, length) as step:
            flag = builder.load_atomic(self.stop, "monotonic", 8)
            with builder.if_then(builder.icmp_signed("!=", flag, INT64(0)), likely=False):
                self.job.report(_STOPPED)
                builder.branch(after)
            yield step
        builder.branch(after)
        builder.position_at_end(after)

    def _address(self, position: int, outer: Any, column: Any) -> ir.Value:
        builder, port = self.builder, self.program.ports[position]
        outer = outer if isinstance(outer, ir.Value) else INT64(outer)
        row = builder.add(builder.mul(outer, self.rows), self.row)
        return advance(builder, advance(builder, self.arrays[position], row, port.inner), column)

    def _each_strip(
        self, port: Port, step: Callable[[ir.Value, ir.Value, ir.Value, int], None]
    ) -> None:
        """Emit `step(outer, column, position in the sample, length)` for all of a port's strips."""
        builder, width = self.builder, self.width
        whole = port.inner // width
        with count(builder, port.outer) as outer:
            first = builder.mul(outer, INT64(port.inner))
            if whole:
                with count(builder, whole * width, 0, width) as column:
                    step(outer, column, builder.add(first, column), width)
            for strip in strips(port.inner, width)[whole:]:
                step(outer, INT64(strip.start), builder.add(first, INT64(strip.start)), len(strip))

    def _load_strip(self, position: int, outer: Any, column: Any, length: int) -> list[Lanes]:
        port, first = self.program.ports[position], self._address(position, outer, column)
        return load_columns(self.builder, first, port.dtype, port.inner, length, self.width)

    def shared(self, value: Value) -> Buffer:
        return Buffer(self.builder, self.arrays[value.detail], value.dtype, self.width, shared=True)

    def strip(self, value: Value) -> list[Lanes]:
        position, outer, strip = value.detail
        return self._load_strip(position, outer, strip.start, len(strip))

    def column(self, value: Value, strip: list[Lanes]) -> Lanes:
        return strip[value.detail]

    def read_all(self, value: Value) -> Buffer:
        buffer = self.own_buffer(value)

        def step(outer: ir.Value, column: ir.Value, start: ir.Value, length: int) -> None:
            for offset, lanes in enumerate(self._load_strip(value.detail, outer, column, length)):
                (buffer + start + offset).store(lanes)

        self._each_strip(self.program.ports[value.detail], step)
        return buffer

    def write(self, value: Value, *columns: Lanes) -> None:
        position, outer, strip = value.detail
        inner = self.program.ports[position].inner
        store_columns(columns, self._address(position, outer, strip.start), inner)
        self._prefetch_share(position, outer, strip)

    def _prefetch_share(self, position: int, outer: int, strip: range) -> None:
        """As much of the next tile's output as this strip writes of the present one.

        A long row's strips are written as they become ready, which no processor can foresee.
        """
        port = self.program.ports[position]
        if self.width == 1 or port.inner * port.dtype.itemsize <= CACHE_LINE:
            return
        first, line = self._address(position, outer, 0), CACHE_LINE // port.dtype.itemsize
        for offset in range(strip.start * self.width, strip.stop * self.width):
            if offset % line == 0:
                prefetch(self.builder, first, port.inner * self.width + offset)

    def write_all(self, value: Value, *sources: Buffer) -> None:
        position, cells = value.detail
        port, read = self.program.ports[position], self.reader(cells, sources[0])

        def step(outer: ir.Value, column: ir.Value, start: ir.Value, length: int) -> None:
            columns = [read(self.builder.add(start, INT64(offset))) for offset in range(length)]
            store_columns(columns, self._address(position, outer, column), port.inner)

        self._each_strip(port, step)

    def accumulate(self, value: Value, *sources: Buffer) -> None:
        position, cells = value.detail
        totals, read = self.totals[position], self.reader(cells, sources[0])
        with count(self.builder, cells.size) as index:
            total = (totals + index).load()
            term = read(index).astype(total.dtype)
            # Selecting the sum instead becomes a masked store, which is slow on some processors.
            (totals + index).store(total + self.counted.select(term, ABSENT))

    def require(self, value: Value, condition: Lanes) -> None:
        with self.builder.if_then((~condition).any(), likely=False):
            self.job.report(value.detail)


@contextmanager
def _scratch(job: parallel.Job, size: int) -> Iterator[ir.Value]:
    builder = job.builder
    if size <= _LARGEST_ON_STACK:
        memory = builder.alloca(ir.ArrayType(BYTE, max(size, 1)))
        memory.align = ALIGNMENT
        yield builder.bitcast(memory, BYTE.as_pointer())
        return
    memory = call(builder, "malloc", BYTE.as_pointer(), INT64(size + ALIGNMENT))
    address = builder.ptrtoint(memory, INT64)
    with builder.if_else(builder.icmp_unsigned("==", address, INT64(0))) as (failed, succeeded):
        with failed:
            job.report(OUT_OF_MEMORY)
        with succeeded:
            yield advance(builder, memory, builder.and_(builder.neg(address), INT64(ALIGNMENT - 1)))
            call(builder, "free", ir.VoidType(), memory)


def emit_program(program: Program, job: parallel.Job, stoppable: bool = False) -> None:
    builder, width, values = job.builder, program.width, program.values
    body, outside = values.schedule(program.statements, ROW)
    prologue = values.schedule(outside)[0]
    layout = Layout(program)
    summed = {
        position: port
        for position, port in enumerate(program.ports)
        if position >= program.first_output and port.before is None
    }
    starts = {at: layout.reserve(port.inner, total_dtype(port)) for at, port in summed.items()}
    layout.place(prologue, kept=outside)
    layout.place(body)
    with _scratch(job, layout.size) as scratch:
        tile = _Tile(builder, program, layout, scratch)
        tile.job, (tile.rows, real_rows, block_rows, *tile.arrays) = job, job.arguments
        tile.stop = tile.arrays.pop() if stoppable else None
        tile.totals = {at: tile.buffer_at(starts[at], total_dtype(summed[at])) for at in summed}
        known: dict[int, Any] = {}
        tile.emit(prologue, known)
        with job.blocks() as block:
            for position, totals in tile.totals.items():
                with count(builder, summed[position].inner) as index:
                    (totals + index).store(Lanes.constant(builder, ABSENT, totals.dtype, width))
            start = builder.mul(block, block_rows)
            stop = least(builder, builder.add(start, block_rows), tile.rows)
            with count(builder, stop, start, width) as first:
                # The last tile steps back to stay in bounds, and writes some equal rows again.
                tile.row = least(builder, first, builder.sub(tile.rows, INT64(width)))
                tile.counted = _lanes_between(builder, tile.row, first, real_rows, width)
                tile.emit(body, known)
            for position, totals in tile.totals.items():
                sums = advance(builder, tile.arrays[position], block, summed[position].inner)
                with count(builder, summed[position].inner) as index:
                    lane_sum((totals + index).load()).store(advance(builder, sums, index))


def _lanes_between(
    builder: ir.IRBuilder, row: ir.Value, start: ir.Value, stop: ir.Value, width: int
) -> Lanes:
    row, start, stop = (Lanes.splat(builder, each, np.int64, width) for each in (row, start, stop))
    rows = row + row.holding(row.value.type([INT64(lane) for lane in range(width)]))
    return (rows >= start) & (rows < stop)


def kernel_body(program: Program) -> tuple[list[jit.Parameter], jit.Emit]:
    """Of a kernel for `pool.run`, of `(rows, real rows, rows in a block, *arrays)`.

    There must be at least one tile of rows. A summed output has a row of sums for each block.
    A slow program's kernel is for `pool.run_stoppable`.
    """
    arrays = [
        jit.Array(port.dtype)
        if position < program.first_output
        else jit.Array(total_dtype(port) if port.before is None else port.dtype, written=True)
        for position, port in enumerate(program.ports)
    ]
    slow = program.cost.is_slow
    arrays += [jit.Array(np.int64)] if slow else []
    return parallel.in_parallel(
        [int, int, int, *arrays], lambda job: emit_program(program, job, slow)
    )

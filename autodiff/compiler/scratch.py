"""The block of memory in which each thread keeps a kernel's buffers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from autodiff.compiler.cells import split, strides_of
from autodiff.compiler.program import Program
from kernels_numba.lanes import INT32, INT64, Lanes, memory_type

ALIGNMENT = 128
"""A multiple of the size of every vector."""


class Layout:
    """Where each buffer starts, in bytes. One that is no longer needed gives up its place."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self.starts: dict[int, int] = {}
        self.size = 0
        self._free: dict[int, list[int]] = {}

    def reserve(self, length: int, dtype: np.dtype) -> int:
        free = self._free.get(self._bytes(length, dtype))
        if free:
            return free.pop()
        start, self.size = self.size, self.size + self._bytes(length, dtype)
        return start

    def _bytes(self, length: int, dtype: np.dtype) -> int:
        return -(-length * self._program.width * dtype.itemsize // ALIGNMENT) * ALIGNMENT

    def place(self, order: Sequence[int], kept: Sequence[int] = ()) -> None:
        """Place the buffers that `order` makes. Those in `kept` are needed after it."""
        table, sizes = self._program.values.table, self._program.memory.sizes
        last = {operand: number for number in order for operand in table[number].operands}
        own = {number for number in order if number in sizes}.difference(kept)
        for number in order:
            loop = table[number].detail if table[number].kind == "loop" else None
            # A loop writes its carries and results from its first step on.
            moves = [*loop.before, *loop.during, *loop.after] if loop else []
            filled = table[number].detail[:1] if table[number].kind == "put" else ()
            for buffer in (number, *filled, *(move.target for move in moves)):
                if buffer in sizes and buffer not in self.starts:
                    self.starts[buffer] = self.reserve(sizes[buffer], table[buffer].dtype)
            if loop:
                self.place(loop.body, loop.kept)
            for operand in set(table[number].operands):
                if operand in own and last[operand] == number:
                    size = self._bytes(sizes[operand], table[operand].dtype)
                    self._free.setdefault(size, []).append(self.starts[operand])


def advance(builder: ir.IRBuilder, pointer: ir.Value, offset: Any, step: int = 1) -> ir.Value:
    """`pointer + offset * step`, for an offset that is a number or a register."""
    if isinstance(offset, ir.Value):
        return builder.gep(
            pointer, [builder.mul(offset, INT64(step), flags=["nsw"])], inbounds=True
        )
    return builder.gep(pointer, [INT64(int(offset) * step)], inbounds=True)


class Buffer:
    """Memory that is read in vectors. If it is `shared`, one entry fills all the lanes."""

    def __init__(
        self, builder: ir.IRBuilder, pointer: ir.Value, dtype: np.dtype, width: int, shared: bool
    ) -> None:
        self.builder, self.dtype, self.width, self.shared = builder, dtype, width, shared
        self.pointer = builder.bitcast(pointer, memory_type(dtype).as_pointer())

    def __add__(self, offset: Any) -> Buffer:
        pointer = advance(self.builder, self.pointer, offset, 1 if self.shared else self.width)
        return Buffer(self.builder, pointer, self.dtype, self.width, self.shared)

    def load(self) -> Lanes:
        if self.shared:
            return Lanes.load(self.builder, self.pointer, self.dtype, 1).shuffle([0] * self.width)
        return Lanes.load(self.builder, self.pointer, self.dtype, self.width)

    def store(self, lanes: Lanes) -> None:
        lanes.store(self.pointer)


def table_reader(base: Buffer, layout: Layout, cells: np.ndarray) -> Callable[[ir.Value], Lanes]:
    """A function from a position in `cells` to that cell's value.

    `base` is their shared buffer, or else the start of the scratch memory.
    """
    builder = base.builder
    buffers, offsets = split(cells)
    if not base.shared:
        distinct, places = np.unique(buffers, return_inverse=True)
        starts = np.array([layout.starts[buffer] for buffer in distinct.tolist()])
        offsets = offsets + starts[places] // (base.width * base.dtype.itemsize)
    strides = strides_of(offsets)
    if strides is not None:
        return lambda at: (base + offsets[0] + builder.mul(at, INT64(strides[0]))).load()
    content = bytearray(offsets.astype(np.int32).tobytes())
    kind = ir.ArrayType(ir.IntType(8), len(content))
    table = ir.GlobalVariable(builder.module, kind, builder.module.get_unique_name("table"))
    table.initializer, table.global_constant, table.linkage = kind(content), True, "private"
    table.align = 4
    entries = builder.bitcast(table, INT32.as_pointer())
    return lambda at: (
        base + builder.sext(builder.load(advance(builder, entries, at)), INT64)
    ).load()

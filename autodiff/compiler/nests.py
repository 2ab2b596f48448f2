"""Loop nests: an elementwise expression over large arrays, and perhaps a reduction of it."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from autodiff.compiler.algebra import Params
from autodiff.compiler.cells import Cells, Memory, Strided
from autodiff.compiler.costs import weight
from autodiff.compiler.simplify import compact
from autodiff.compiler.values import NEST
from autodiff.core.node import Shape
from autodiff.core.primitive import Primitive
from kernels_numba import target

_LONGEST_BLOCKED_BODY = 96


@dataclass(eq=False)
class Expression:
    """An elementwise operation whose loop is put off, so that its user can share the loop."""

    primitive: Primitive
    operands: Sequence[Cells | Expression]
    params: Params
    shape: Shape
    dtype: np.dtype
    depth: int


@dataclass(eq=False)
class Nest:
    """Loops over `shape`. The first `kept` axes index the result, and the others are reduced."""

    shape: Shape
    kept: int
    sources: dict[int, Strided]
    """The parameters of the body, and where each is read."""
    body: list[int]
    result: int
    accumulator: int | None
    start: int | None
    block: Shape = ()
    """How many entries along each kept axis are held in registers at once."""

    def corners(self) -> list[Shape]:
        """The entries of a block, with its longest axis outermost.

        What is loaded along that axis is then used at once, and needs only one register.
        """
        if not self.block:
            return [()]
        longest = np.argmax(self.block)
        return sorted(np.ndindex(self.block), key=lambda corner: corner[longest])


def _presence(part: Expression, flags: Sequence[Any]) -> Any:
    name = part.primitive.name
    if name in ("scale", "narrow") or (name == "cast" and part.dtype == np.float64):
        return flags[0]
    if name in ("scale_both", "where"):
        return flags[-2] & flags[-1]
    return flags[0] | flags[1] if name == "add" else np.bool_(name == "fill_absent")


def run_in_loops(
    memory: Memory,
    array: Cells | Expression,
    reduced: Sequence[int] = (),
    combine: Primitive | None = None,
    start: Any = None,
) -> Cells:
    values, dtype, rank = memory.values, array.dtype, len(array.shape)
    kept = [axis for axis in range(rank) if axis not in reduced]
    order = [*kept, *reduced]
    shape = [array.shape[axis] for axis in order]
    parameters: dict[Strided, int] = {}

    def build(part: Cells | Expression) -> tuple[int, Any]:
        """The value of one entry, and which entries are present."""
        if isinstance(part, Expression):
            operands, flags = zip(*map(build, part.operands), strict=True)
            number = values.apply(part.primitive, operands, part.dtype, part.params)
            return number, _presence(part, flags)
        padded = part.numbers.reshape((1,) * (rank - len(part.shape)) + part.shape)
        numbers = compact(padded)
        present = memory.present(numbers).transpose(order)
        if numbers.size == 1:
            return memory.value(numbers.item()), present
        source = memory.strided(Cells(numbers, part.dtype))
        source = source._replace(strides=tuple(source.strides[axis] for axis in order))
        if source not in parameters:
            parameters[source] = values.fresh("parameter", (), None, part.dtype, NEST)
            if present.all():
                values.present.add(parameters[source])
        return parameters[source], present

    result, present = build(array)
    result_shape = tuple(shape[: len(kept)])
    if result in values.absent or not (reduced or values.loops[result] & NEST):
        return Cells(np.broadcast_to(result, result_shape), dtype)
    present = np.broadcast_to(present | (result in values.present), shape)
    accumulator = first = None
    if combine is not None:
        adds = combine.name == "add"
        present = present.any(tuple(range(len(kept), rank))) & adds
        accumulator = values.fresh("parameter", (), None, dtype, NEST)
        if adds and present.all():
            start = 0
            values.present.add(accumulator)
        first = values.constant(start, dtype)
        result = values.apply(combine, (accumulator, result), dtype)
    body, outside = values.schedule([result], NEST)
    sources = {number: source for source, number in parameters.items() if number in body}
    for axis in range(len(kept)):
        if not any(source.strides[axis] for source in sources.values()):
            shape[axis] = 1
    nest = Nest(tuple(shape), len(kept), sources, body, result, accumulator, first)
    nest.block = _choose_block(nest, sum(weight(values.table[number]) for number in body))
    needed = dict.fromkeys([*(source.buffer for source in sources.values()), *outside])
    buffer = values.fresh("nest", tuple(needed), nest, dtype)
    stored = nest.shape[: nest.kept]
    corner: Any = (*map(slice, stored), ...)
    flags = np.broadcast_to(present, result_shape)[corner]
    return Cells(np.broadcast_to(memory.declare(buffer, stored, flags), result_shape), dtype)


def _choose_block(nest: Nest, body: int) -> Shape:
    """The block that takes the fewest cycles, if two loads and two operations fit in each."""
    lengths = nest.shape[: nest.kept]
    if nest.accumulator is None:
        return (1,) * nest.kept
    most = min(24 if target.vector_bytes() == 64 else 12, _LONGEST_BLOCKED_BODY // max(body, 1))

    def cycles(block: Shape) -> tuple[float, int]:
        loads = sum(
            math.prod(size for size, stride in zip(block, source.strides, strict=False) if stride)
            for source in nest.sources.values()
        )
        trips = math.prod(-(-length // size) for length, size in zip(lengths, block, strict=True))
        # An addition takes four cycles to finish, however few there are.
        work = max(4, math.prod(block) * max(1, body - 1) / 2) + loads / 4
        return trips * work, math.prod(block)

    def extend(blocks: list[Shape], length: int) -> list[Shape]:
        pairs = itertools.product(blocks, range(1, min(length, 8) + 1))
        return [(*b, size) for b, size in pairs if size == 1 or math.prod(b) * size <= most]

    empty: list[Shape] = [()]
    return min(functools.reduce(extend, lengths, empty), key=cycles)

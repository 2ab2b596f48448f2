"""Sums that a loop adds to are kept in registers, or with a lane for each of the loop's."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from autodiff.compiler.ir.algebra import Algebra
from autodiff.compiler.ir.costs import access_of, is_over_samples
from autodiff.compiler.ir.indices import Index, Terms, parts_of, split
from autodiff.compiler.ir.statements import (
    Accumulate,
    Block,
    Buffer,
    For,
    Statement,
    Store,
    declared_in,
    walk,
)
from autodiff.core.forms import Position, flat_index
from autodiff.core.node import Shape
from autodiff.core.primitive import Primitive
from autodiff.primitives.arithmetic import mul
from autodiff.primitives.elementwise import add
from autodiff.primitives.extrema import maximum, minimum
from autodiff.primitives.logic import both, either
from kernels_numba.absence import ABSENT

_LARGEST_IN_LANES = 1 << 14


def identity_of(combine: Primitive, dtype: np.dtype) -> Any:
    """The value that `combine` leaves any other unchanged with, from which a total starts."""
    if combine is not maximum and combine is not minimum:
        return {add: ABSENT, mul: 1, both: True, either: False}[combine]
    ends = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return ends[combine is minimum]


def outer_sums(loop: For, values: Algebra) -> list[Accumulate]:
    """The accumulations whose buffers the loop neither starts nor reads."""
    if is_over_samples(loop):  # a sample adds only to its own rows, under whichever version
        return []
    own, local, sums = set(), set(declared_in(loop)), []
    for statement in walk(loop):
        if isinstance(statement, Accumulate):
            sums.append(statement)
        elif access := access_of(statement, values):
            own.add(access.buffer)
    return [each for each in sums if each.buffer not in own and each.buffer.memory not in local]


def totals_of(loop: For, values: Algebra, lanes: int) -> dict[tuple[Any, ...], list[Accumulate]]:
    """The sums to which every turn adds at the same offsets, by (inner terms, buffer, start)."""
    inner = sum(each.loops for each in walk(loop) if isinstance(each, For))
    found: dict[tuple[Any, ...], list[Accumulate]] = {}
    for each in outer_sums(loop, values):
        start, rest = split(each.offset, inner)
        terms, constant = parts_of(rest)
        is_box = all(x.source is None and not x.loops & loop.loops for x, _ in terms)
        is_kept = lanes > 1 or not (terms or each.buffer.size == 1)
        if is_box and is_kept and math.prod(box_of(terms)) <= _LARGEST_IN_LANES:
            found.setdefault((terms, each.buffer, start + constant), []).append(each)
    return found


def box_of(terms: Terms) -> tuple[int, ...]:
    return tuple(symbol.high - symbol.low + 1 for symbol, _ in terms)


def nest_over(values: Algebra, box: Shape, lanes: int = 1) -> tuple[Any, list[Statement], Position]:
    """Empty loops over a shape: the statements that hold them, their body, and its position."""
    outside = inside = list[Statement]()
    position = []
    for length in box:
        case = Block(symbol := values.counter(0, length - 1))
        inside.append(For(0, length, [case], lanes=lanes))
        inside = case.statements
        position.append(symbol.index)
    return outside, inside, tuple(position)


def keep_totals(block: Block, loop: For, values: Algebra, loops: int) -> None:
    """Have `loop` add to local totals, and write them back after it. `loops` are around it."""
    place = block.statements.index(loop)
    starts: dict[tuple[Buffer, Index], Store] = {}
    for statement in block.statements[:place][::-1]:
        if isinstance(statement, Store):
            starts.setdefault((statement.buffer, statement.offset), statement)
        elif not isinstance(statement, int):
            break
    nests: dict[tuple[int, ...], tuple[Any, Any]] = {}
    totals = totals_of(loop, values, loop.lanes)
    moved = {each for sums in totals.values() for each in sums}
    mixed = {x.buffer for x in walk(loop) if isinstance(x, Accumulate) and x not in moved}
    mixed |= {buffer for terms, buffer, at in totals if terms or (buffer, at) not in starts}
    for (terms, buffer, offset), sums in totals.items():
        box, combine, dtype = box_of(terms), sums[0].combine, buffer.dtype
        fold = (combine, loop.lanes) if loop.lanes > 1 else None
        block.buffers.append(total := Buffer("total", dtype, math.prod(box), loops, fold=fold))
        for each in sums:
            each.buffer = total
            each.offset = flat_index(tuple(x.index - x.low for x, _ in terms), box)
        if box not in nests:
            nests[box] = nest_over(values, box), nest_over(values, box)
        (_, before, first), (_, after, last) = nests[box]
        first_value = values.constant(identity_of(combine, dtype), dtype)
        result = values.load(total, flat_index(last, box))
        start = None if buffer in mixed else starts[buffer, offset]
        if start is None:
            steps = (n * (at + x.low) for (x, n), at in zip(terms, last, strict=True))
            after.append(Accumulate(buffer, sum(steps, offset), result, combine))
        else:  # the total takes the place of the buffer until the loop ends
            block.statements.remove(start)
            if fold:
                result = values.apply(combine, (start.value, result), dtype)
            first_value = first_value if fold else start.value
            after.append(Store(buffer, offset, result))
        before.append(Store(total, flat_index(first, box), first_value))
    place = block.statements.index(loop)
    befores, afters = ([x for pair in nests.values() for x in pair[side][0]] for side in (0, 1))
    block.statements[place : place + 1] = [*befores, loop, *afters]

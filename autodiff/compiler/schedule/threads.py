"""Cutting a long loop into chunks for the threads.

Each chunk adds to sums of its own, which are joined in order afterwards. The chunks depend on the
shapes alone, so results have the same bits on any number of threads.
"""

from __future__ import annotations

from typing import Any

from autodiff.compiler.ir.algebra import Algebra
from autodiff.compiler.ir.costs import (
    NANOSECONDS_PER_INSTRUCTION,
    is_over_samples,
    loop_time,
    turns_of,
)
from autodiff.compiler.ir.indices import Index, bounds, parts_of
from autodiff.compiler.ir.statements import Accumulate, Block, Buffer, For, Statement, Store, walk
from autodiff.compiler.schedule.lanes import fitting_lanes
from autodiff.compiler.schedule.totals import identity_of, nest_over, outer_sums
from autodiff.core.arrays import BOOL, INT64
from autodiff.core.forms import flat_index
from autodiff.primitives.extrema import maximum
from autodiff.primitives.logic import equal, where_p

_CHUNK_NANOSECONDS, _SHORTEST_NANOSECONDS = 2500, 6000
_PRIVATE_NANOSECONDS = 16
"""The work that each entry of a chunk's own sums must be spread over."""
_MOST_CHUNKS, _MOST_WITH_SUMS, _MOST_WITH_LARGE_SUMS = 1024, 64, 8
_LARGE_SUMS = 1 << 14


def _shared_sums(loop: For, values: Algebra) -> dict[Buffer, list[Accumulate]]:
    """The sums that two turns may both add to, as no axis of theirs follows the counter."""
    sums, shared = dict[Buffer, list[Accumulate]](), {}
    for each in outer_sums(loop, values):
        sums.setdefault(each.buffer, []).append(each)

    def counter_axes(each: Accumulate) -> set[tuple[int, int, int]]:
        indices = enumerate(map(parts_of, each.position))
        return {
            (axis, terms[0][1], constant)
            for axis, (terms, constant) in indices
            if len(terms) == 1 and terms[0][0].source is None and terms[0][0].loops & loop.loops
        }

    for buffer, group in sums.items():
        if not set.intersection(*map(counter_axes, group)):
            shared[buffer] = group
    return shared


def _take_fill(block: Block, buffer: Buffer, values: Algebra) -> int | None:
    """If the block's only other writes fill the buffer with a constant, remove and give it."""
    inner = [case for each in walk(block) if isinstance(each, For) for case in each.cases]
    writes = [
        (owner, each)
        for owner in (block, *inner)
        for each in owner.statements
        if isinstance(each, Store | Accumulate) and each.buffer is buffer
    ]
    fills = {each.value if isinstance(each, Store) else None for _, each in writes}
    # A step of a `scan` fills only its own part of a buffer from outside.
    is_whole = not buffer.earlier and (block.symbol is None or buffer in block.buffers)
    if len(fills) != 1 or (fill := fills.pop()) not in values.constants or not is_whole:
        return None
    for owner, each in writes:
        owner.statements.remove(each)
    return fill


def _privatise(
    block: Block, chunk: Block, sums: dict[Buffer, list[Accumulate]], values: Algebra, loops: int
) -> list[Statement]:
    """Give each chunk its own sums. Gives the statements that join them."""
    assert chunk.symbol is not None
    count, joins, by_size = chunk.symbol.high + 1, list[Statement](), dict[Index, list[Buffer]]()
    for buffer in sums:
        by_size.setdefault(buffer.size, []).append(buffer)
    for size, buffers in by_size.items():
        assert isinstance(size, int)
        box, lanes = (size,) * (size > 1), fitting_lanes(buffers[0].dtype.itemsize, size)
        starting, start, at_start = nest_over(values, box, lanes)
        joining, join, at_join = nest_over(values, box, lanes)
        first, last = flat_index(at_start, box), flat_index(at_join, box)
        each_chunk = Block(other := values.counter(0, count - 1))
        for buffer in buffers:
            combine, dtype, own = sums[buffer][0].combine, buffer.dtype, chunk.symbol.index * size
            block.buffers.append(partial := Buffer("partial", dtype, count * size, loops))
            for each in sums[buffer]:
                each.buffer, each.offset = partial, own + each.offset
            nothing = values.constant(identity_of(combine, dtype), dtype)
            start.append(Store(partial, own + first, nothing))
            term = values.load(partial, other.index * size + last)
            if (fill := _take_fill(block, buffer, values)) is not None:
                join.append(Store(buffer, last, fill))
            each_chunk.statements.append(Accumulate(buffer, last, term, combine, (last,)))
        join.append(For(0, count, [each_chunk]))
        chunk.statements[:0] = starting
        joins += joining
    return joins


def _chunk_count(nanoseconds: float, sums: dict[Buffer, list[Accumulate]]) -> int:
    count = min(max(2, int(nanoseconds / _CHUNK_NANOSECONDS)), _MOST_CHUNKS)
    if entries := sum(bounds(buffer.size)[1] for buffer in sums):
        most = _MOST_WITH_LARGE_SUMS if entries > _LARGE_SUMS else _MOST_WITH_SUMS
        affordable = nanoseconds / entries / _PRIVATE_NANOSECONDS
        count = min(count, most, max(int(affordable), 2 * (affordable > 0.125)))
    # A power of two divides evenly among the threads that most machines have.
    return 1 << (max(count, 1).bit_length() - 1)


def _in_chunks(block: Block, loop: For, values: Algebra, loops: int, shortest: float) -> list[Any]:
    """A threaded loop over chunks of `loop`, then its joins. Just `loop` if it is too short."""
    turns, lanes, sums = turns_of(loop), loop.lanes, _shared_sums(loop, values)
    nanoseconds = loop_time(loop, values) * NANOSECONDS_PER_INSTRUCTION
    count: Index
    if is_over_samples(loop):
        size = lanes * max(1, int(2 * _CHUNK_NANOSECONDS * turns / lanes / nanoseconds))
        most, whole = turns // size, values.index(loop.stop // size)
        count = values.computed(values.apply(maximum, (whole, values.index(1)), INT64), 1, most)
    else:
        size = lanes * -(-turns // (lanes * _chunk_count(nanoseconds, sums)))
        # The last chunk takes what is left over, if that would not fill the lanes.
        count = most = (turns - lanes) // size + 1
        if nanoseconds < shortest or count == 1:
            return [loop]
    chunk = Block(symbol := values.counter(0, most - 1), [loop])
    joins = _privatise(block, chunk, sums, values, loops)
    is_last = values.apply(equal, (values.index(symbol.index + 1), values.index(count)), BOOL)
    stops = values.index(loop.stop), values.index(symbol.index * size + size)
    loop.start = symbol.index * size
    loop.stop = values.computed(values.apply(where_p, (is_last, *stops), INT64), lanes, turns)
    loop.turns = size
    return [For(0, count, [chunk], threads=True), *joins]


def share_among_threads(block: Block, values: Algebra, loops: int = 0) -> None:
    """Cut the outermost loops whose turns are independent into chunks, in place."""
    # Once a step's arrays are spread over the cores' caches, its short loops had better follow.
    nests = [each for each in block.statements if isinstance(each, For) and not each.serial]
    longest = max((loop_time(x, values) for x in nests), default=0) * NANOSECONDS_PER_INSTRUCTION
    shortest = _SHORTEST_NANOSECONDS / (4 if loops and longest >= _SHORTEST_NANOSECONDS else 1)
    for nest in [each for each in block.statements if isinstance(each, For)]:
        if nest.serial:
            share_among_threads(nest.cases[0], values, loops | nest.loops)
            continue
        loop, *joins = _in_chunks(block, nest, values, loops, shortest)
        statements = [loop]
        for join in joins:
            is_kept = not isinstance(join, For) or _shared_sums(join, values)
            statements += [join] if is_kept else _in_chunks(block, join, values, loops, shortest)
        place = block.statements.index(nest)
        block.statements[place : place + 1] = statements

"""A batch's inputs are prefetched, and results too large for the cache are written past it.

An ordinary store first reads the line that it overwrites. A streaming store does not, but it must
fill whole lines in order. So a tile's rows are put together on the stack, and copied from there.
One kernel serves both sizes: only the address that a tile writes to differs.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from llvmlite import ir

from autodiff.compiler.ir.costs import access_of, is_over_samples
from autodiff.compiler.ir.indices import parts_of, stride_along
from autodiff.compiler.ir.statements import Buffer, For, Procedure, walk
from autodiff.compiler.llvm.function import Function
from kernels_numba.lanes import CACHE_LINE, INT32, INT64, count, prefetch

STREAMED_BYTES = 1 << 25
"""Of all the results of a call."""

_LARGEST_TILES = 1 << 15
"""Bytes, for all results together or all inputs, so that they stay in the nearest cache."""

_AHEAD = 4
"""Tiles."""

_LINE = ir.VectorType(INT64, CACHE_LINE // 8)


def _row_lengths(program: Procedure, loop: For, arrays: list[Buffer]) -> dict[Buffer, int]:
    """The entries in a row, for those arrays of which this loop's tiles take whole lines."""
    if not is_over_samples(loop):
        return {}
    lengths = {x: terms[0][1] for x in arrays if (terms := parts_of(x.size)[0])}
    for statement in walk(loop):
        access = access_of(statement, program.values)
        if access and stride_along(access.offset, loop.loops) != lengths.get(access.buffer.memory):
            lengths.pop(access.buffer.memory, None)
    sizes = {x: length * loop.lanes * x.dtype.itemsize for x, length in lengths.items()}
    fits = sum(sizes.values()) <= _LARGEST_TILES
    return {x: lengths[x] for x, size in sizes.items() if fits and size % CACHE_LINE == 0}


def prefetch_inputs(function: Function, program: Procedure, loop: For, row: ir.Value) -> None:
    """Those of a later tile. The processor's own guesses fall behind a tile's burst of loads."""
    builder, inputs = function.builder, [x for x in program.arguments if x.is_input]
    for array, length in _row_lengths(program, loop, inputs).items():
        start = builder.gep(function.get(array), [builder.mul(row, INT64(length))])
        tile = length * loop.lanes
        for offset in range(_AHEAD * tile, (_AHEAD + 1) * tile, CACHE_LINE // array.dtype.itemsize):
            prefetch(builder, start, offset, writing=False)


@contextmanager
def streamed(function: Function, program: Procedure, loop: For, row: ir.Value) -> Iterator[None]:
    """Wraps the tile that starts at `row`: it writes to the stack, which is then copied out."""
    builder, lengths, copies = function.builder, _row_lengths(program, loop, program.outputs), []
    row_bytes = sum(length * x.dtype.itemsize for x, length in lengths.items())
    with function.scope():
        for result, length in lengths.items():
            assert program.rows is not None
            lines = length * loop.lanes * result.dtype.itemsize // CACHE_LINE
            stack = function.prologue.alloca(_LINE, lines)
            stack.align = CACHE_LINE
            start = builder.mul(row, INT64(length))
            far = builder.gep(function.get(result), [start])
            is_large = builder.icmp_signed(
                ">=", function.get(program.rows), INT64(STREAMED_BYTES // row_bytes)
            )
            misalignment = builder.and_(builder.ptrtoint(far, INT64), INT64(CACHE_LINE - 1))
            streams = builder.and_(is_large, builder.icmp_signed("==", misalignment, INT64(0)))
            near = builder.select(streams, builder.bitcast(stack, far.type), far)
            function.known[result] = builder.gep(near, [builder.neg(start)])
            copies.append((streams, stack, builder.bitcast(far, stack.type), lines))
        yield
    past_the_cache = builder.module.add_metadata([INT32(1)])
    # The atomic operation that ends a thread's job makes these stores visible to the others.
    for streams, stack, far, lines in copies:
        with builder.if_then(streams), count(builder, lines) as at:
            line = builder.load(builder.gep(stack, [at]), align=CACHE_LINE)
            store = builder.store(line, builder.gep(far, [at]), align=CACHE_LINE)
            store.set_metadata("nontemporal", past_the_cache)

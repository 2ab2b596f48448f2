"""Which loop of each nest takes the SIMD lanes: the one that leaves the fewest instructions."""

from __future__ import annotations

import math
from collections import Counter

from autodiff.compiler.ir.algebra import Algebra
from autodiff.compiler.ir.costs import (
    access_of,
    case_turns,
    loop_time,
    own_instructions,
    time_of,
    turns_of,
)
from autodiff.compiler.ir.indices import stride_along
from autodiff.compiler.ir.statements import Accumulate, Block, For, walk
from autodiff.compiler.schedule.staging import rows_to_stage
from autodiff.compiler.schedule.totals import box_of, totals_of
from kernels_numba import target

_JOINING = 8
"""Instructions to start a total in lanes, and to join them at the end."""
_GATHERING_BODY, _SHORT_BODY, _VERY_SHORT_BODY = 200, 24, 12


def fitting_lanes(itemsize: int, turns: int) -> int:
    return min(target.vector_bytes() // max(itemsize, 4), 1 << (turns.bit_length() - 1))


def _width(loop: For, values: Algebra) -> int:
    dtypes = (values.table[x].dtype for x in walk(loop) if isinstance(x, int))
    sizes = Counter(dtype.itemsize for dtype in dtypes if dtype.kind == "f")
    return fitting_lanes(4 if sizes[4] > sizes[8] else 8, turns_of(loop))


def _registers(loop: For, values: Algebra) -> int:
    """A short body takes several registers at once, to have something to do while it waits."""
    (case, *others), lanes = loop.cases, loop.lanes
    accesses = [x for each in case.statements if (x := access_of(each, values))]
    if others or any(isinstance(each, For) for each in case.statements):
        return 1
    strides = {stride_along(access.offset, loop.loops) for access in accesses}
    sums = sum(isinstance(access, Accumulate) for access in accesses)
    size = own_instructions(case, values)
    most = 4 if size <= _VERY_SHORT_BODY and 0 < sums <= 2 else 2 if size <= _SHORT_BODY else 1
    if strides - {0, 1}:  # an index must arrive before its row can be asked for
        most = 2 if None in strides and size <= _GATHERING_BODY else 1
    while most > 1 and (turns_of(loop) < 8 * most * lanes and turns_of(loop) % (most * lanes)):
        most //= 2
    return most


def _choose(loop: For, values: Algebra) -> float:
    """Give the lanes to this loop or to inner ones. Gives the cost that `loop_time` misses."""
    inner = [each for each in walk(loop) if isinstance(each, For)][1:]
    is_given, outside, extra = loop.lanes > 1, math.inf, 0.0
    lanes = loop.lanes if is_given else _width(loop, values)
    if lanes > 1 and not loop.serial:
        loop.lanes = lanes
        extra = _JOINING * sum(math.prod(box_of(key[0])) for key in totals_of(loop, values, lanes))
        for case, turns in zip(loop.cases, case_turns(loop, lanes), strict=True):
            extra -= turns * sum(row.saving(lanes) for row in rows_to_stage(case, values, lanes))
        if is_given:
            return extra
        outside, loop.lanes = loop_time(loop, values) + extra, 1
    pairs = zip(loop.cases, case_turns(loop, 1), strict=True)
    within = sum(turns * _choose_in(case, values) for case, turns in pairs)
    if loop_time(loop, values) + within <= outside:
        return within
    for each in inner:
        each.lanes = 1
    loop.lanes = lanes
    return extra


def _choose_in(block: Block, values: Algebra) -> float:
    loops = [each for each in block.statements if isinstance(each, For)]
    return sum(_choose(loop, values) for loop in loops)


def choose_lanes(body: Block, values: Algebra) -> float:
    """Set `lanes` on one loop of each nest, and give the instructions that the body runs."""
    given = {each for each in walk(body) if isinstance(each, For) and each.lanes > 1}
    time = _choose_in(body, values) + time_of(body, values)
    for loop in walk(body):
        if isinstance(loop, For) and loop.lanes > 1 and loop not in given:
            loop.registers = _registers(loop, values)
            loop.lanes *= loop.registers
    return time

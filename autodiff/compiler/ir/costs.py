"""Rough counts of instructions, by which the compiler chooses between forms of one program."""

from __future__ import annotations

import functools
import inspect
from collections import Counter
from typing import Any

import numpy as np
from llvmlite import ir

from autodiff.compiler.ir.indices import stride_along
from autodiff.compiler.ir.statements import Accumulate, Block, Call, For, Statement, Store, walk
from autodiff.compiler.ir.values import Value, Values
from autodiff.core.primitive import Primitive
from kernels_numba.lanes import Lanes, define

NANOSECONDS_PER_INSTRUCTION = 0.2
MANY_ROWS = (1 << 40) + 1
"""The bound of a number of samples that the caller chooses. It is odd, as that may be."""

_WORDS = {"constant": 0, "within": 2}
_LOOP_SIZE, _TURN, _CALL = 20, 2, 50_000


@functools.cache
def instructions(primitive: Primitive, params: Any) -> int:
    """The cost of an elementwise primitive: as declared, or else counted by emitting it."""
    assert primitive.lanes is not None
    if primitive.cost is not None:
        return primitive.cost
    signature = ir.FunctionType(ir.VoidType(), [ir.VectorType(ir.DoubleType(), 1)])
    builder, (operand,) = define(ir.Module(), "probe", signature)
    arity = sum(
        each.default is each.empty and each.name not in dict(params)
        for each in inspect.signature(primitive.lanes).parameters.values()
    )
    operands = [Lanes(builder, operand, np.float64) for _ in range(arity)]
    primitive.lanes(*operands, **dict(params))
    return sum(len(block.instructions) for block in builder.function.blocks)


def weight(value: Value) -> int:
    kind = value.kind
    return _WORDS.get(kind, 1) if isinstance(kind, str) else instructions(kind, value.detail or ())


def own_instructions(block: Block, values: Values) -> int:
    """The cost of a block apart from its loops. A product with one use fuses, and is free."""
    total, uses = 0, Counter[int]()
    for statement in block.statements:
        if isinstance(statement, int):
            total += weight(value := values.table[statement])
            uses.update(value.operands)
        elif isinstance(statement, Accumulate):
            total += 1
            uses[statement.value] += 1
        elif not isinstance(statement, For):
            total += 1
    return total - sum(n == 1 and values.table[x].kind == "product" for x, n in uses.items())


def size_of(block: Block, values: Values) -> int:
    """The instructions to compile."""
    cases = [case for each in walk(block) if isinstance(each, For) for case in each.cases]
    own = own_instructions(block, values)
    return own + sum(_LOOP_SIZE + own_instructions(case, values) for case in cases)


def turns_of(loop: For) -> int:
    symbol = loop.cases[-1].symbol
    assert symbol is not None
    return loop.turns or symbol.high - symbol.low + 1


def is_over_samples(loop: For) -> bool:
    """Whether it is the loop of `jit(vmap(f))`, whose length the caller chooses."""
    symbol = loop.cases[-1].symbol
    return symbol is not None and symbol.high == MANY_ROWS - 1


def case_turns(loop: For, lanes: int) -> list[float]:
    """How often each case runs. Lanes that would straddle two cases take the last."""
    *special, whole = (case.symbol for case in loop.cases if case.symbol)
    turns = turns_of(loop)
    share = turns / (whole.high - whole.low + 1)
    counts = [share * max(0, (each.high + 1) // lanes + each.low // -lanes) for each in special]
    return [*counts, max(0, -(-turns // lanes) - sum(counts))]


def access_of(statement: Statement, values: Values) -> Any:
    """What a load, a store or an accumulation reaches: it has a `buffer` and an `offset`."""
    if isinstance(statement, int):
        value = values.table[statement]
        return value.detail if value.kind == "load" else None
    return statement if isinstance(statement, Store | Accumulate) else None


def time_of(
    block: Block, values: Values, loops: int = 0, lanes: int = 1, level: Block | None = None
) -> float:
    """The instructions that one turn of a block runs, with its loops and its strided accesses.

    If a loop around it has SIMD lanes, `loops` is that loop's bits, `lanes` their number, and
    `level` its body, where neighbouring accesses share a transpose and so cost less.
    """
    time: float = own_instructions(block, values)
    for statement in block.statements:
        if isinstance(statement, For):
            time += loop_time(statement, values, loops, lanes, level)
        elif isinstance(statement, Call):
            time += _CALL + sum(np.prod(array.shape) for array in statement.operands)
        elif access := access_of(statement, values):
            stride = stride_along(access.offset, loops)
            if stride not in (0, 1):
                time += 2 if stride and block is level else 1.5 * lanes
            if isinstance(statement, Accumulate) and stride != 0:
                time += 2 if stride == 1 else 2 * lanes
    return time


def loop_time(
    loop: For, values: Values, loops: int = 0, lanes: int = 1, level: Block | None = None
) -> float:
    time = 0.0
    for case, turns in zip(loop.cases, case_turns(loop, loop.lanes), strict=True):
        around = (loop.loops, loop.lanes, case) if loop.lanes > 1 else (loops, lanes, level)
        time += turns * (_TURN + loop.registers * time_of(case, values, *around))
    return time

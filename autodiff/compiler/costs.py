"""Rough counts of instructions, by which the compiler chooses between forms of one program."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from autodiff.compiler.values import Value, Values
from autodiff.core.primitive import Primitive
from kernels_numba.lanes import Lanes
from kernels_numba.pool import SLOW_NANOSECONDS

_FREE = {"constant", "parameter", "shared", "load", "neg", "placed"}
_SLOW = {"div": 6, "sqrt": 8}
_LOOP_OVERHEAD = 30
_NANOSECONDS_PER_INSTRUCTION = 0.2


class Cost(NamedTuple):
    size: int
    """Instructions to compile."""
    time: float
    """Instructions that run."""

    @property
    def nanoseconds(self) -> float:
        return 1 + self.time * _NANOSECONDS_PER_INSTRUCTION

    @property
    def is_slow(self) -> bool:
        """Whether Ctrl-C cannot wait for the end of a tile."""
        return self.nanoseconds > SLOW_NANOSECONDS


@functools.cache
def _instructions(primitive: Primitive, params: Any) -> int:
    assert primitive.lanes is not None
    if primitive.name in ("where", "and", "or", "not", "cast", "truncate"):
        return 1
    signature = ir.FunctionType(ir.VoidType(), [ir.VectorType(ir.DoubleType(), 1)])
    function = ir.Function(ir.Module(), signature, "probe")
    builder = ir.IRBuilder(function.append_basic_block())
    arity = sum(
        each.default is each.empty and each.name not in dict(params)
        for each in inspect.signature(primitive.lanes).parameters.values()
    )
    operands = [Lanes(builder, function.args[0], np.float64) for _ in range(arity)]
    primitive.lanes(*operands, **dict(params))
    return sum(len(block.instructions) for block in function.blocks)


def weight(value: Value) -> int:
    kind = value.kind
    name = getattr(kind, "name", kind)
    if name in _FREE:
        return 0
    if isinstance(kind, str) or name == "mul":
        return 1
    return _SLOW.get(name) or _instructions(kind, value.detail)


def cost(values: Values, order: Iterable[int], sizes: dict[int, int]) -> Cost:
    """Of the values in `order`. `sizes` has the lengths of the buffers."""
    size = time = 0.0
    uses: dict[int, int] = {}
    for number in order:
        value = values.table[number]
        if value.kind == "nest":
            nest = value.detail
            body = cost(values, nest.body, sizes).size
            size += (body + len(nest.sources)) * math.prod(nest.block) + _LOOP_OVERHEAD
            traffic = len(nest.sources) / math.prod(nest.block)
            time += math.prod(nest.shape) * (body + traffic) + 2 * sizes[number]
        elif value.kind == "loop":
            loop = value.detail
            step, moved = cost(values, loop.body, sizes), sum(m.cells.size for m in loop.during)
            size += step.size + _LOOP_OVERHEAD * (1 + len(loop.during)) + 2 * len(loop.registers)
            time += loop.steps.length * (step.time + moved)
        elif value.kind in ("put", "write"):
            size += 2 * len(value.operands)
            time += 2 * len(value.operands)
        elif value.kind in ("copy", "window", "read_all", "write_all", "accumulate"):
            size += 2 * _LOOP_OVERHEAD
            time += 4 * (sizes.get(number) or value.detail.cells.size)
        else:
            size += weight(value)
            time += weight(value)
        for operand in value.operands:
            if values.table[operand].kind == "product":
                uses[operand] = uses.get(operand, 0) + 1
    fused = sum(count == 1 for count in uses.values())
    return Cost(int(size - fused), time - fused)

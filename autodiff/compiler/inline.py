"""A graph as a Numba intrinsic, for a user's `@njit` code to call with no Python in between."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from autodiff.compiler.constants import Constants
from autodiff.compiler.program import Port, Program, lower
from autodiff.compiler.regions import LONGEST_LOOP
from autodiff.compiler.simplify import simplify
from autodiff.compiler.tiles import OUT_OF_MEMORY, emit_program
from autodiff.core.errors import UnsupportedError
from autodiff.core.graph import Graph
from autodiff.core.machine import has_lowering
from kernels_numba import internals
from kernels_numba.lanes import BYTE, INT64, memory_type


class _OneCall:
    """Takes the place of a `parallel.Job`: one block of one row, on the caller's thread."""

    def __init__(self, function: ir.Function, arrays: Sequence[ir.Value]) -> None:
        self.builder = ir.IRBuilder(function.append_basic_block())
        self.arguments = [INT64(1), INT64(1), INT64(1), *arrays]
        self.status = self.builder.alloca(INT64)
        self.report(0)

    @contextmanager
    def blocks(self) -> Iterator[ir.Value]:
        yield INT64(0)

    def report(self, status: int) -> None:
        self.builder.store(INT64(status), self.status)


def _global(module: ir.Module, pool: np.ndarray) -> ir.Value:
    kind = ir.ArrayType(BYTE, pool.nbytes)
    table = ir.GlobalVariable(module, kind, module.get_unique_name("pool"))
    table.initializer, table.global_constant = kind(bytearray(pool.tobytes())), True
    table.linkage, table.align = "private", 8
    return table.bitcast(memory_type(pool.dtype).as_pointer())


def _define(
    module: ir.Module, program: Program, pools: list[np.ndarray], count: int
) -> ir.Function:
    """A function of a pointer to each of `count` inputs and to each output. It gives the status."""
    ports = [*program.ports[:count], *program.ports[program.first_output :]]
    signature = ir.FunctionType(INT64, [memory_type(port.dtype).as_pointer() for port in ports])
    function = ir.Function(module, signature, module.get_unique_name("derivative"))
    function.linkage = "internal"
    for result in function.args[count:]:
        result.add_attribute("noalias")
    tables = [_global(module, pool) for pool in pools]
    job: Any = _OneCall(function, [*function.args[:count], *tables, *function.args[count:]])
    emit_program(program, job)
    job.builder.ret(job.builder.load(job.status))
    return function


class Inlined(NamedTuple):
    body: Any
    """`body((*inputs, *array results)) -> (status, *scalar results)`. 0-d inputs are scalars.

    Its caller vouches for the arrays' shapes, dtypes and contiguity.
    """
    failures: dict[int, tuple[type[Exception], str]]
    """The error that each status stands for."""


def _lower_whole(graph: Graph, constants: Constants) -> Program:
    program = None
    stuck = sorted({node.primitive.name for node in graph.nodes if not has_lowering(node)})
    everything = (*graph.inputs, *graph.captured, *graph.nodes)
    if not stuck and all(x.dtype is None or math.prod(x.shape) <= LONGEST_LOOP for x in everything):
        inputs = [Port(node.dtype, None, node.shape) for node in graph.inputs]
        program = lower(
            graph, constants, inputs, [Port(y.dtype, (), y.shape) for y in graph.outputs], 1
        )
    if program is None:
        cause = (
            f"{', '.join(stuck)} cannot be part of one at this size" if stuck else "it is too large"
        )
        raise UnsupportedError(
            f"to_numba needs the whole function in one kernel, but {cause}. Use smaller arrays or "
            "scan, or call the jit function from Python."
        )
    return program


def as_intrinsic(graph: Graph) -> Inlined:
    import numba

    graph = simplify(graph, for_kernel=True)
    constants = Constants(graph)
    program = _lower_whole(graph, constants)
    pools = list(constants.pools.values())
    scalars = [node.dtype for node in graph.outputs if not node.shape]

    def emit(builder: ir.IRBuilder, values: list[ir.Value]) -> list[ir.Value]:
        given, pointers, slots = iter(values), [], []
        for position, node in enumerate([*graph.inputs, *graph.outputs]):
            if node.shape:
                pointers.append(next(given))
                continue
            with builder.goto_entry_block():
                pointers.append(builder.alloca(memory_type(node.dtype)))
            if position < len(graph.inputs):
                value = next(given)
                builder.store(
                    builder.zext(value, BYTE) if node.dtype.kind == "b" else value, pointers[-1]
                )
            else:
                slots.append(pointers[-1])
        results = [
            builder.call(_define(builder.module, program, pools, len(graph.inputs)), pointers)
        ]
        for dtype, value in zip(scalars, map(builder.load, slots), strict=True):
            results.append(builder.trunc(value, ir.IntType(1)) if dtype.kind == "b" else value)
        return results

    result = numba.types.Tuple([numba.int64, *map(numba.from_dtype, scalars)])
    failures = dict(enumerate(program.machine.failures, 1))
    failures[OUT_OF_MEMORY] = MemoryError, "A compiled function could not allocate its scratch."
    return Inlined(internals.emitted(result, emit), failures)

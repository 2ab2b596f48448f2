"""A graph as a Numba intrinsic, for a user's `@njit` code to call with no Python in between."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import ir

from autodiff.compiler.constants import Constants
from autodiff.compiler.program import Port, Program, lower
from autodiff.compiler.regions import LONGEST_LOOP
from autodiff.compiler.simplify import simplify
from autodiff.compiler.tiles import emit_program
from autodiff.core.errors import UnsupportedError
from autodiff.core.graph import Graph
from autodiff.core.machine import has_lowering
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


def as_intrinsic(graph: Graph) -> tuple[Any, Program]:
    """`body((*inputs, *array results)) -> (status, *scalar results)`, and its program.

    Its caller vouches for the arrays' shapes, dtypes and contiguity. 0-d inputs are scalars.
    """
    import numba
    from numba.extending import intrinsic

    graph, program = simplify(graph, for_kernel=True), None
    stuck = sorted({node.primitive.name for node in graph.nodes if not has_lowering(node)})
    everything = (*graph.inputs, *graph.captured, *graph.nodes)
    constants = Constants(graph)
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
    ports, pools = [*graph.inputs, *graph.outputs], list(constants.pools.values())
    scalars = [numba.from_dtype(node.dtype) for node in graph.outputs if not node.shape]

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, packed: Any) -> ir.Value:
        given = (
            (kind, builder.extract_value(packed[0], at))
            for at, kind in enumerate(signature.args[0])
        )
        pointers, slots = [], []
        for position, node in enumerate(ports):
            if node.shape:
                kind, value = next(given)
                pointers.append(context.make_array(kind)(context, builder, value).data)
                continue
            with builder.goto_entry_block():
                pointers.append(builder.alloca(memory_type(node.dtype)))
            if position < len(graph.inputs):
                context.pack_value(builder, *next(given), pointers[-1])
            else:
                slots.append(pointers[-1])
        status = builder.call(_define(builder.module, program, pools, len(graph.inputs)), pointers)
        results = [
            context.unpack_value(builder, *pair) for pair in zip(scalars, slots, strict=True)
        ]
        return context.make_tuple(builder, signature.return_type, [status, *results])

    def body(typing_context: Any, arguments: Any) -> Any:
        return numba.types.Tuple([numba.int64, *scalars])(arguments), generate

    return intrinsic(body), program

"""A graph as a Numba intrinsic, for a user's `@njit` code to call with no Python in between."""

from __future__ import annotations

import functools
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


@functools.cache
def borrowing() -> Any:
    """An intrinsic for a function's own arguments, which its caller keeps alive.

    It gives the same tuple with arrays that count no references. Numba cannot prune the counts of
    a function that may raise, and each is an atomic instruction.
    """
    import numba
    from numba.extending import intrinsic

    def borrow(context: Any, builder: ir.IRBuilder, kind: Any, value: ir.Value) -> ir.Value:
        if isinstance(kind, numba.types.Array):
            array = context.make_array(kind)(context, builder, value)
            array.meminfo = array.meminfo.type(None)
            return array._getvalue()
        if isinstance(kind, numba.types.BaseTuple):
            for at, part in enumerate(kind):
                entry = borrow(context, builder, part, builder.extract_value(value, at))
                value = builder.insert_value(value, entry, at)
        elif context.enable_nrt:
            context.nrt.incref(builder, kind, value)  # the result owns what it does not borrow
        return value

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, packed: Any) -> ir.Value:
        return borrow(context, builder, signature.args[0], packed[0])

    def borrowed(typing_context: Any, arguments: Any) -> Any:
        return arguments(arguments), generate

    return intrinsic(borrowed)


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
    from numba.extending import intrinsic

    graph = simplify(graph, for_kernel=True)
    constants = Constants(graph)
    program = _lower_whole(graph, constants)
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

    failures = dict(enumerate(program.machine.failures, 1))
    failures[OUT_OF_MEMORY] = MemoryError, "A compiled function could not allocate its scratch."
    return Inlined(intrinsic(body), failures)

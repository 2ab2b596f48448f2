"""A program as a Numba intrinsic, for a user's `@njit` code to call with no Python in between."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from autodiff.compiler.ir.statements import Buffer, Procedure
from autodiff.compiler.llvm.emitter import Emitter, Surroundings
from autodiff.compiler.llvm.entry import LARGEST_ON_STACK, on_stack, temporary
from autodiff.compiler.schedule.buffers import ALIGNMENT, Layout
from autodiff.core.graph import Graph
from kernels_numba import internals
from kernels_numba.lanes import BYTE, INT64, call, define, memory_type

OUT_OF_MEMORY = -1


class _WithinNumba(Surroundings):
    """One thread, and no way back to Python. Large temporaries come from `malloc`."""

    def __init__(self, layout: Layout, builder: ir.IRBuilder, pointers: dict[Buffer, Any]) -> None:
        self._layout, self._pointers, self._allocated = layout, pointers, None
        if (size := layout.sizes[0]) <= LARGEST_ON_STACK:
            self._memory = on_stack(builder, size)
            return
        self._allocated = call(builder, "malloc", BYTE.as_pointer(), INT64(size + ALIGNMENT))
        address = builder.ptrtoint(self._allocated, INT64)
        with builder.if_then(builder.icmp_unsigned("==", address, INT64(0))):
            builder.ret(INT64(OUT_OF_MEMORY))
        self._memory = builder.and_(builder.add(address, INT64(ALIGNMENT - 1)), INT64(-ALIGNMENT))

    def outside(self, key: Any, prologue: ir.IRBuilder) -> Any:
        if key in self._pointers:
            return self._pointers[key]
        return temporary(prologue, self._layout, key, self._memory)

    def stop(self, emitter: Emitter, status: ir.Value) -> None:
        if self._allocated is not None:
            call(emitter.builder, "free", ir.VoidType(), self._allocated)
        emitter.builder.ret(status)


def _global(module: ir.Module, pool: np.ndarray) -> ir.Value:
    kind = ir.ArrayType(BYTE, pool.nbytes)
    table = ir.GlobalVariable(module, kind, module.get_unique_name("pool"))
    table.initializer, table.global_constant = kind(bytearray(pool.tobytes())), True
    table.linkage, table.align = "private", 8
    return table.bitcast(memory_type(pool.dtype).as_pointer())


def _define(module: ir.Module, program: Procedure, pools: Sequence[np.ndarray]) -> ir.Function:
    """A function of a pointer to each input and to each output. It gives the status."""
    count = len(program.arguments) - len(pools) - len(program.outputs)
    passed = [*program.arguments[:count], *program.outputs]
    signature = ir.FunctionType(INT64, [memory_type(each.dtype).as_pointer() for each in passed])
    builder, parameters = define(module, module.get_unique_name("derivative"), signature)
    builder.function.linkage = "internal"
    for result in (results := parameters[count:]):
        result.add_attribute("noalias")
    pointers = [*parameters[:count], *[_global(module, x) for x in pools], *results]
    layout = Layout(program)
    around = _WithinNumba(layout, builder, dict(zip(program.arguments, pointers, strict=True)))
    (emitter := Emitter(program, layout, builder, around)).block(program.body)
    around.stop(emitter, INT64(0))
    return builder.function


def as_intrinsic(graph: Graph, program: Procedure, pools: Sequence[np.ndarray]) -> Any:
    """`body((*inputs, *array results)) -> (status, *scalar results)`. 0-d inputs are scalars.

    Its caller vouches for the arrays' shapes, dtypes and contiguity.
    """
    import numba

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
        results = [builder.call(_define(builder.module, program, pools), pointers)]
        for dtype, value in zip(scalars, map(builder.load, slots), strict=True):
            results.append(builder.trunc(value, ir.IntType(1)) if dtype.kind == "b" else value)
        return results

    result = numba.types.Tuple([numba.int64, *map(numba.from_dtype, scalars)])
    return internals.emitted(result, emit)

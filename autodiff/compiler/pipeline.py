"""From a graph to a kernel: rewrite, lower, schedule, emit, and keep the result."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from autodiff.compiler.drafts import best_draft
from autodiff.compiler.ir.costs import NANOSECONDS_PER_INSTRUCTION
from autodiff.compiler.ir.printer import listing
from autodiff.compiler.ir.statements import Block, For, walk
from autodiff.compiler.llvm.emitter import FIRST_FAILURE
from autodiff.compiler.llvm.entry import arena_bytes, calls_of, emit_module
from autodiff.compiler.llvm.intrinsic import OUT_OF_MEMORY, as_intrinsic
from autodiff.compiler.lower.program import Batch
from autodiff.compiler.passes.constants import (
    Constants,
    fingerprint,
    form_of,
    graphs_in,
    operations_of,
)
from autodiff.compiler.passes.stages import prepare
from autodiff.compiler.runtime.host import site_of
from autodiff.compiler.runtime.kernel import Executable, Facts, Kernel
from autodiff.compiler.schedule.buffers import Layout
from autodiff.compiler.schedule.stages import Draft, finished
from autodiff.core.caches import BoundedDict
from autodiff.core.errors import UnsupportedError, user_stacklevel
from autodiff.core.forms import Check
from autodiff.core.graph import Graph, bytes_of, peak_bytes
from autodiff.core.orders import why_so_large
from autodiff.core.size_limits import require_memory
from autodiff.primitives.contraction import contract_p
from autodiff.primitives.identity import identity
from kernels_numba import jit, target

_MOST_OPERATIONS, _MANY_STEPS = 20_000, 5000
_LARGEST_SAMPLE, _LARGEST_SHARED, _LARGEST_WITH_LOOPS = 1 << 15, 1 << 18, 1 << 20
_LARGEST_PRODUCT = 1 << 16
_SHORT_SAMPLE, _FEW_RESULTS = 300, 12

kernels: dict[str, Kernel | None] = BoundedDict(64)
"""The most recently wanted, by fingerprint, with None for a graph that is too large.

Any other kernel lives only as long as a function that uses it.
"""

Run = Callable[..., list[Any]]


def _is_huge(graph: Graph) -> bool:
    """Too large for a kernel, so that seconds of trying would be lost."""
    costless = (node.primitive.view or node.primitive is identity for node in graph.nodes)
    return len(graph.nodes) - sum(costless) > _MOST_OPERATIONS


def _count_nests(block: Block) -> int:
    loops = [each for each in block.statements if isinstance(each, For)]
    return sum(max(1, _count_nests(loop.cases[0])) if loop.serial else 1 for loop in loops)


def _depth(block: Block) -> int:
    """The most loops that lie one inside another."""
    loops = [each for each in block.statements if isinstance(each, For)]
    return max((1 + _depth(case) for loop in loops for case in loop.cases), default=0)


def _build(name: str, draft: Draft, batch: Batch | None) -> Kernel:
    nests = _count_nests(draft.program.body)
    program = finished(draft.program, threads=True)
    layout, loops = Layout(program), [x for x in walk(program.body) if isinstance(x, For)]
    facts = Facts(
        draft.size,
        draft.time * NANOSECONDS_PER_INSTRUCTION / (batch.lanes if batch else 1),
        any(loop.threads for loop in loops),
        *arena_bytes(layout),
        [*map(site_of, calls_of(program))],
        max((loop.lanes for loop in loops), default=1),
        nests,
        [*listing(program, brief=True), *dict.fromkeys(program.notes)],
    )
    is_nested = _depth(program.body) > (2 if batch else 1)  # one loop is over the samples
    return Kernel(jit.compile_native(name, emit_module(program, layout), facts, is_nested), facts)


def _compile(graph: Graph, batch: Batch | None) -> Executable | None:
    """A prepared graph's kernel, from memory, the disk or the compiler. None if too large."""
    constants, started, source = Constants(graph), time.perf_counter(), "memory"
    name = f"program_{fingerprint(graph, constants, batch)}"
    with jit.lock:
        if name in kernels:
            kernel = kernels.pop(name)
        elif stored := jit.recall(name):
            source, kernel = "disk", Kernel(*stored)
        else:
            draft = best_draft(graph, constants, batch, blas=batch is None)
            source, kernel = "compiler", draft and _build(name, draft, batch)
        kernels[name] = kernel
    if kernel is None:
        return None
    executable = Executable(kernel, graph, constants.pools, batch)
    executable.source, executable.seconds = source, time.perf_counter() - started
    return executable


@dataclass
class Uncompiled:
    """A graph that runs one operation at a time."""

    graph: Graph

    def __call__(self, *arrays: Any) -> list[Any]:
        return [np.array(result, order="C")[()] for result in self.graph.evaluate(*arrays)]


def compile_graph(graph: Graph) -> Run:
    """A function of an array for each input, which gives a list of fresh results."""
    require_memory(sum(map(bytes_of, graph.outputs)), "This result")
    executable = None if _is_huge(graph) else _compile(prepare(graph, in_lanes=False), None)
    if executable is not None:
        return executable
    held = peak_bytes([(node.operands, [node]) for node in graph.nodes], graph.outputs)
    require_memory(held, "This result, with the arrays on the way to it,")
    if len(graph.nodes) > _MANY_STEPS:
        warnings.warn(
            f"This function unrolls to {len(graph.nodes):,} operations, too many for a "
            f"kernel, so they run one by one. {why_so_large()}",
            RuntimeWarning,
            stacklevel=user_stacklevel(),
        )
    return Uncompiled(graph)


def _without_lowering(graph: Graph) -> list[str]:
    return sorted({x.primitive.name for x in operations_of(graph) if not x.primitive.lower})


def _suits_lanes(graph: Graph, in_axes: Sequence[int | None]) -> bool:
    """Whether each lane can hold a whole sample's arrays, and no product is one for BLAS."""
    nodes, has_loops = operations_of(graph), len([*graphs_in(graph)]) > 1
    pairs = list(zip(graph.inputs, in_axes, strict=True))
    shared = [*graph.captured, *(node for node, axis in pairs if axis is None)]
    own = [*nodes, *graph.outputs, *(node for node, axis in pairs if axis is not None)]
    factors = [x for node in nodes if node.primitive is contract_p for x in node.operands]
    return (
        not _without_lowering(graph)
        and all(x.size <= _LARGEST_PRODUCT for x in factors)
        and all(x.size <= (_LARGEST_WITH_LOOPS if has_loops else _LARGEST_SHARED) for x in shared)
        and all(
            x.dtype is None or x.size <= (_LARGEST_WITH_LOOPS if has_loops else _LARGEST_SAMPLE)
            for x in own
        )
    )


def _registers(graph: Graph) -> int:
    """How many SIMD registers each value of a sample takes: 2 if the sample is short, or else 1.

    A short sample mostly waits for its own results, so the second register's work is nearly free. A
    longer one has enough to do, and twice its values would not stay in the registers.
    """
    entries = sum(
        x.size for x in operations_of(graph) if x.dtype is not None and not x.primitive.view
    )
    is_short = entries <= _SHORT_SAMPLE and sum(x.size for x in graph.outputs) <= _FEW_RESULTS
    return 2 if is_short else 1


def compile_mapped(
    graph: Graph, in_axes: Sequence[int | None], out_axes: Sequence[int]
) -> Executable | None:
    """A kernel that runs a one-sample graph on a batch, a sample to a lane. None if unsuited."""
    if _is_huge(graph):
        return None
    is_single = all(x.dtype is None or x.dtype != np.float64 for x in operations_of(graph))
    graph = prepare(graph, in_lanes=True)
    if not _suits_lanes(graph, in_axes):
        return None
    registers = _registers(graph)
    lanes = registers * target.vector_bytes() // (4 if is_single else 8)
    return _compile(graph, Batch(tuple(in_axes), tuple(out_axes), lanes, registers))


class Inlined(NamedTuple):
    body: Any
    """See `as_intrinsic`."""
    failures: dict[int, tuple[type[Exception], str]]
    """The error that each status stands for."""


def compile_for_numba(graph: Graph) -> Inlined:
    """The graph as code for a user's `@njit` function, which cannot call back into Python."""
    graph = graph if _is_huge(graph) else prepare(graph, in_lanes=False)
    constants, stuck = Constants(graph), _without_lowering(graph)
    draft = None if stuck or _is_huge(graph) else best_draft(graph, constants, None, blas=False)
    if draft is None:
        cause = (
            f"{', '.join(stuck)} cannot be part of one at this size" if stuck else "it is too large"
        )
        raise UnsupportedError(
            f"to_numba needs the whole function in one kernel, but {cause}. Use smaller arrays or "
            "scan, or call the jit function from Python."
        )
    forms = enumerate(map(form_of, operations_of(graph)))
    failures = {FIRST_FAILURE - at: (x.error, x.message) for at, x in forms if isinstance(x, Check)}
    failures[OUT_OF_MEMORY] = MemoryError, "A compiled function could not allocate its scratch."
    program = finished(draft.program, threads=False)
    return Inlined(as_intrinsic(graph, program, constants.pools), failures)

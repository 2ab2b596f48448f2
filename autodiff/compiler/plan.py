"""A whole graph as a list of steps: fused kernels, and the primitives' own kernels between them."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from autodiff.compiler.fused import Fused, fuse, lane_count
from autodiff.compiler.program import Port
from autodiff.compiler.regions import LONGEST_LOOP
from autodiff.compiler.rows import LARGEST_SAMPLE, LARGEST_SHARED
from autodiff.compiler.simplify import simplify
from autodiff.compiler.stencils import open_stencils
from autodiff.compiler.steps import Step, make_steps, unfused
from autodiff.core.errors import user_stacklevel
from autodiff.core.graph import PASSING, Graph, bytes_of, peak_bytes
from autodiff.core.limits import require_memory
from autodiff.core.machine import has_lowering
from autodiff.core.node import Node
from autodiff.core.orders import why_so_large
from autodiff.primitives.structure import reshape_p
from autodiff.transforms.scan import scan_p

_MOST_OPERATIONS, _MANY_STEPS = 20_000, 5000


def _is_huge(graph: Graph) -> bool:
    """Too large for a kernel, so that seconds of trying would be lost."""
    costless = (node.primitive.view or node.primitive.name == "identity" for node in graph.nodes)
    return len(graph.nodes) - sum(costless) > _MOST_OPERATIONS


def _ownership(graph: Graph, steps: Sequence[Step]) -> Iterator[tuple[bool, bool]]:
    """For each output, whether its memory is surely its own, and whether it may be."""
    makers = {node: step for step in steps for node in step.targets}
    claimed: set[Node] = set()
    for output in graph.outputs:
        source = output
        while source in makers and not makers[source].fused and source.primitive is reshape_p:
            source = source.operands[0]
        first = source in makers and source not in claimed
        claimed.add(source)
        yield (
            first and makers[source].fused is not None,
            first and source is output and output.primitive.name not in PASSING,
        )


class Plan:
    """Takes a value for each of a graph's inputs, and gives a list of fresh results."""

    def __init__(self, graph: Graph) -> None:
        require_memory(sum(map(bytes_of, graph.outputs)), "This result")
        if _is_huge(graph):
            self.graph, self.steps = graph, [unfused(node, Plan, True) for node in graph.nodes]
        else:
            graph = simplify(graph)
            opened = open_stencils(graph)
            self.graph = graph = simplify(opened) if opened else graph
            self.steps = make_steps(graph, Plan)
        held = peak_bytes([(step.sources, step.targets) for step in self.steps], graph.outputs)
        require_memory(held, "This result, with the arrays on the way to it,")
        if len(self.steps) > _MANY_STEPS:
            warnings.warn(
                f"This function unrolls to {len(graph.nodes):,} operations, too many for a "
                f"kernel, so they run one by one. {why_so_large()}",
                RuntimeWarning,
                stacklevel=user_stacklevel(),
            )
        nodes = [*graph.inputs, *graph.captured, *(node for s in self.steps for node in s.targets)]
        slots = {node: slot for slot, node in enumerate(nodes)}
        self._blank = [node.value for node in nodes[len(graph.inputs) :]]
        last = {node: index for index, step in enumerate(self.steps) for node in step.sources}
        last.update(dict.fromkeys(graph.outputs, -1))
        self._program = [
            (
                step.run,
                [slots[node] for node in step.sources],
                slice(slots[step.targets[0]], slots[step.targets[-1]] + 1),
                [slots[node] for node in step.sources if last[node] == index],
            )
            for index, step in enumerate(self.steps)
        ]
        self._outputs = [
            (slots[node], *flags, bool(node.shape))
            for node, flags in zip(graph.outputs, _ownership(graph, self.steps), strict=True)
        ]
        self._quiet = any(
            step.fused is None and not step.nodes[0].primitive.view for step in self.steps
        )

    def __call__(self, *arguments: Any) -> list[Any]:
        if self._quiet:
            with np.errstate(all="ignore"):
                return self._run(arguments)
        return self._run(arguments)

    def _run(self, arguments: Sequence[Any]) -> list[Any]:
        slots = [*arguments, *self._blank]
        for run, sources, targets, finished in self._program:
            slots[targets] = run(*[slots[source] for source in sources])
            for source in finished:
                slots[source] = None
        results = []
        for slot, owned, made, has_axes in self._outputs:
            value = slots[slot]
            if not has_axes:
                value = value[()]
            elif not (owned or (made and value.base is None and value.flags.c_contiguous)):
                value = value.copy()
            results.append(value)
        return results


def compile_mapped(graph: Graph, in_axes: Sequence[Any], out_axes: Sequence[int]) -> Fused | None:
    """A graph for one sample as one kernel over any number of them, if all of it can be fused."""
    if _is_huge(graph):
        return None
    graph = simplify(graph, for_kernel=True)
    pairs = list(zip(graph.inputs, in_axes, strict=True))
    shared = [*graph.captured, *(node for node, axis in pairs if axis is None)]
    samples = [*graph.nodes, *graph.outputs, *(node for node, axis in pairs if axis is not None)]
    longest = LONGEST_LOOP // 2 if any(node.primitive is scan_p for node in graph.nodes) else 0
    if (
        not all(map(has_lowering, graph.nodes))
        or any(node.size > (longest or LARGEST_SHARED) for node in shared)
        or any(
            node.dtype is not None and node.size > (longest or LARGEST_SAMPLE) for node in samples
        )
    ):
        return None

    def port(node: Node, axis: int | None) -> Port:
        return Port(node.dtype, None if axis is None else node.shape[:axis], node.shape[axis:])

    inputs, outputs = (
        list(map(port, graph.inputs, in_axes)),
        list(map(port, graph.outputs, out_axes)),
    )
    return fuse(graph, inputs, outputs, lane_count(graph))

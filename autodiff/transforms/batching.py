"""Batching: replay a graph on operands that have one more axis, at the front."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from autodiff.core.graph import Graph, reapply
from autodiff.core.node import Node
from autodiff.primitives.structure import with_batch_axis


def _step(node: Node, operands: list[tuple[Any, bool]]) -> tuple[Any, bool]:
    nodes, batched = zip(*operands, strict=True)
    if not any(batched):
        return reapply(node, nodes), False
    return node.primitive.batch(node, nodes, batched), True


def run_batched(
    graph: Graph, arguments: Sequence[Node], batched: Sequence[bool]
) -> list[tuple[Node, bool]]:
    """Each output, and whether it has the batch's axis."""
    return graph.interpret(list(zip(arguments, batched, strict=True)), _step, lambda n: (n, False))


def map_graph(graph: Graph, arguments: Sequence[Node], size: int) -> list[Node]:
    """The outputs for each of `size` rows of the arguments, stacked."""
    results = run_batched(graph, arguments, [True] * len(arguments))
    return [with_batch_axis(node, flag, size) for node, flag in results]

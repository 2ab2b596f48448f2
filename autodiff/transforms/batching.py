"""Batching: turns the graph of one sample into operations on a whole batch.

Each primitive's `batch` rule applies it to operands that have one more axis, at the front.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from autodiff.core.graph import Graph, bytes_of, peak_bytes, reapply
from autodiff.core.node import Node
from autodiff.core.size_limits import ALWAYS_FITS, require_memory
from autodiff.core.state import state
from autodiff.primitives.structure import with_batch_axis


def _step(node: Node, operands: list[tuple[Any, bool]]) -> tuple[Any, bool]:
    nodes, batched = zip(*operands, strict=True)
    if not any(batched):
        return reapply(node, nodes), False
    return node.primitive.batch(node, nodes, batched), True


def run_batched(
    graph: Graph, arguments: Sequence[Node], batched: Sequence[bool]
) -> list[tuple[Node, bool]]:
    """Replay the graph on arguments of which those flagged in `batched` have a batch axis.

    Gives each output, and whether it has that axis: one that all samples share does not.
    """
    return graph.interpret(list(zip(arguments, batched, strict=True)), _step, lambda n: (n, False))


def require_room(graph: Graph, arguments: Sequence[Node], size: int, what: str) -> None:
    """Raise if running a graph for `size` rows, at once and now, would exhaust the memory."""
    sources = [*arguments, *graph.captured]
    total = size * sum(bytes_of(node) for node in graph.nodes if not node.primitive.view)
    if total > ALWAYS_FITS and not any(node.scope for node in sources):
        held = size * peak_bytes([(node.operands, [node]) for node in graph.nodes], graph.outputs)
        if state.recording and any(node.live for node in sources):
            held = max(held, total // 2)  # about as much is saved for the reverse pass
        require_memory(held, f"{what}, with the arrays on the way to it,")


def map_graph(
    graph: Graph, arguments: Sequence[Node], size: int, batched: Sequence[bool] = ()
) -> list[Node]:
    """The outputs for each of `size` rows of the `batched` arguments, by default all, stacked."""
    results = run_batched(graph, arguments, batched or [True] * len(arguments))
    return [with_batch_axis(node, flag, size) for node, flag in results]

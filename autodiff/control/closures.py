"""A graph that is a primitive's parameter must take as inputs the nodes that it captures."""

from __future__ import annotations

from autodiff.core.graph import UNNAMED, Graph, trace
from autodiff.core.node import Node, Nodes
from autodiff.core.state import setting


def closed(graph: Graph, captured: Nodes, name: str = UNNAMED) -> Graph:
    """The same graph, with one more input after its own for each of those captured nodes."""
    count = len(graph.inputs)

    def function(*inputs: Node) -> list[Node]:
        return graph.replay(inputs[:count], dict(zip(captured, inputs[count:], strict=True)))

    with setting(recording=True):
        return trace(function, [x.spec for x in (*graph.inputs, *captured)], True, name)

"""Traces a function of nodes into a graph that is a primitive's parameter, or part of a rule."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from autodiff.core.graph import UNNAMED, Graph, trace
from autodiff.core.node import Node, Nodes, Spec
from autodiff.core.state import setting


def recorded(function: Callable[..., Nodes], specs: Iterable[Spec], name: str = UNNAMED) -> Graph:
    """The function's graph, which can be differentiated whether or not the caller is recording."""
    with setting(recording=True):
        return trace(function, specs, True, name)


def recorded_rule(
    rule: Callable[..., Sequence[Node | None]], specs: Iterable[Spec]
) -> tuple[Graph, list[bool]]:
    """The graph of those of the rule's results that are not None, and which those are."""
    present: list[bool] = []

    def function(*inputs: Node) -> Nodes:
        results = rule(*inputs)
        present.extend(each is not None for each in results)
        return [each for each in results if each is not None]

    return recorded(function, specs), present


def closed(graph: Graph, captured: Nodes, name: str = UNNAMED) -> Graph:
    """The same graph, with one more input after its own for each of those captured nodes."""
    count = len(graph.inputs)

    def function(*inputs: Node) -> list[Node]:
        return graph.replay(inputs[:count], dict(zip(captured, inputs[count:], strict=True)))

    return recorded(function, [x.spec for x in (*graph.inputs, *captured)], name)

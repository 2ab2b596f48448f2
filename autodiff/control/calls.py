"""A graph as one operation, which saves only its operands. Its derivatives compute it again."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

from autodiff.control.closures import closed, recorded_rule
from autodiff.core.graph import Graph
from autodiff.core.node import Node, Nodes, Spec
from autodiff.core.primitive import Primitive
from autodiff.primitives.identity import after
from autodiff.primitives.structure import batch_size
from autodiff.transforms.batching import map_graph
from autodiff.transforms.forward import push_forward
from autodiff.transforms.path import Path, placed
from autodiff.transforms.reverse import pull_back

Prepare = Callable[[Graph], Callable[..., Sequence[Any]]]
"""Gives a function that runs a graph on arrays."""


@dataclass(eq=False)
class Routine:
    """The parameter of a call: a graph, and the means to run it on arrays."""

    graph: Graph
    """It captures only constants."""
    prepare: Prepare

    @functools.cached_property
    def run(self) -> Callable[..., Sequence[Any]]:
        return self.prepare(self.graph)

    def __repr__(self) -> str:
        return f"{len(self.graph.nodes)} operations"


def interpreted(graph: Graph) -> Callable[..., Sequence[Any]]:
    return graph.evaluate


def apply_call(graph: Graph, operands: Nodes, prepare: Prepare = interpreted) -> list[Node]:
    """The graph's outputs for the operands. It may capture any node."""
    captured = [node for node in graph.captured if node.scope or node.live]
    body = closed(graph, captured, "a call")
    if not (body.inputs and body.outputs):
        return body.outputs
    return call_p(*operands, *captured, routine=Routine(body, prepare))


def _derived(node: Node, operands: Nodes, rule: Callable[..., Sequence[Any]]) -> list[Any]:
    """`rule(*operands)` as one call, run as the node is. It may give None among its results."""
    graph, present = recorded_rule(rule, [x.spec for x in operands])
    return placed(present, apply_call(graph, operands, node.params["routine"].prepare))


def _tangent(node: Node, given: Sequence[Node | None]) -> list[Node | None]:
    graph, count = node.params["routine"].graph, len(given)
    moving = [each is not None for each in given]

    def rule(*nodes: Node) -> list[Node | None]:
        path = Path(graph(*nodes[:count]), [*compress(nodes, moving)])
        return push_forward(path, nodes[count:])

    return _derived(node, [*node.operands, *(x for x in given if x is not None)], rule)


def _cotangent(node: Node, given: dict[int, Node], wanted: Sequence[bool]) -> list[Node | None]:
    graph, count = node.params["routine"].graph, len(wanted)

    def rule(*nodes: Node) -> list[Node | None]:
        # Otherwise a compiler would find the two computations equal, and keep the first one's.
        inputs = [after(x, nodes[count]) if x.dtype.kind == "f" else x for x in nodes[:count]]
        outputs = graph(*inputs)
        path = Path([outputs[index] for index in given], [*compress(inputs, wanted)])
        return pull_back(path, nodes[count:])

    return placed(wanted, _derived(node, [*node.operands, *given.values()], rule))


def _batch(node: Node, operands: Nodes, batched: Sequence[bool]) -> list[Node]:
    graph, size = node.params["routine"].graph, batch_size(operands, batched)
    return _derived(node, operands, lambda *nodes: map_graph(graph, nodes, size, batched))


def _infer(*operands: Node, routine: Routine) -> tuple[list[Spec], None]:
    return [output.spec for output in routine.graph.outputs], None


call_p = Primitive(
    name="call",
    infer=_infer,
    kernel=lambda *values, routine: tuple(routine.run(*values)),
    batch=_batch,
    tangent=_tangent,
    cotangent=_cotangent,
    reads=lambda operands: range(len(operands)),
    decompose=lambda *operands, routine: routine.graph(*operands),
)

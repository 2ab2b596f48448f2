"""Making a loop from a function of nodes.

Its operands are the carries, then the sequences, then what every step shares. The body takes a
value of each, and gives the new carries and then this step's entry of each stacked result.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from itertools import chain, compress
from typing import Any, NamedTuple

from autodiff.control.closures import closed, recorded
from autodiff.core.graph import Graph
from autodiff.core.node import PRIMITIVES, Node, Nodes, Spec
from autodiff.core.state import state
from autodiff.primitives.structure import absent_like
from autodiff.transforms.path import Path
from autodiff.transforms.reverse import pull_back

Step = Callable[[Nodes, Nodes, Nodes], tuple[Nodes, Nodes]]
"""(carries, entries of the sequences, shared) -> (carries, entries of the results)."""


class Steps(NamedTuple):
    """The parameter of a loop: its length, its direction, and its numbers of operands."""

    length: int | None
    """None is for a `while`, which has no sequence and no stacked result.

    It runs as long as its first carry, a boolean scalar, is true. A step in which that is false
    changes nothing and raises nothing, so that samples which end at different times can share it.
    """
    reverse: bool
    carries: int
    sequences: int

    def split(self, items: Sequence[Any]) -> tuple[list[Any], list[Any], list[Any]]:
        """Divide items that match the operands into those of carries, sequences and shared ones."""
        first, second = self.carries, self.carries + self.sequences
        return list(items[:first]), list(items[first:second]), list(items[second:])

    def settle(self, step: Callable[[Any], Any], given: Sequence[Any]) -> tuple[Any, Any]:
        """The labels of the body's inputs and outputs in any step, from those `given` at first.

        `step` gives the outputs' labels for the inputs'. A carry's grow by `|` until none changes.
        """
        inputs = list(given)
        while True:
            outputs = step(inputs)
            grown = [*map(operator.or_, inputs[: self.carries], outputs)]
            if grown == inputs[: self.carries]:
                return inputs, grown + outputs[self.carries :]
            inputs[: self.carries] = grown


def scan(
    step: Step,
    carries: Nodes,
    sequences: Nodes,
    shared: Nodes,
    length: int | None,
    reverse: bool = False,
) -> tuple[list[Node], list[Node]]:
    """The last carries and the stacked results. `step` may capture any node."""
    steps = Steps(length, reverse, len(carries), len(sequences))
    specs = [Spec(x.shape[1:], x.dtype) for x in sequences]
    specs = [*(x.spec for x in carries), *specs, *(x.spec for x in shared)]
    graph = recorded(lambda *nodes: [*chain(*step(*steps.split(nodes)))], specs)
    return apply_scan(graph, [*carries, *sequences, *shared], steps)


def apply_scan(graph: Graph, operands: Nodes, steps: Steps) -> tuple[list[Node], list[Node]]:
    """As `scan`, for a step that has been traced."""
    # A constant index stays inside, where a lowering can read it.
    captured = [node for node in graph.captured if node.scope or node.dtype.kind == "f"]
    body = closed(graph, captured, "scan")
    if state.comparisons is not None:
        state.comparisons.has_loop = True
    loop = PRIMITIVES["scan"]
    results = loop(*operands, *captured, body=body, steps=steps) if body.outputs else []
    return results[: steps.carries], results[steps.carries :]


def with_body(loop: Node, operands: Nodes, body: Callable[..., Nodes]) -> list[Node]:
    """The results of a loop like this one, for new operands and a new function as its body."""
    graph = recorded(body, [x.spec for x in loop.params["body"].inputs])
    return [*chain(*apply_scan(graph, operands, loop.params["steps"]))]


def is_loop(node: Node) -> bool:
    return node.primitive is PRIMITIVES["scan"]


def is_while(node: Node) -> bool:
    return is_loop(node) and node.params["steps"].length is None


def spread(node: Node, flags: Sequence[bool], derivatives: bool) -> tuple[list[bool], list[bool]]:
    """The inputs and the outputs of the body that the flagged operands reach, in any step."""
    body, steps = node.params["body"], node.params["steps"]

    def passes(part: Node, reached: list[bool]) -> bool:
        flat = part.primitive.tangent is None or (part.dtype is not None and part.dtype.kind != "f")
        return any(reached) and not (derivatives and flat)

    return steps.settle(lambda inputs: body.interpret(inputs, passes, lambda _: False), flags)


def or_absent(derivatives: Sequence[Node | None], owners: Nodes) -> list[Node]:
    """The derivatives, with an absent one of its owner's shape in place of each None."""
    pairs = zip(derivatives, owners, strict=True)
    return [absent_like(owner) if derivative is None else derivative for derivative, owner in pairs]


def reverse_step(body: Graph, moving: Sequence[bool], seeded: Sequence[int]) -> Graph:
    """(inputs, the cotangents of some outputs) -> (those of the moving inputs, all outputs)."""

    def step(*nodes: Node) -> Nodes:
        inputs = nodes[: len(body.inputs)]
        outputs = body(*inputs)
        path = Path([outputs[index] for index in seeded], [*compress(inputs, moving)])
        return or_absent(pull_back(path, nodes[len(inputs) :]), path.inputs) + outputs

    specs = [x.spec for x in (*body.inputs, *map(body.outputs.__getitem__, seeded))]
    return recorded(step, specs)

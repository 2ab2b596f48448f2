"""Making a loop from a function of nodes.

Its operands are the carries, then the sequences, then what every step shares. The body takes a
value of each, and gives the new carries and then this step's entry of each stacked result.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import chain, compress
from typing import Any, NamedTuple

from autodiff.control.closures import closed
from autodiff.core.graph import Graph, trace
from autodiff.core.node import PRIMITIVES, Node, Nodes, Spec
from autodiff.core.state import setting, state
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
    with setting(recording=True):
        graph = trace(lambda *nodes: [*chain(*step(*steps.split(nodes)))], specs, live=True)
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
    steps = loop.params["steps"]
    with setting(recording=True):
        graph = trace(body, [x.spec for x in loop.params["body"].inputs], live=True)
    return [*chain(*apply_scan(graph, operands, steps))]


def is_loop(node: Node) -> bool:
    return node.primitive is PRIMITIVES["scan"]


def is_while(node: Node) -> bool:
    return is_loop(node) and node.params["steps"].length is None


def spread(node: Node, flags: Sequence[bool], derivatives: bool) -> tuple[list[bool], list[bool]]:
    """The inputs and the outputs of the body that the flagged operands reach, in any step."""
    body, carries, flags = node.params["body"], node.params["steps"].carries, list(flags)

    def passes(part: Node, reached: list[bool]) -> bool:
        flat = part.primitive.tangent is None or (part.dtype is not None and part.dtype.kind != "f")
        return any(reached) and not (derivatives and flat)

    while True:
        outputs = body.interpret(flags, passes, lambda captured: False)
        grown = [old or new for old, new in zip(flags[:carries], outputs, strict=False)]
        if grown == flags[:carries]:
            return flags, grown + outputs[carries:]
        flags[:carries] = grown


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
    with setting(recording=True):
        return trace(step, specs, live=True)

"""Searching a graph, and replaying a recorded one on new operands."""

from __future__ import annotations

import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from autodiff.core.node import Node, Scope, Spec

by_serial = attrgetter("serial")

UNNAMED = "a traced function"
"""The name of a trace that a rule makes, as for the derivative of a loop's body."""

PASSING = ("identity", "stop", "pick")
"""These may hand on an array that something else holds."""


def history(outputs: Iterable[Node], follow: Callable[[Node], bool]) -> list[Node]:
    """The nodes reached from `outputs` through nodes that `follow` accepts, oldest first."""
    found: dict[int, Node] = {}
    stack = list(outputs)
    while stack:
        node = stack.pop()
        if node.serial not in found and follow(node):
            found[node.serial] = node
            stack += node.operands
    return sorted(found.values(), key=by_serial)


def reaches_live(nodes: Sequence[Node], serial: int, barriers: Sequence[Node] = ()) -> bool:
    """Whether `nodes` depend on a live node older than `serial`, other than through `barriers`.

    This is how a transform finds that a function closed over a tensor that needs a gradient.
    """
    closed = set(map(by_serial, barriers))
    newer = history(nodes, lambda x: x.live and x.serial > serial and x.serial not in closed)
    reached = [*nodes, *(operand for node in newer for operand in node.operands)]
    return any(x.live and x.serial < serial and x.serial not in closed for x in reached)


def bytes_of(node: Node) -> int:
    specs = node.shape if node.dtype is None else [node]
    return sum(math.prod(spec.shape) * spec.dtype.itemsize for spec in specs)


def peak_bytes(steps: Sequence[tuple[Sequence[Node], Sequence[Node]]], kept: Sequence[Node]) -> int:
    """The most bytes that steps of (operands, results) hold, if each is freed after use."""
    owners: dict[Node, Node] = {}
    ends: dict[Node, int] = {}
    for index, (sources, targets) in enumerate([*steps, (kept, ())]):
        ends.update((owners[node], index) for node in sources if node in owners)
        for node in targets:
            if len(sources) != 1 or not (node.primitive.view or node.primitive.name in PASSING):
                owners[node] = node
            elif sources[0] in owners:
                owners[node] = owners[sources[0]]
    changes = [0] * (len(steps) + 2)
    for index, (_, targets) in enumerate(steps):
        for node in targets:
            if owners.get(node) is node:
                changes[index] += bytes_of(node)
                changes[ends.get(node, index) + 1] -= bytes_of(node)
    return max(itertools.accumulate(changes))


def reapply(node: Node, operands: Sequence[Any]) -> Any:
    """The node's operation, applied to other operands."""
    if node.primitive.name == "pick":
        return operands[0][node.params["index"]]
    return node.primitive(*operands, **node.params)


class Graph:
    """A function as data: the nodes that lead from `inputs`, which have no values, to `outputs`.

    Whatever else they use is `captured`.
    """

    def __init__(self, inputs: Sequence[Node], outputs: Sequence[Node]) -> None:
        self.inputs, self.outputs = list(inputs), list(outputs)
        inside = set(inputs)
        oldest = min(map(by_serial, inputs), default=np.inf)
        self.nodes: list[Node] = []
        for node in history(
            outputs,
            lambda node: node.scope is not None and node.serial > oldest and node not in inside,
        ):
            if not inside.isdisjoint(node.operands):
                inside.add(node)
                self.nodes.append(node)
        used = [operand for node in self.nodes for operand in node.operands] + self.outputs
        self.captured = list(dict.fromkeys(node for node in used if node not in inside))

    def captures_live(self, scope: Scope) -> bool:
        """Whether a derivative can flow to a node that is older than `scope`."""
        return reaches_live(self.captured, scope.serial)

    @functools.cached_property
    def _last_uses(self) -> dict[Node, Node | None]:
        last: dict[Node, Node | None] = {
            operand: node for node in self.nodes for operand in node.operands
        }
        last.update(dict.fromkeys(self.outputs))
        return last

    def count_uses(self) -> Counter[Node]:
        return Counter([*self.outputs, *(x for node in self.nodes for x in node.operands)])

    def interpret(
        self,
        arguments: Sequence[Any],
        step: Callable[[Node, list[Any]], Any],
        lift: Callable[[Node], Any],
    ) -> list[Any]:
        """Run the graph on any kind of value, and give those of its outputs.

        The inputs have `arguments`, a captured node has `lift(node)`, and every other node has
        `step(node, its operands' values)`.
        """
        meanings = {node: lift(node) for node in self.captured}
        meanings.update(zip(self.inputs, arguments, strict=True))
        last, meaning_of = self._last_uses, meanings.__getitem__
        with np.errstate(all="ignore"):
            for node in self.nodes:
                meanings[node] = step(node, [*map(meaning_of, node.operands)])
                for operand in node.operands:
                    if last[operand] is node:
                        meanings.pop(operand, None)
        return [meanings[node] for node in self.outputs]

    def __call__(self, *arguments: Node) -> list[Node]:
        return self.replay(arguments, {})

    def replay(self, arguments: Sequence[Node], swapped: dict[Node, Node]) -> list[Node]:
        """The outputs for new arguments. `swapped` replaces some of the captured nodes."""
        return self.interpret(arguments, reapply, lambda node: swapped.get(node, node))

    def evaluate(self, *values: Any) -> list[Any]:
        """The outputs' values for those of the inputs, by the primitives' own kernels."""
        return self.interpret(values, _compute, attrgetter("value"))


def _compute(node: Node, values: Sequence[Any]) -> Any:
    return node.primitive.kernel(*values, **node.params)


def trace(
    function: Callable[..., Sequence[Node]],
    specs: Iterable[Spec],
    live: bool = False,
    name: str = UNNAMED,
) -> Graph:
    """The graph of a function of nodes. Messages call it by `name`."""
    with Scope(name) as scope:
        inputs = [scope.input(shape, dtype, live and dtype.kind == "f") for shape, dtype in specs]
        return Graph(inputs, function(*inputs))

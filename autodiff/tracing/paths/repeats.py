"""Merges the nodes that each path computes anew, so that work before a branch is done once.

It also guards each node that can raise by the conditions of the path that made it.
"""

from __future__ import annotations

import bisect
import functools
from collections.abc import Sequence
from typing import Any

from autodiff.control.guards import can_raise, guarded
from autodiff.core.graph import Graph, history, reapply
from autodiff.core.node import Node, next_serial
from autodiff.core.state import setting
from autodiff.primitives.logic import both


class Repeats:
    """Maps a node to the first one with the same operation and operands."""

    def __init__(self) -> None:
        self._start = next_serial()
        self._same: dict[Node, Any] = {}
        self._by_content: dict[Any, Any] = {}
        self.constants = 0
        """How many different constants it has met."""
        self._times: list[int] = [self._start]
        self._sides: list[tuple[Node, ...]] = [()]

    def assume(self, sides: Sequence[Node]) -> None:
        """Nodes that are made from now on count only where all of `sides` hold."""
        self._times.append(next_serial())
        self._sides.append(tuple(sides))

    def sources(self, nodes: Sequence[Node]) -> list[Node]:
        """The nodes that these were computed from: constants, inputs and those from before."""
        inside = history(nodes, lambda x: x.serial > self._start and bool(x.scope and x.operands))
        known = set(inside)
        return [x for x in (*nodes, *(x for y in inside for x in y.operands)) if x not in known]

    def __call__(self, node: Node) -> Node:
        """The first node that was computed in the same way."""
        return self.each([node])[0]

    def each(self, nodes: Sequence[Node]) -> list[Node]:
        with setting(recording=True):
            for part in history(nodes, lambda x: x.serial > self._start and x not in self._same):
                self._same[part] = self._find(part)
        return [self._same.get(node, node) for node in nodes]

    def _outline(self, body: Any) -> Any:
        """A key that is equal for loop bodies that compute the same. Other parameters stay."""
        if not isinstance(body, Graph):
            return body
        numbers: dict[Node, Any] = {x: at for at, x in enumerate(body.inputs + body.nodes)}
        numbers |= {x: (x.spec, x.value.tobytes()) for x in body.captured}
        steps = [
            (x.primitive, *map(numbers.get, x.operands), *map(self._outline, x.params.values()))
            for x in body.nodes
        ]
        return *(x.spec for x in body.inputs), *steps, *map(numbers.get, body.outputs)

    def _find(self, node: Node) -> Any:
        if node.scope is None and not node.live:
            first = self._by_content.setdefault((node.spec, node.value.tobytes()), node)
            self.constants += first is node
            return first
        if node.scope is None or node.primitive is None:
            return node
        operands = [self._same.get(operand, operand) for operand in node.operands]
        if node.primitive.name == "pick":
            return reapply(node, operands)
        sides = self._sides[bisect.bisect(self._times, node.serial) - 1] if can_raise(node) else ()
        params = map(self._outline, node.params.values())
        key = node.primitive, node.live, sides, *operands, *params
        if key not in self._by_content:
            if sides:
                found = guarded(node, operands, functools.reduce(both, sides))
            elif node.dtype is not None and operands == list(node.operands):
                found = node
            else:
                found = reapply(node, operands)
            self._by_content[key] = found
            self._same.update((x, x) for x in (found if node.dtype is None else [found]))
        return self._by_content[key]

"""Each path repeats the work that came before its branch. This finds those nodes to be the same."""

from __future__ import annotations

import bisect
import functools
from collections.abc import Sequence
from typing import Any

from autodiff.core.graph import history, reapply
from autodiff.core.node import Node, next_serial
from autodiff.core.state import setting
from autodiff.primitives.logic import both
from autodiff.tracing.guards import can_raise, guarded


class Sharing:
    def __init__(self) -> None:
        self._start = next_serial()
        self._same: dict[Node, Any] = {}
        self._by_content: dict[Any, Any] = {}
        self.constants = 0
        """How many different ones it has met."""
        self._times: list[int] = [self._start]
        self._sides: list[tuple[Node, ...]] = [()]

    def assume(self, sides: Sequence[Node]) -> None:
        """Nodes that are made from now on count only where all of `sides` hold."""
        self._times.append(next_serial())
        self._sides.append(tuple(sides))

    def sources(self, nodes: Sequence[Node]) -> list[Node]:
        """What they were computed from: nodes that have values, are inputs, or are older."""
        inside = history(nodes, lambda x: x.serial > self._start and bool(x.scope and x.operands))
        known = set(inside)
        return [x for x in (*nodes, *(x for y in inside for x in y.operands)) if x not in known]

    def __call__(self, node: Node) -> Node:
        """The first node that was computed in the same way."""
        with setting(recording=True):
            for part in history([node], lambda x: x.serial > self._start and x not in self._same):
                self._same[part] = self._find(part)
        return self._same.get(node, node)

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
        key = (node.primitive, node.live, sides, *operands, *node.params.items())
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

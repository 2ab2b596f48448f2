"""Each path repeats the work that came before its branch. This finds those nodes to be the same."""

from __future__ import annotations

from typing import Any

from autodiff.core.graph import history, reapply
from autodiff.core.node import Node, next_serial
from autodiff.core.state import setting


class Sharing:
    def __init__(self) -> None:
        self._start = next_serial()
        self._same: dict[Node, Any] = {}
        self._by_content: dict[Any, Any] = {}

    def __call__(self, node: Node) -> Node:
        """The first node that was computed in the same way."""
        with setting(recording=True):
            for part in history([node], lambda x: x.serial > self._start and x not in self._same):
                self._same[part] = self._find(part)
        return self._same.get(node, node)

    def _find(self, node: Node) -> Any:
        if node.scope is None and not node.live:
            return self._by_content.setdefault((node.spec, node.value.tobytes()), node)
        if node.scope is None or node.primitive is None:
            return node
        operands = [self._same.get(operand, operand) for operand in node.operands]
        if node.primitive.name == "pick":
            return reapply(node, operands)
        key = (node.primitive, node.live, *operands, *node.params.items())
        if key not in self._by_content:
            unchanged = node.dtype is not None and all(
                a is b for a, b in zip(operands, node.operands, strict=True)
            )
            self._by_content[key] = node if unchanged else reapply(node, operands)
        return self._by_content[key]

"""Puts off computing an eager function, in case a compiled kernel makes that unnecessary.

A batched `Jacobian` runs its function on a `Deferral`'s stand-ins, which gives a graph to compile.
If the function asks for a value, or compiling does not pay, the nodes are computed after all.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from autodiff.core.graph import history
from autodiff.core.node import PRIMITIVES, Node, Scope
from autodiff.core.primitive import innermost_scope


class Deferral(Scope):
    """A scope that can compute its nodes on demand. Each then leaves it, and is an eager node."""

    computed = False

    def stand_in(self, node: Node) -> Node:
        return Node(PRIMITIVES["identity"], (node,), {}, node.shape, node.dtype, None, True, self)

    def compute(self, nodes: Iterable[Node]) -> None:
        self.computed = True
        for node in history(nodes, lambda each: each.scope is self):
            scope = innermost_scope(node.operands)
            if scope is None:
                values = [operand.value for operand in node.operands]
                node.value = node.primitive.kernel(*values, **node.params)
            node.scope = scope

    def supply(self, node: Node, purpose: str, remedy: str) -> Any:
        self.compute([node])
        return node.require_value(purpose, remedy)

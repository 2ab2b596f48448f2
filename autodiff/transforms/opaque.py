"""How hooks and `PyLayer`s sit in the graph.

Both are the user's Python code, which runs during the reverse walk and needs plain values. A node
keeps them in its `notes`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from autodiff.core.handle import wrap
from autodiff.core.node import Node, Notes
from autodiff.core.primitive import reads_nothing
from autodiff.primitives.elementwise import fill_absent
from autodiff.primitives.identity import pick

REMEDY = "Use autodiff.func.custom_jvp, whose rule works without values."

Rule = Callable[[Node, dict[int, Node]], Sequence[Node | None]]
"""(node, the cotangents of its results by index) -> one for each operand."""


class Opaque:
    """Stands in for the primitive of a `PyLayer`'s node. It calls the rule in the node's notes."""

    reads = staticmethod(reads_nothing)
    bare_products = None

    def __init__(self, name: str) -> None:
        self.name = name

    def cotangent(self, node: Node, given: Any, wanted: Sequence[bool]) -> list[Node | None]:
        rule: Any = node.own_notes().rule
        return [
            term if flag else None for term, flag in zip(rule(node, given), wanted, strict=True)
        ]


def attach(name: str, operands: Sequence[Node], results: Sequence[Node], rule: Rule) -> Node:
    """A new node for `results`, whose reverse rule `rule` gives the cotangents of `operands`."""
    primitive: Any = Opaque(name)
    kept = [operand.outline() if operand.bulky else operand for operand in operands]
    node = Node(primitive, kept, {}, [each.spec for each in results], None, None, True)
    node.own_notes().rule = rule
    return node


def result_of(source: Node, index: int, value: Any) -> Node:
    """The node for one of the results of a node that `attach` made."""
    return Node(pick, (source,), {"index": index}, value.shape, value.dtype, value, True)


def run_hooks(notes: Notes, cotangent: Node) -> Node:
    for hook in list(notes.hooks.values()):  # a hook may remove itself
        replaced = hook(cotangent)
        cotangent = cotangent if replaced is None else replaced
    return cotangent


def observe(notes: Notes, cotangent: Node) -> Node:
    """The cotangent after the node's hooks. It is also stored in `.grad`, for `retain_grads`."""
    if notes.hooks:
        cotangent = run_hooks(notes, cotangent)
    if notes.retains and cotangent.scope is None and (cell := notes.grad()) is not None:
        cell.tensor = wrap(fill_absent(cotangent))
    return cotangent

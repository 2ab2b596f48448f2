"""The part of a graph that a derivative flows through."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from autodiff.core.graph import by_serial
from autodiff.core.node import Node


class Path:
    """The live nodes that depend on `inputs` and that `outputs` depend on, oldest first.

    Without `inputs`, it runs back to every live leaf. It never enters a `blocked` node, nor one
    older than all the inputs.
    """

    def __init__(
        self,
        outputs: Sequence[Node],
        inputs: Sequence[Node] | None = None,
        blocked: Collection[Node] = (),
    ) -> None:
        self.outputs = outputs
        oldest = -1 if inputs is None else min(map(by_serial, inputs), default=float("inf"))
        self.leaves_off = False
        """Whether the outputs also depend on a live node that is not on the path."""
        found: dict[int, Node | None] = dict.fromkeys(map(by_serial, blocked))
        stack = list(outputs)
        while stack:
            node = stack.pop()
            if node.live and node.serial not in found:
                if node.serial < oldest:
                    self.leaves_off = True
                else:
                    found[node.serial] = node
                    stack += node.operands
        reached = [each for serial in sorted(found) if (each := found[serial]) is not None]
        self.nodes = reached if inputs is None else self._depending_on(inputs, reached)
        self.serials = {node.serial for node in self.nodes}
        self.inputs = inputs if inputs is not None else [n for n in reached if is_leaf(n)]

    @property
    def opaque(self) -> bool:
        """Whether a hook or a `PyLayer` is on the path, so that cotangents need values."""
        return any(node.notes and (node.notes.hooks or node.notes.rule) for node in self.nodes)

    def _depending_on(self, inputs: Sequence[Node], reached: list[Node]) -> list[Node]:
        dependent = set(map(by_serial, inputs))
        nodes = []
        for node in reached:
            for operand in node.operands:
                if operand.serial in dependent:
                    dependent.add(node.serial)
                    nodes.append(node)
                    break
            else:
                if node.serial in dependent:
                    nodes.append(node)
        return nodes


def is_leaf(node: Node) -> bool:
    return not any(operand.live for operand in node.operands)


def check_unreleased(node: Node) -> None:
    if node.notes is not None and node.notes.released:
        raise RuntimeError(
            f"The graph was released by an earlier pass, which freed what {node.primitive.name} "
            "saved. Pass retain_graph=True to the earlier grad or backward."
        )


def placed(flags: Sequence[bool], items: Iterable[Any]) -> list[Any]:
    """The inverse of `itertools.compress`, with None elsewhere."""
    remaining = iter(items)
    return [next(remaining) if flag else None for flag in flags]

"""Graph to smaller graph: composites are inlined, and equal nodes and constants merge."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.core.graph import Graph, reapply
from autodiff.core.node import Node, Scope, constant
from autodiff.primitives.identity import pick
from autodiff.primitives.logic import where_p
from autodiff.primitives.structure import broadcast
from kernels_numba.absence import ABSENT

_LARGEST_COMPARED = 4096
"""Larger constants merge only if they are one node."""

Step = Callable[[Node, list[Any]], Any]
"""(a node, its new operands) -> what replaces it."""


def bits(value: Any) -> np.ndarray:
    """Integers that are equal just where the entries are identical, in sign of zero too."""
    value = np.asarray(value)
    return value.view(f"i{value.itemsize}")


def compact(value: Any) -> np.ndarray:
    """The least array that broadcasts to `value`."""
    value = np.asarray(value)
    for axis, length in enumerate(value.shape):
        if length > 1:
            first, last = (
                value[(slice(None),) * axis + (slice(at, at + 1),)] for at in (0, length - 1)
            )
            if value.strides[axis] == 0 or (
                (bits(first) == bits(last)).all() and (bits(first) == bits(value)).all()
            ):
                value = first
    return value


def is_all_absent(node: Node) -> bool:
    """Whether it is a constant from which a sum of tangents starts."""
    absent = bits(node.dtype.type(ABSENT))
    return not node.scope and bool((bits(compact(node.value)) == absent).all())


def rewrite(graph: Graph, step: Step, lift: Callable[[Node], Node] = lambda node: node) -> Graph:
    """A new graph, with `step` applied to each node, and `lift` to each captured one."""
    with Scope("the compiler") as scope:
        inputs = [scope.input(*node.spec) for node in graph.inputs]
        return Graph(inputs, graph.interpret(inputs, step, lift))


def _inline(graph: Graph) -> Graph:
    changed = True

    def wanted(node: Node) -> bool:
        return bool(node.primitive.decompose and not node.primitive.lower)

    def step(node: Node, operands: list[Any]) -> Any:
        nonlocal changed
        result = node.primitive.decompose(*operands, **node.params) if wanted(node) else None
        changed = changed or result is not None
        return reapply(node, operands) if result is None else result

    while changed and any(map(wanted, graph.nodes)):
        changed = False
        graph = rewrite(graph, step, lambda node: constant(node.value))
    return graph


def simplify(graph: Graph) -> Graph:
    """The same function. Everything that `graph` captures must have a value."""
    known: dict[Any, Any] = {}

    def merged(node: Node) -> Node:
        if node.scope is not None or node in known:
            return known.get(node, node)
        least = compact(node.value)
        key = (node.spec, least.shape, least.tobytes()) if least.size <= _LARGEST_COMPARED else node
        if key not in known:
            whole = least.shape == node.shape
            known[key] = constant(
                node.value if whole else np.broadcast_to(least.copy(), node.shape)
            )
        return known.setdefault(node, known[key])

    def step(node: Node, operands: list[Any]) -> Any:
        if node.primitive is pick:
            return reapply(node, operands)
        if node.primitive is where_p and not operands[0].scope and operands[0].size == 1:
            return broadcast(operands[1 if operands[0].value.item() else 2], node.shape)
        key = (node.primitive, *operands, *node.params.items())
        if key not in known:
            known[key] = reapply(node, operands)
        return known[key]

    return rewrite(_inline(graph), step, merged)

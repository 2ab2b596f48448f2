"""Graph to smaller graph: composites are inlined, and equal nodes and constants merge."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.core.graph import Graph, reapply
from autodiff.core.machine import has_lowering
from autodiff.core.node import Node, Scope, constant
from autodiff.transforms.scan import scan_p, without_unused

_LARGEST_COMPARED = 4096
"""Larger constants merge only if they are one node."""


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


def _rewrite(graph: Graph, step: Callable[..., Any], lift: Callable[[Node], Node]) -> Graph:
    with Scope("the compiler") as scope:
        inputs = [scope.input(*node.spec) for node in graph.inputs]
        return Graph(inputs, graph.interpret(inputs, step, lift))


def _inline(graph: Graph, for_kernel: bool) -> Graph:
    """Outside a kernel, a primitive that can be `fusable` is better run by its own kernel."""

    changed = True

    def wanted(node: Node) -> bool:
        rules = node.primitive
        return rules.decompose and not has_lowering(node) and (for_kernel or not rules.fusable)

    def step(node: Node, operands: list[Any]) -> Any:
        nonlocal changed
        result = node.primitive.decompose(*operands, **node.params) if wanted(node) else None
        changed = changed or result is not None
        return reapply(node, operands) if result is None else result

    while changed and any(map(wanted, graph.nodes)):
        changed = False
        graph = _rewrite(graph, step, lambda node: constant(node.value))
    return graph


def _prune_loops(graph: Graph) -> Graph:
    """Without the carries and stacked results of a `scan` that nothing uses."""
    used: dict[Node, set[int]] = {}
    changed = True

    def step(node: Node, operands: list[Any]) -> Any:
        nonlocal changed
        results = without_unused(node, operands, used[node]) if node.primitive is scan_p else None
        changed = changed or results is not None
        return results or reapply(node, operands)

    while changed and any(node.primitive is scan_p for node in graph.nodes):
        changed = False
        for node in graph.nodes:
            if node.primitive.name == "pick":
                used.setdefault(node.operands[0], set()).add(node.params["index"])
        graph = _rewrite(graph, step, lambda node: node)
    return graph


def simplify(graph: Graph, for_kernel: bool = False) -> Graph:
    """The same function. Everything that `graph` captures must have a value."""
    known: dict[Any, Any] = {}

    def lift(node: Node) -> Node:
        least = compact(node.value)
        key = (node.spec, least.shape, least.tobytes()) if least.size <= _LARGEST_COMPARED else node
        if key not in known:
            whole = least.shape == node.shape
            known[key] = constant(
                node.value if whole else np.broadcast_to(least.copy(), node.shape)
            )
        return known[key]

    def step(node: Node, operands: list[Any]) -> Any:
        if node.primitive.name == "pick":
            return reapply(node, operands)
        key = (node.primitive, *operands, *node.params.items())
        if key not in known:
            known[key] = reapply(node, operands)
        return known[key]

    return _prune_loops(_rewrite(_inline(graph, for_kernel), step, lift))

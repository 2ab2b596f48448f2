"""What the steps of a loop save for its reverse pass: the fewest bytes from which the rest follows.

That is a minimum cut between the carries and the operations of the reverse step.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence
from typing import Any

from autodiff.core.graph import Graph, bytes_of
from autodiff.core.node import Node

_SOURCE, _SINK = "source", "sink"
_BYTES_FOR_AN_ARRAY = 1
_LONGEST_REPEATED = 8
"""A product with more terms for each entry is saved, and not computed again."""

Capacities = dict[Any, dict[Any, float]]


def _is_dear(node: Node) -> bool:
    rules = node.primitive
    if rules.name == "contract":
        return math.prod(rules.lower(node).lengths) > _LONGEST_REPEATED
    return rules.own_kernel and max(x.size for x in node.operands or [node]) > _LONGEST_REPEATED**2


def _search(capacities: Capacities, start: Any, backwards: bool) -> dict[Any, Any]:
    """For each vertex that spare capacity connects with `start`, the one before it."""
    before, waiting = {start: None}, deque([start])
    while waiting and (backwards or _SINK not in before):
        vertex = waiting.popleft()
        for other, spare in capacities[vertex].items():
            if other not in before and (capacities[other][vertex] if backwards else spare) > 0:
                before[other] = vertex
                waiting.append(other)
    return before


def _sink_side(capacities: Capacities) -> dict[Any, Any]:
    """Of the minimum cut that is nearest the sink, by Edmonds and Karp's augmenting paths."""
    while _SINK in (before := _search(capacities, _SOURCE, False)):
        path, vertex = [], _SINK
        while vertex is not _SOURCE:
            path.append((before[vertex], vertex))
            vertex = before[vertex]
        flow = min(capacities[a][b] for a, b in path)
        for a, b in path:
            capacities[a][b] -= flow
            capacities[b][a] += flow
    return _search(capacities, _SINK, True)


def residuals_of(reverse: Graph, carries: Sequence[Node], seeds: Sequence[Node]) -> list[Node]:
    """The nodes to save in each step, so that the graph `reverse` needs none of the carries.

    `seeds` are its cotangents, on which nothing that is saved may depend.
    """
    capacities: Capacities = {_SOURCE: {}, _SINK: {}}
    seeded, forward = set(seeds), dict[Node, None]()

    def connect(a: Any, b: Any, capacity: float = math.inf) -> None:
        capacities.setdefault(a, {})[b] = capacity
        capacities.setdefault(b, {}).setdefault(a, 0)

    for node in (*carries, *reverse.nodes):
        sources: list[Any] = [(x, "made") for x in node.operands if x in forward]
        if not seeded.isdisjoint(node.operands):
            seeded.add(node)
            for source in sources:
                connect(source, _SINK)
        elif sources or not node.operands:
            forward[node] = None
            saving = math.inf if node.dtype is None else bytes_of(node) + _BYTES_FOR_AN_ARRAY
            connect(node, (node, "made"), saving)
            is_saved = not node.operands or "function" in node.params or _is_dear(node)
            for source in [_SOURCE] if is_saved else sources:
                connect(source, node)
    for output in reverse.outputs:
        if output in forward:
            connect((output, "made"), _SINK)
    side = _sink_side(capacities)
    return [node for node in forward if node not in side and (node, "made") in side]

"""Cutting a graph into regions that one kernel each can run, and the nodes left between them.

A region's nodes have an axis of rows in common, or are all small.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from autodiff.compiler.rows import LARGEST_SHARED, SMALL_WORK, Rows, work
from autodiff.core.graph import Graph
from autodiff.core.machine import is_fusable
from autodiff.core.node import Node
from autodiff.transforms.scan import scan_p

LONGEST_LOOP = 1 << 21
"""The most entries that a `scan` inside a kernel may read and stack."""

ALONE, SMALL = "alone", "small"


class Region(NamedTuple):
    kind: Hashable
    """ALONE, SMALL or the number of rows."""
    nodes: list[Node]


def _is_small(node: Node) -> bool:
    """A loop is, however long it runs, if each of its steps is."""
    if node.primitive is scan_p:
        steps = node.params["body"].nodes
        return work(node) <= LONGEST_LOOP and all(x.primitive.view or _is_small(x) for x in steps)
    return work(node) <= SMALL_WORK and all(x.size <= LARGEST_SHARED for x in node.operands)


def partition(graph: Graph, rows: dict[Node, Rows]) -> list[Region]:
    """Regions in an order in which they can run.

    The kind with the most work waits until nothing else can go on, so that its regions are largest.
    """
    kinds: dict[Node, Hashable] = {}
    priority: dict[Hashable, float] = {ALONE: -2, SMALL: -1}
    users: dict[Node, list[Node]] = {node: [] for node in graph.nodes}
    waiting: dict[Node, int] = {}
    ready: dict[Hashable, list[Node]] = {}
    for node in graph.nodes:
        if node in rows:
            kind: Hashable = rows[node].length
            priority[kind] = priority.get(kind, 0) + work(node)
        elif node.primitive.name == "pick":
            kind = kinds[node.operands[0]]
        else:
            kind = SMALL if _is_small(node) and is_fusable(node) else ALONE
        kinds[node] = kind
        sources = {operand for operand in node.operands if operand in users}
        for source in sources:
            users[source].append(node)
        waiting[node] = len(sources)
        if not sources:
            ready.setdefault(kind, []).append(node)

    def lines_up(node: Node, inside: set[Node]) -> bool:
        return node not in rows or all(
            x not in inside or (at is not None and rows[x].result == at)
            for x, at in zip(node.operands, rows[node].operands, strict=True)
        )

    regions = []
    while ready:
        kind = min(ready, key=priority.__getitem__)
        stack, inside = ready.pop(kind), set()
        while stack:
            inside.add(node := stack.pop())
            for user in users[node]:
                waiting[user] -= 1
                if not waiting[user]:
                    joins = kinds[user] == kind and lines_up(user, inside)
                    (stack if joins else ready.setdefault(kinds[user], [])).append(user)
        regions.append(Region(kind, sorted(inside, key=lambda each: each.serial)))
    return regions

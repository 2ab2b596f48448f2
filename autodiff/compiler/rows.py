"""Choosing each node's axis of rows, and the graph that computes one row.

Each primitive's `axes` rule proves that row i of its result depends on row i of its operands alone,
or is a sum over the rows.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from autodiff.core.graph import Graph, reapply
from autodiff.core.machine import is_fusable
from autodiff.core.node import Node, Scope, Shape, constant
from autodiff.core.shapes import with_entry

LARGEST_SAMPLE = 1 << 15
LARGEST_SHARED = 1 << 18
_LARGEST_TOTAL = 2048
"""A larger sum over the rows is a matrix product that BLAS does better."""
_FEWEST_ROWS = 16
SMALL_WORK = 8192
"""Less work than this is done in one lane, together with its neighbours of any shape."""


Source = tuple[Node, int | None]
"""A node, and its axis of rows if it has one."""


class Rows(NamedTuple):
    """Where a node and its operands have the rows. None is for a sum, or for a shared operand."""

    length: int
    result: int | None
    operands: tuple[int | None, ...]


def _axes(node: Node) -> Sequence[Sequence[int | None]]:
    return node.primitive.axes(node) if node.primitive.axes and node.dtype is not None else []


def work(node: Node) -> int:
    """Roughly, the number of scalar operations."""
    if node.dtype is None:
        return sum(math.prod(spec.shape) for spec in (*node.shape, *node.operands))
    summed = {
        target: length
        for operand, targets in zip(node.operands, _axes(node), strict=False)
        for target, length in zip(targets, operand.shape, strict=True)
        if target is not None and target < 0
    }
    inputs = [
        0 if node.primitive.view else each.size for each in node.operands if each.dtype is not None
    ]
    return max(node.size * math.prod(summed.values()), *inputs, 1)


def row_options(node: Node) -> list[Rows]:
    """Each long axis that could be the node's rows."""
    axes, found = _axes(node), []
    for target in dict.fromkeys(target for targets in axes for target in targets):
        if target is None:
            continue
        places = [list(targets).index(target) if target in targets else None for targets in axes]
        lengths = [
            1 if at is None else x.shape[at] for x, at in zip(node.operands, places, strict=True)
        ]
        length = node.shape[target] if target >= 0 else max(lengths)
        if length >= _FEWEST_ROWS:
            mapped = [at if n == length else None for at, n in zip(places, lengths, strict=True)]
            found.append(Rows(length, target if target >= 0 else None, tuple(mapped)))
    return found


def one_row(shape: Shape, axis: int | None) -> Shape:
    return shape if axis is None else with_entry(shape, axis, 1)


def same_in_every_row(node: Node, axis: int | None) -> Node | None:
    """A constant's one row, if it needs no port."""
    if node.scope is not None or (axis is not None and node.value.strides[axis]):
        return None
    return node if axis is None else constant(node.value[(slice(None),) * axis + (slice(1),)])


def apply_to_row(node: Node, rows: Rows, operands: Sequence[Node]) -> Node:
    """The node's operation on one row, which keeps its axis, with length 1."""
    params = node.params
    if "shape" in params:
        params = {**params, "shape": one_row(params["shape"], rows.result)}
    return node.primitive(*operands, **params)


def sample_graph(
    nodes: Sequence[Node],
    rows: dict[Node, Rows],
    outputs: Sequence[Source],
    first_inputs: Sequence[Source] = (),
    is_built_in: Callable[[Node], bool] = lambda node: True,
) -> tuple[Graph, list[Source]]:
    """The nodes' graph for one row, and what each of its inputs is a row of, or all of."""
    inside: dict[Node, Any] = {}
    with Scope("the compiler") as scope:
        inputs = {(x, at): scope.input(one_row(x.shape, at), x.dtype) for x, at in first_inputs}

        def operand(node: Node, axis: int | None) -> Any:
            if node in inside:
                return inside[node]
            fixed = same_in_every_row(node, axis)
            if fixed is not None and not node.live and is_built_in(fixed):
                return fixed
            if (node, axis) not in inputs:
                inputs[node, axis] = scope.input(one_row(node.shape, axis), node.dtype)
            return inputs[node, axis]

        for node in nodes:
            if node in rows:
                operands = list(map(operand, node.operands, rows[node].operands))
                inside[node] = apply_to_row(node, rows[node], operands)
            else:
                inside[node] = reapply(node, [operand(each, None) for each in node.operands])
        results = [operand(*output) for output in outputs]
        return Graph(list(inputs.values()), results), list(inputs)


def _fits(node: Node, rows: Rows) -> bool:
    largest = _LARGEST_TOTAL if rows.result is None else LARGEST_SAMPLE * rows.length
    pairs = list(zip(node.operands, rows.operands, strict=True))
    if node.size > largest or any(
        x.size > (LARGEST_SHARED if at is None else LARGEST_SAMPLE * rows.length) for x, at in pairs
    ):
        return False
    with Scope("the compiler") as scope:
        fixed = [same_in_every_row(x, at) for x, at in pairs]
        operands = [
            scope.input(one_row(x.shape, at), x.dtype) if known is None else known
            for (x, at), known in zip(pairs, fixed, strict=True)
        ]
        return is_fusable(apply_to_row(node, rows, operands))


def choose_rows(graph: Graph) -> dict[Node, Rows]:
    """Axes that dataflow ties together form a class, and each node takes its busiest class."""
    options = {node: row_options(node) for node in graph.nodes}
    parents: dict[Any, Any] = {}

    def find(key: Any) -> Any:
        while (parent := parents.setdefault(key, key)) != key:
            parents[key] = parents[parent]
            key = parents[key]
        return key

    def members(node: Node, rows: Rows) -> list[tuple[Node, int]]:
        pairs = zip((node, *node.operands), (rows.result, *rows.operands), strict=True)
        return [(member, axis) for member, axis in pairs if axis is not None]

    for node, choices in options.items():
        for rows in choices:
            first, *others = members(node, rows)
            for other in others:
                parents[find(other)] = find(first)
    busy: dict[Any, int] = {}
    for node, choices in options.items():
        for root in {find(members(node, rows)[0]) for rows in choices}:
            busy[root] = busy.get(root, 0) + (0 if node.primitive.view else work(node))
    chosen: dict[Node, Rows] = {}
    for node, choices in options.items():
        ranked = []
        for position, rows in enumerate(choices):
            score = busy[find(members(node, rows)[0])]
            pairs = zip(node.operands, rows.operands, strict=True)
            follows = sum(
                x in chosen and at is not None and chosen[x].result == at for x, at in pairs
            )
            if score >= SMALL_WORK:
                ranked.append((-score * math.log(rows.length), -follows, position))
        for *_, position in sorted(ranked):
            if _fits(node, choices[position]):
                chosen[node] = choices[position]
                break
    # A class whose large nodes all went to a busier one is no longer worth a kernel.
    classes = {node: find(members(node, rows)[0]) for node, rows in chosen.items()}
    busy = dict.fromkeys(classes.values(), 0)
    for node, root in classes.items():
        busy[root] += 0 if node.primitive.view else work(node)
    return {node: rows for node, rows in chosen.items() if busy[classes[node]] >= SMALL_WORK}

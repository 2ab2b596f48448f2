"""From the graph of a whole batch to the graph that computes one row.

Each primitive's `axes` rule proves that row i of its result depends on row i of its operands alone,
or is a sum over the rows.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from autodiff.core.graph import Graph, reapply
from autodiff.core.node import Node, Scope, Shape, constant
from autodiff.core.shapes import with_entry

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

"""A linear graph as a sum of terms whose rows and columns are known, and a graph for the rest.

Slots go forwards from the inputs while each entry depends on few of them: through the gathers and
the elements' own arithmetic. Slots go backwards from the outputs through what remains: the scatters
and long sums, whose transposes are gathers and broadcasts. Where the two meet, each pair of slots
is a term. A path on which they cannot meet belongs to the rest.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from autodiff.compiler.passes.simplify import compact
from autodiff.core.graph import Graph, reapply
from autodiff.core.node import Node, Scope
from autodiff.primitives.elementwise import scale_both
from autodiff.primitives.structure import absent_like
from autodiff.sparsity.linear_maps import transposed
from autodiff.sparsity.slots import NotLocalError, Propagation, Slot, Tangent, of_inputs

_PLACING = {
    "add",
    "concat",
    "embed",
    "fill_absent",
    "put",
    "reshape",
    "scatter_add",
    "slice_assign",
    "sum",
    "transpose",
}

Edge = tuple[Node, int]
"""A node, and the position of one of its operands."""


class Term(NamedTuple):
    """Values to add to the matrix at (rows, columns), which count from 1, where `mask` holds."""

    rows: np.ndarray
    columns: np.ndarray
    mask: np.ndarray
    values: Node


def split(linear: Graph, one: Node) -> tuple[list[Term], Graph | None]:
    """The terms of a linear graph from one vector to another, and a graph for the rest or None."""
    (source,), (target,) = linear.inputs, linear.outputs
    propagation, readers = Propagation(one), _readers(linear)
    if target not in readers:
        return [], None
    tangents = _forwards(linear, propagation, readers)
    arrived: dict[Node, Tangent] = {target: of_inputs(target.size)}
    terms, passed, met = list[Term](), set[Edge](), set[Edge]()
    for node in [source, *linear.nodes][::-1]:
        edges = [edge for edge in readers[node] if edge in passed]
        is_whole = len(edges) == len(readers[node])
        try:
            cotangent = propagation.total(arrived.pop(node, []), node)
        except NotLocalError:
            continue
        if node in tangents and not (is_whole and _only_places(node)):
            pairs = itertools.product(cotangent, tangents[node])
            terms += [_product(propagation, node, *pair) for pair in pairs]
            met.update(edges)
        elif is_whole:
            seeded = [operand in readers for operand in node.operands]
            for at in itertools.compress(range(len(seeded)), seeded):
                with contextlib.suppress(NotLocalError):
                    back = propagation.run(_back(node, at, seeded), cotangent)
                    arrived.setdefault(node.operands[at], []).extend(back)
                    passed.add((node, at))
    return terms, None if target in tangents else _without(linear, met)


def _readers(linear: Graph) -> dict[Node, list[Edge]]:
    readers: dict[Node, list[Edge]] = {node: [] for node in (*linear.inputs, *linear.nodes)}
    for node in linear.nodes:
        for at, operand in enumerate(node.operands):
            if operand in readers:
                readers[operand].append((node, at))
    return readers


def _only_places(node: Node) -> bool:
    """Whether the node only puts values in place, which a backward slot passes for free."""
    name = node.operation
    if name == "slice":
        return 2 * node.size > node.operands[0].size
    return name in _PLACING and all(
        x.value is not None or x.dtype.kind == "f" for x in node.operands
    )


def _forwards(
    linear: Graph, propagation: Propagation, readers: dict[Node, list[Edge]]
) -> dict[Node, Tangent]:
    """The slots of each node that has any, but for the last nodes, which only place values."""
    last: set[Node] = set()
    for node in reversed(linear.nodes):
        if _only_places(node) and all(reader in last for reader, _ in readers[node]):
            last.add(node)
    tangents = {source: of_inputs(source.size) for source in linear.inputs}
    for node in linear.nodes:
        given: Any = {at: tangents.get(x) for at, x in enumerate(node.operands) if x in readers}
        if node not in last and None not in given.values():
            with contextlib.suppress(NotLocalError):
                tangents[node] = propagation.step(node, given)
    return tangents


def _back(node: Node, position: int, seeded: Sequence[bool]) -> Graph:
    """The graph from a node's cotangent to that of the operand at `position`."""
    rules = node.primitive
    if node.dtype is None or rules.axes is None:
        raise NotLocalError
    # A loop in a user's rule may give a partial derivative beside a tangent.
    is_linear = sum(seeded) == 1 or (rules.linear and rules.linear(seeded))
    if not is_linear or any(x.dtype.kind != "f" for x in itertools.compress(node.operands, seeded)):
        raise NotLocalError

    def alone(tangent: Node) -> Node:
        pairs = zip(node.operands, seeded, strict=True)
        operands = [absent_like(x) if flag else x for x, flag in pairs]
        operands[position] = tangent
        return reapply(node, operands)

    return transposed(alone, node.operands[position].spec)


def _product(propagation: Propagation, like: Node, left: Slot, right: Slot) -> Term:
    if left.values is None or right.values is None:
        values = propagation.values(right if left.values is None else left, like)
    else:
        values = scale_both(left.values, right.values)
    return Term(left.columns, right.columns, compact(left.mask & right.mask), values)


def _without(linear: Graph, edges: set[Edge]) -> Graph | None:
    """The sum over the paths that take none of `edges`, if there are any."""

    def step(node: Node, operands: list[Any]) -> Any:
        kept = [None if (node, at) in edges else x for at, x in enumerate(operands)]
        if all(new is None or new is old for new, old in zip(kept, node.operands, strict=True)):
            return None
        pairs = zip(kept, node.operands, strict=True)
        return reapply(node, [absent_like(old) if new is None else new for new, old in pairs])

    with Scope("a sparse derivative") as scope:
        inputs = [scope.input(*node.spec) for node in linear.inputs]
        (result,) = linear.interpret(inputs, step, lambda node: node)
        return None if result is None else Graph(inputs, [result])

"""A linear graph as a sum of terms whose rows and columns are known, and a graph for the rest.

Slots go forwards from the inputs while each entry depends on few of them: through the gathers and
the elements' own arithmetic. Slots go backwards from the outputs through what remains: the scatters
and long sums, whose transposes are gathers and broadcasts. Where the two meet, each pair of slots
is a term. A path on which they cannot meet belongs to the rest.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from autodiff.compiler.passes.simplify import compact
from autodiff.core.graph import Graph, reapply
from autodiff.core.node import Node, Scope
from autodiff.primitives.elementwise import scale_both
from autodiff.primitives.structure import absent_like
from autodiff.sparse.linear_maps import transposed
from autodiff.sparse.slots import NotLocalError, Propagation, Slot, Tangent, of_inputs

_PLACING = {
    "add",
    "clear",
    "concat",
    "embed",
    "fill_absent",
    "reshape",
    "scatter_add",
    "slice_assign",
    "sum",
    "transpose",
}

Edge = tuple[Node, int]
"""A node, and the position of one of its operands."""


class Term(NamedTuple):
    """Each of the values is added to the matrix, unless one of its three labels is 0."""

    rows: np.ndarray
    columns: np.ndarray
    mask: np.ndarray
    values: Node


def split(linear: Graph, one: Node) -> tuple[list[Term], Graph | None]:
    """For a graph from one vector to another. `one` is as for `Propagation`."""
    (source,), (target,) = linear.inputs, linear.outputs
    propagation, readers = Propagation(one), _readers(linear)
    if target not in readers:
        return [], None
    tangents = _forwards(linear, propagation, readers)
    arrived: dict[Node, Tangent] = {target: of_inputs(target.size)}
    passed: set[Edge] = set()
    terms, found = list[Term](), set[Edge]()
    for node in [source, *linear.nodes][::-1]:
        edges = [edge for edge in readers[node] if edge in passed]
        is_whole, slots = len(edges) == len(readers[node]), arrived.pop(node, [])
        if node in tangents and not (is_whole and _only_places(node)):
            with contextlib.suppress(NotLocalError):
                pairs = itertools.product(propagation.total(slots, node), tangents[node])
                terms += [_product(propagation, node, *pair) for pair in pairs]
                found.update(edges)
            continue
        if not is_whole:
            continue
        for at in (at for at, operand in enumerate(node.operands) if operand in readers):
            with contextlib.suppress(NotLocalError):
                given = propagation.total(slots, node)
                back = propagation.run(_back(node, at, readers.__contains__), given)
                arrived.setdefault(node.operands[at], []).extend(back)
                passed.add((node, at))
    return terms, None if target in tangents and not passed else _without(linear, found)


def _readers(linear: Graph) -> dict[Node, list[Edge]]:
    readers: dict[Node, list[Edge]] = {node: [] for node in (*linear.inputs, *linear.nodes)}
    for node in linear.nodes:
        for at, operand in enumerate(node.operands):
            if operand in readers:
                readers[operand].append((node, at))
    return readers


def _only_places(node: Node) -> bool:
    """Whether going backwards through it costs nothing, where forwards would copy the values."""
    name = node.primitive and node.primitive.name
    if name == "slice":
        return 2 * node.size > node.operands[0].size
    return name in _PLACING and all(
        x.value is not None or x.dtype.kind == "f" for x in node.operands
    )


def _forwards(
    linear: Graph, propagation: Propagation, readers: dict[Node, list[Edge]]
) -> dict[Node, Tangent]:
    """The tangents that there are slots for, short of the last nodes, which only place them."""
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


def _back(node: Node, position: int, is_linear: Callable[[Node], bool]) -> Graph:
    """From a node's cotangent to that of one operand."""
    if (
        node.dtype is None
        or node.primitive.axes is None
        or node.operands[position].dtype.kind != "f"
    ):
        raise NotLocalError

    def alone(tangent: Node) -> Node:
        operands = [absent_like(x) if is_linear(x) else x for x in node.operands]
        operands[position] = tangent
        return reapply(node, operands)

    return transposed(alone, node.operands[position].spec)


def _product(propagation: Propagation, like: Node, left: Slot, right: Slot) -> Term:
    factors = [slot.values for slot in (left, right) if slot.values is not None]
    values = (
        scale_both(*factors) if len(factors) == 2 else [*factors, propagation.values(left, like)][0]
    )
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

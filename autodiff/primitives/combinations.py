"""A sum of tangents with constant weights, which is how a high derivative holds its like terms."""

from __future__ import annotations

from collections.abc import Sequence

from autodiff.core.node import Node, constant
from autodiff.core.primitive import Primitive
from autodiff.primitives.elementwise import always, elementwise, scale, summed
from autodiff.primitives.structure import broadcast, sum_to


def _weighted(term: Node, weight: float) -> Node:
    return term if weight == 1 else scale(term, constant(term.dtype.type(weight)))


def _on_nodes(*terms: Node, weights: Sequence[float]) -> Node:
    return summed(map(_weighted, terms, weights))


def _tangent(node: Node, tangents: Sequence[Node | None]) -> Node:
    pairs = zip(tangents, node.params["weights"], strict=True)
    terms, weights = zip(*(pair for pair in pairs if pair[0] is not None), strict=True)
    return broadcast(combination(*terms, weights=weights), node.shape)


def _cotangent(node: Node, given: Node, wanted: Sequence[bool]) -> list[Node | None]:
    return [
        sum_to(_weighted(given, weight), term.shape) if flag else None
        for term, weight, flag in zip(node.operands, node.params["weights"], wanted, strict=True)
    ]


combination: Primitive = elementwise(
    "combination",
    formula=_on_nodes,
    partials=[None],
    tangent=_tangent,
    cotangent=_cotangent,
    reads=lambda operands: range(len(operands)),  # a later sum takes the terms over
    linear=always,
)
"""(*terms, weights=): the sum of `scale(term, weight)`, from the left."""

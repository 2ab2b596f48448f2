"""Keeps a high derivative small, by sharing equal nodes and collecting like terms.

The product rule doubles the terms at each order, but they repeat:

    (uv)'' = (u''v + u'v') + (u'v' + uv'') = u''v + 2 u'v' + uv''

Here a rule gets back the node that the graph already has for u'v', and its sums become one
`combination`. Order n then has n + 1 terms, as in a Taylor series.

Nodes are equal only if they apply one primitive to equal operands, and a stand-in equals nothing
else. So no step depends on which derivative made a node, and two cannot be confused.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from autodiff.core.graph import by_serial, history
from autodiff.core.node import Node, Nodes
from autodiff.core.primitive import Primitive, pick_all, watching
from autodiff.core.state import state
from autodiff.primitives.combinations import combination
from autodiff.primitives.elementwise import add, scale, scale_both
from autodiff.primitives.identity import identity, pick
from autodiff.primitives.quotients import div, over, over_p, through_divisor
from autodiff.transforms.path import Path


def is_plain(node: Node) -> bool:
    """Whether its rules are all in its primitive, with no body, hook or rule of the user's."""
    notes = node.notes
    has_notes = notes is not None and (notes.hooks or notes.retains or notes.rule or notes.released)
    return not (has_notes or any(map(callable, node.params.values())))


class Sharing:
    """Applies the tangent rules for one forward walk along `path`."""

    def __init__(self, path: Path, seeds: Sequence[Node | None]) -> None:
        self._names: dict[int, int] = {}
        self._firsts: dict[Hashable, int] = {}
        self._results: dict[Hashable, Any] = {}
        self._collecting = False
        self._oldest = min(map(by_serial, path.inputs), default=0)
        ends = [*path.outputs, *(seed for seed in seeds if seed is not None)]
        for node in history(ends, lambda node: node.serial > self._oldest):
            self._name(node)

    def tangent(self, node: Node, tangents: Sequence[Node | None], rule: Any = None) -> Any:
        """What `rule` gives, or else the node's own, made of shared nodes."""
        primitive = node.primitive
        # A linear rule makes no more terms, and the user's own sums must keep their grouping.
        is_linear = primitive.linear and primitive.linear([x is not None for x in tangents])
        self._collecting = primitive is combination or not is_linear
        with watching(self._apply):
            if primitive is over_p and None not in tangents:
                return _one_quotient(node, *tangents)
            return (rule or primitive.tangent)(node, tangents)

    def _name(self, node: Node) -> int:
        """A number that the node shares with those that may stand for it."""
        if node.serial not in self._names:
            key: Hashable = node.serial
            if node.value is not None and not node.live:
                key = node.spec, node.value.tobytes()
            elif node.serial > self._oldest and node.operands and is_plain(node):
                spelled = self._key(node.primitive, node.operands, node.params)
                if node.primitive is not identity and (node.scope or node.value is not None):
                    self._results.setdefault(spelled, node)
                # Two live nodes stay two, as each may be a stand-in or have its own kink.
                key = spelled if node.primitive is pick or not node.live else key
            self._names[node.serial] = self._firsts.setdefault(key, node.serial)
        return self._names[node.serial]

    def _key(self, primitive: Primitive, operands: Nodes, params: dict[str, Any]) -> Hashable:
        names = map(self._name, operands)
        return primitive, *(sorted(names) if primitive is scale_both else names), *params.items()

    def _apply(self, primitive: Primitive, operands: Nodes, params: dict[str, Any]) -> Any:
        if not state.recording:
            return primitive(*operands, **params)
        if primitive is through_divisor:  # as `over`, a quotient's terms gather in its numerator
            tangent, x, y = operands
            product = self._shared(scale, tangent, self._shared(div, x, y))
            return self._shared(over_p, product, y, factor=-1.0)
        if self._collecting and operands[0].dtype.kind == "f":
            if primitive is add or primitive is combination:
                return self._collected(operands, params.get("weights", (1.0, 1.0)))
            if primitive is scale and _is_minus_one(operands[1]):
                return self._collected(operands[:1], (-1.0,))
        return self._shared(primitive, *operands, **params)

    def _shared(self, primitive: Primitive, *operands: Node, **params: Any) -> Any:
        key = self._key(primitive, operands, params)
        if (found := self._results.get(key)) is None:
            found = self._results[key] = primitive(*operands, **params)
        return pick_all(found) if isinstance(found, Node) and found.dtype is None else found

    def _collected(self, sums: Nodes, factors: Sequence[float]) -> Node:
        terms: dict[int, Node] = {}
        weights: dict[int, float] = {}
        for node, factor in zip(sums, factors, strict=True):
            is_sum = node.primitive is combination and is_plain(node)
            parts = (node.operands, node.params["weights"]) if is_sum else ([node], [1.0])
            for term, weight in zip(*parts, strict=True):
                terms.setdefault(name := self._name(term), term)
                weights[name] = weights.get(name, 0) + factor * weight
        return self._shared(combination, *terms.values(), weights=tuple(weights.values()))


def _one_quotient(node: Node, of_tangent: Any, of_divisor: Any) -> Node:
    """The two terms of `over` with one division. Apart, each would split again at every order."""
    weights = node.params["factor"], -1.0
    numerator = combination(of_tangent, scale_both(of_divisor, node), weights=weights)
    return over(numerator, node.operands[1])


def _is_minus_one(node: Node) -> bool:
    return not (node.live or node.scope or node.shape) and node.value == -1

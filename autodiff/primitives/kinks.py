"""What a first derivative leaves out at a kink, so that a second derivative can restore it.

The slope of r = norm(x) is x / r, and is taken to be 0 at the origin. Its own derivative, 1 / r, is
infinite there, but in a smooth function of r it meets a factor that vanishes with r. So the first
derivative adds a `bend`, which has no value and marks the place. `transforms/limits.py` finds the
limit of the two factors' product. Eigenvalues that tie are alike, with their gap for r.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, Literal

import numpy as np

from autodiff.core.node import Node, constant, full
from autodiff.core.primitive import RESULT, Primitive
from autodiff.core.state import state
from autodiff.primitives.elementwise import (
    always,
    common_shape,
    elementwise,
    scale_both,
    summed,
    unchanged,
)
from autodiff.primitives.logic import where
from autodiff.primitives.quotients import nowhere
from autodiff.primitives.structure import broadcast, sum_to
from kernels_numba.absence import ABSENT

Kind = Literal["abs", "length", "pair", "turn"]
"""What a bend divides by: its `source`, or for a pair (i, j), source[j] - source[i].

A "turn" is a pair in the function itself, on the vectors of a decomposition. The diagonal of its
offset is a part of the values that only a function of the vectors can tell from their mean.

Where there is no limit, "abs" keeps its convention, and the others multiply by `inverse`.
"""

LIMITS: ContextVar[Mapping[int, Node]] = ContextVar("limits")
"""By serial, seed / divisor for each reverse bend on the path that is being walked."""


def _limit(node: Node) -> Node | None:
    return LIMITS.get({}).get(node.serial)


def _bend_tangent(node: Node, tangents: Sequence[Node | None]) -> Node | None:
    found, limit = None, _limit(node)
    if tangents[0] is not None:
        found = bend(tangents[0], *node.operands[1:], **node.params)
    if tangents[1] is not None and limit is not None:
        found = summed([found, broadcast(scale_both(tangents[1], limit), node.shape)])
    return found


def _bend_cotangent(node: Node, cotangent: Node, wanted: Sequence[bool]) -> list[Node | None]:
    (seed, offset, *others), limit = node.operands, _limit(node)
    found: list[Node | None] = [None] * 4
    if wanted[0]:
        params = {**node.params, "reverse": not node.params["reverse"]}
        found[0] = sum_to(bend(cotangent, offset, *others, **params), seed.shape)
    if wanted[1] and limit is not None:
        found[1] = sum_to(scale_both(cotangent, limit), offset.shape)
    return found


def _nothing(*operands: Any, **params: Any) -> Node:
    return full(common_shape(*(x.shape for x in operands)), ABSENT, operands[0].dtype)


bend: Primitive = elementwise(
    "bend",
    formula=_nothing,
    partials=[None],
    tangent=_bend_tangent,
    cotangent=_bend_cotangent,
    reads=lambda operands: range(4),
    linear=lambda flags: not any(flags[1:]),
)
"""(seed, offset, source, inverse, kind=, reverse=): seed * (the change in offset) / divisor.

`inverse` is 0 except at the kinks. If `reverse`, the seed is the cotangent of `source`. Otherwise
it is a tangent, and the result is added to the tangent of `source`.
"""

unknown_beyond: Primitive = elementwise(
    "unknown_beyond",
    formula=lambda x, order: full(x.shape, 0 if order >= 0 else np.nan, x.dtype),
    partials=[lambda x, order: unknown_beyond(x, order=max(order - 1, -1))],
)
"""0, as are its derivatives up to `order`. Higher ones are NaN."""

limit_term: Primitive = elementwise(
    "limit_term", formula=lambda x: x, partials=[lambda tangent: limit_term(tangent)], linear=always
)
"""What the limits add to a tangent, which is absent except at the kinks."""

settled = elementwise(
    "settled",
    formula=lambda x: x,
    partials=[unchanged],
    linear=always,
    reads=lambda operands: (RESULT,),
)
"""A result of abs, for a use that has its own remedy at 0 and needs no limit."""


def bent(derivative: Node, seed: Node, x: Node, length: Node, kind: Kind, reverse: bool) -> Node:
    """A tangent of a length of x, or a cotangent of x, with its bend where the length is 0."""
    if not (state.recording and x.live) or nowhere(at_zero := length.equals(0)):
        return derivative
    inverse = where(at_zero, np.nan, constant(length.dtype.type(0)))
    mark = bend(seed, x, length, inverse, kind=kind, reverse=reverse)
    return derivative + sum_to(mark, derivative.shape)


def length_rules(kind: Kind, slope: Callable[[Node, int, Node], Node]) -> dict[str, Any]:
    """For the length of its operands. `slope(node, position, seed)` has the convention at 0."""

    def term(node: Node, position: int, seed: Node, reverse: bool) -> Node:
        product = broadcast(slope(node, position, seed), node.shape)
        return bent(product, seed, node.operands[position], node, kind, reverse)

    def tangent(node: Node, tangents: Sequence[Node | None]) -> Node:
        return summed(term(node, at, x, False) for at, x in enumerate(tangents) if x is not None)

    def cotangent(node: Node, given: Node, wanted: Sequence[bool]) -> list[Node | None]:
        return [
            sum_to(term(node, at, given, True), x.shape) if wanted[at] else None
            for at, x in enumerate(node.operands)
        ]

    return {
        "tangent": tangent,
        "cotangent": cotangent,
        "reads": lambda operands: range(RESULT, len(operands)),
    }

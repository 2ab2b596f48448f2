"""Products in which a weight of 0 wins over an infinite factor, and still has its own slope."""

from __future__ import annotations

from collections.abc import Callable

from autodiff.core.node import Node
from autodiff.core.primitive import Primitive
from autodiff.primitives.elementwise import elementwise, scale
from autodiff.primitives.logic import where
from autodiff.primitives.quotients import over
from autodiff.primitives.transcendental import exp, log, log1p


def _ignored(x: Node, y: Node) -> Node:
    return x.equals(0) & y.equals(y)


def _through_divisor(tangent: Node, x: Node, y: Node, result: Node) -> Node:
    return over(scale(tangent, result), where(x.equals(0) & y.equals(0), 1, y), -1.0)


weighted_inverse = elementwise(
    "weighted_inverse",
    formula=lambda x, y: where(_ignored(x, y), 0, x / y),
    partials=[lambda tangent, y: over(tangent, y), _through_divisor],
)
"""x / y, and 0 where x is 0, unless y is NaN."""


def _weighted_log(name: str, logarithm: Primitive, shift: Callable[[Node], Node]) -> Primitive:
    return elementwise(
        name,
        formula=lambda x, y: where(_ignored(x, y), 0, x * logarithm(y)),
        partials=[lambda y: logarithm(y), lambda x, y: weighted_inverse(x, shift(y))],
    )


xlogy = _weighted_log("xlogy", log, lambda y: y)
xlog1py = _weighted_log("xlog1py", log1p, lambda y: y + 1)

weighted_exp = elementwise(
    "weighted_exp",
    formula=lambda x, y: where(x.equals(0), 0, x * exp(y)),
    partials=[lambda y: exp(y), lambda result: result],
)
"""x * exp(y), and 0 for x = 0 even if y is NaN, as in SciPy's logsumexp."""

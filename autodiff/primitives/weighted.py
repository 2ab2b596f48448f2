"""Products in which a weight of 0 wins over an infinite factor, and still has its own slope."""

from __future__ import annotations

from collections.abc import Callable

from autodiff.core.node import Node
from autodiff.core.primitive import Primitive
from autodiff.primitives.elementwise import elementwise
from autodiff.primitives.logic import where
from autodiff.primitives.powers import raise_to
from autodiff.primitives.transcendental import exp, log, log1p


def _ignored(x: Node, y: Node) -> Node:
    return x.equals(0) & y.equals(y)


def _divide(x: Node, y: Node, times: int) -> Node:
    """One division at a time, as y**times may be out of range where the result is not."""
    quotient = x
    for _ in range(times):
        quotient = quotient / y
    return where(_ignored(x, y), 0, quotient)


weighted_inverse: Primitive = elementwise(
    "weighted_inverse",
    formula=_divide,
    partials=[
        lambda y, times: raise_to(1 / y, times, precise=False),
        lambda x, y, times: weighted_inverse(x, y, times=times + 1) * -times,
    ],
)
"""x / y**times"""


def _weighted_log(name: str, logarithm: Primitive, shift: Callable[[Node], Node]) -> Primitive:
    return elementwise(
        name,
        formula=lambda x, y: where(_ignored(x, y), 0, x * logarithm(y)),
        partials=[lambda y: logarithm(y), lambda x, y: weighted_inverse(x, shift(y), times=1)],
    )


xlogy = _weighted_log("xlogy", log, lambda y: y)
xlog1py = _weighted_log("xlog1py", log1p, lambda y: y + 1)

weighted_exp = elementwise(
    "weighted_exp",
    formula=lambda x, y: where(x.equals(0), 0, x * exp(y)),
    partials=[lambda y: exp(y), lambda result: result],
)
"""x * exp(y), and 0 for x = 0 even if y is NaN, as in SciPy's logsumexp."""

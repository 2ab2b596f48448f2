"""Elementwise arithmetic. `add` is with its family, whose rules need it."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from autodiff.core.node import Node, constant
from autodiff.core.primitive import Primitive
from autodiff.primitives.elementwise import always, elementwise, one_at_a_time, scale, unchanged
from autodiff.primitives.reverse_steps import fused_rule
from kernels_numba.lanes import Lanes


def negated(tangent: Node) -> Node:
    """Plain negation would swap absent entries with zeros."""
    return scale(tangent, constant(tangent.dtype.type(-1)))


def _sign(x: Lanes) -> Lanes:
    return (x > 0).select(1, (x < 0).select(-1, abs(x)))


def _quotient_slope(x: Any, y: Any, order: int) -> Any:
    """Each step moves the same way, so none leaves the range unless the last does."""
    slope, reciprocal = x / y, 1 / y
    for step in range(1, order + 1):
        slope = slope * (reciprocal * -step)
    return slope


neg = elementwise("neg", np.negative, operator.neg, partials=[negated], linear=always)
sub = elementwise("sub", np.subtract, operator.sub, partials=[unchanged, negated], linear=always)
mul = elementwise(
    "mul",
    np.multiply,
    operator.mul,
    partials=[lambda y: y, lambda x: x],
    cotangent=fused_rule("multiply", "xy"),
    linear=one_at_a_time,
)
div = elementwise(
    "div",
    np.divide,
    operator.truediv,
    partials=[lambda y: 1 / y, lambda x, y: quotient_slope(x, y, order=1)],
    linear=lambda flags: not flags[1],
)
quotient_slope: Primitive = elementwise(
    "quotient_slope",
    _quotient_slope,
    formula=_quotient_slope,
    partials=[
        lambda y, order: quotient_slope(constant(y.dtype.type(1)), y, order=order),
        lambda x, y, order: quotient_slope(x, y, order=order + 1),
    ],
)
"""The derivative of x / y in y, of some order."""

square = elementwise("square", np.square, lambda x: x * x, partials=[lambda x: 2 * x])
sqrt = elementwise(
    "sqrt", np.sqrt, lambda x: x.intrinsic("sqrt"), partials=[lambda result: 0.5 * (1 / result)]
)
sign = elementwise("sign", np.sign, _sign)
absolute = elementwise("abs", np.abs, abs, partials=[lambda x: sign(x)])

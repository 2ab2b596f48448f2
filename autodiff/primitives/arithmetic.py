"""Elementwise arithmetic. `add` is with its family, whose rules need it."""

from __future__ import annotations

import operator

import numpy as np

from autodiff.core.node import Node, constant
from autodiff.primitives.elementwise import always, elementwise, one_at_a_time, scale, unchanged
from autodiff.primitives.reverse_steps import fused_rule
from kernels_numba.lanes import Lanes


def negated(tangent: Node) -> Node:
    """Plain negation would swap absent entries with zeros."""
    return scale(tangent, constant(tangent.dtype.type(-1)))


def _sign(x: Lanes) -> Lanes:
    return (x > 0).select(1, (x < 0).select(-1, abs(x)))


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
    partials=[lambda y: 1 / y, lambda y, result: -result * (1 / y)],
    linear=lambda flags: not flags[1],
)
square = elementwise("square", np.square, lambda x: x * x, partials=[lambda x: 2 * x])
sqrt = elementwise(
    "sqrt", np.sqrt, lambda x: x.intrinsic("sqrt"), partials=[lambda result: 0.5 * (1 / result)]
)
sign = elementwise("sign", np.sign, _sign)
absolute = elementwise("abs", np.abs, abs, partials=[lambda x: sign(x)])

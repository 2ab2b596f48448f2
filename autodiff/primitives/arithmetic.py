"""Elementwise arithmetic. `add` is with its family, whose rules need it, and `div` with its own."""

from __future__ import annotations

import operator

import numpy as np

from autodiff.primitives.elementwise import (
    always,
    elementwise,
    negated,
    one_at_a_time,
    scale,
    unchanged,
)
from autodiff.primitives.kinks import length_rules
from autodiff.primitives.quotients import div as div
from autodiff.primitives.quotients import over
from autodiff.primitives.reverse_steps import fused_rule
from kernels_numba.lanes import Lanes


def _sign(x: Lanes) -> Lanes:
    return (x > 0).select(1, (x < 0).select(-1, abs(x)))


neg = elementwise(
    "neg",
    np.negative,
    operator.neg,
    partials=[negated],
    linear=always,
    fold=lambda algebra, x: algebra.negate(x),
    cost=0,
)
sub = elementwise(
    "sub",
    np.subtract,
    operator.sub,
    partials=[unchanged, negated],
    linear=always,
    fold=lambda algebra, x, y: algebra.on_indices(operator.sub, x, y),
)
mul = elementwise(
    "mul",
    np.multiply,
    operator.mul,
    partials=[lambda y: y, lambda x: x],
    cotangent=fused_rule("multiply", "xy"),
    linear=one_at_a_time,
    fold=lambda algebra, x, y, rounded=True: algebra.multiply(x, y, rounded),
)
square = elementwise(
    "square",
    np.square,
    lambda x: x * x,
    partials=[lambda x: 2 * x],
    fold=lambda algebra, x: algebra.multiply(x, x),
)
sqrt = elementwise(
    "sqrt",
    np.sqrt,
    lambda x: x.intrinsic("sqrt"),
    partials=[lambda tangent, result: over(tangent, result, 0.5)],
    cost=8,
)
sign = elementwise("sign", np.sign, _sign)
absolute = elementwise(
    "abs",
    np.abs,
    abs,
    partials=[lambda x: sign(x)],
    **length_rules("abs", lambda node, position, seed: scale(seed, sign(node.operands[0]))),
)

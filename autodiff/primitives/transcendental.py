"""Exponentials, logarithms and trigonometry."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from autodiff.core.node import Node
from autodiff.core.primitive import Primitive, fast_path
from autodiff.primitives.arithmetic import square
from autodiff.primitives.elementwise import elementwise
from autodiff.primitives.logic import isinf, where
from autodiff.primitives.quotients import over
from autodiff.primitives.reverse_steps import fused_rule
from kernels_numba import logistic, vector_math

exp = elementwise("exp", np.exp, vector_math.exp, partials=[lambda result: result])
log = elementwise("log", np.log, vector_math.log, partials=[lambda tangent, x: over(tangent, x)])
sin = elementwise("sin", np.sin, vector_math.sin, partials=[lambda x: cos(x)])
cos: Primitive = elementwise("cos", np.cos, vector_math.cos, partials=[lambda x: -sin(x)])
# 1 - tanh**2 would cancel to nothing in the tails.
tanh = elementwise(
    "tanh",
    np.tanh,
    vector_math.tanh,
    partials=[lambda x: _slope_of_tanh(x)],
    cotangent=fused_rule("tanh", "x"),
)
sech_squared: Primitive = elementwise(
    "sech_squared",
    logistic.sech_squared,
    vector_math.sech_squared,
    partials=[lambda x, result: -2 * tanh(x) * result],
)
_slope_of_tanh: Callable[[Node], Node] = fast_path(sech_squared, 1)
sigmoid = elementwise(
    "sigmoid",
    logistic.sigmoid,
    vector_math.sigmoid,
    partials=[lambda x: sigmoid_slope(x)],
    cotangent=fused_rule("sigmoid", "x"),
)
# 1 - 2 sigmoid(x) would cancel near 0.
sigmoid_slope: Primitive = elementwise(
    "sigmoid_slope",
    logistic.sigmoid_slope,
    vector_math.sigmoid_slope,
    partials=[lambda x, result: tanh(x * -0.5) * result],
)
# result + 1 would cancel to nothing in the lower tail.
expm1 = elementwise("expm1", np.expm1, vector_math.expm1, partials=[lambda x: exp(x)])
log1p = elementwise(
    "log1p", np.log1p, vector_math.log1p, partials=[lambda tangent, x: over(tangent, 1 + x)]
)


def _lead(x: Node, y: Node) -> Node:
    """x - y, with equal infinities counted as a tie."""
    return where(x.equals(y) & isinf(x), 0, x - y)


logaddexp = elementwise(
    "logaddexp",
    np.logaddexp,
    vector_math.logaddexp,
    partials=[lambda x, y: sigmoid(_lead(x, y)), lambda x, y: sigmoid(-_lead(x, y))],
)
logaddexp2 = elementwise(
    "logaddexp2",
    np.logaddexp2,
    vector_math.logaddexp2,
    partials=[
        lambda x, y: sigmoid(_lead(x, y) * math.log(2)),
        lambda x, y: sigmoid(_lead(x, y) * -math.log(2)),
    ],
)
exp2 = elementwise(
    "exp2", np.exp2, vector_math.exp2, partials=[lambda result: math.log(2) * result]
)
log2 = elementwise(
    "log2",
    np.log2,
    vector_math.log2,
    partials=[lambda tangent, x: over(tangent, x, math.log2(math.e))],
)
log10 = elementwise(
    "log10",
    np.log10,
    vector_math.log10,
    partials=[lambda tangent, x: over(tangent, x, math.log10(math.e))],
)
tan = elementwise("tan", np.tan, vector_math.tan, partials=[lambda result: 1 + square(result)])
sinh = elementwise("sinh", np.sinh, vector_math.sinh, partials=[lambda x: cosh(x)])
cosh: Primitive = elementwise("cosh", np.cosh, vector_math.cosh, partials=[lambda x: sinh(x)])

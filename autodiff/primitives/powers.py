"""Powers, with derivatives that are right at a zero base and at a zero exponent."""

from __future__ import annotations

import math

import numpy as np

from autodiff.core.node import Node, constant, full
from autodiff.core.primitive import Primitive
from autodiff.primitives.arithmetic import sqrt, square
from autodiff.primitives.elementwise import elementwise, scale
from autodiff.primitives.logic import where
from autodiff.primitives.quotients import nowhere, over, scale_steeply
from autodiff.primitives.transcendental import log
from kernels_numba import vector_math
from kernels_numba.small_powers import small_power

_LARGEST_UNROLLED = 32


def _falling_factorial(y: Node, order: int, derivative: int) -> Node:
    """A derivative of y (y - 1) ... (y - order + 1), by the product rule: its zeros stay exact."""
    if derivative == order:
        return constant(y.dtype.type(math.factorial(order)))
    found = y if order == 1 else _falling_factorial(y, order - 1, derivative) * (y - (order - 1))
    if derivative:
        found = found + derivative * _falling_factorial(y, order - 1, derivative - 1)
    return found


def _power_slope(x: Node, y: Node, in_base: int, in_exponent: int) -> Node:
    """x**(y - in_base) times a polynomial in log(x)."""
    lowered = power(x, y - in_base if in_base else y)
    factor = _falling_factorial(y, in_base, 0)
    if not in_exponent:
        return where(factor.equals(0), 0, factor * lowered)
    logarithm = log(x)
    for count in range(1, in_exponent + 1):
        factor = factor * logarithm
        if count <= in_base:
            factor = factor + math.comb(in_exponent, count) * _falling_factorial(y, in_base, count)
    # A power that vanishes outweighs any logarithm.
    return where(lowered.equals(0) & (x >= 0), 0, factor * lowered)


def _through_base(
    tangent: Node, x: Node, y: Node, result: Node, in_base: int, in_exponent: int
) -> Node:
    """The tangent times the slope in x, without a negative power that is out of range."""

    def times_base() -> Node:
        found = (y - in_base) * result
        if in_exponent:
            lower = power_slope(x, y, in_base=in_base, in_exponent=in_exponent - 1)
            found = found + in_exponent * lower
        return found

    slope = power_slope(x, y, in_base=in_base + 1, in_exponent=in_exponent)
    negative = y < in_base
    steep = negative if nowhere(negative) else negative & x.differs(0)
    return scale_steeply(tangent, slope, steep, x, times_base)


def _through_small_power(tangent: Node, x: Node, result: Node, exponent: float) -> Node:
    if exponent < 0:
        return over(scale(tangent, result), x, exponent)
    return scale(tangent, exponent * raise_to(x, exponent - 1, precise=False))


power: Primitive = elementwise(
    "pow",
    np.power,
    vector_math.power,
    partials=[
        lambda tangent, x, y, result: _through_base(tangent, x, y, result, 0, 0),
        lambda x, y: power_slope(x, y, in_base=0, in_exponent=1),
    ],
)
power_slope: Primitive = elementwise(
    "power_slope",
    formula=_power_slope,
    partials=[
        _through_base,
        lambda x, y, in_base, in_exponent: power_slope(
            x, y, in_base=in_base, in_exponent=in_exponent + 1
        ),
    ],
)
"""The derivative of x**y of these orders in x and in y."""

cbrt = elementwise(
    "cbrt", np.cbrt, vector_math.cbrt, partials=[lambda result: square(1 / result) * (1 / 3)]
)
small_power_p = elementwise(
    "small_power",
    lambda x, exponent, precise: np.power(x, exponent),
    small_power,
    partials=[_through_small_power],
    prebuilt=False,
)


def raise_to(x: Node, exponent: float, precise: bool = True) -> Node:
    """x to a fixed power. Unless `precise`, a kernel may round once for each multiplication."""
    if exponent == 0:
        return full(x.shape, 1, x.dtype)
    if exponent == 1:
        return x
    if exponent == 2:
        return square(x)
    if exponent == 0.5:
        return sqrt(x)
    if exponent == -1:
        return 1 / x
    if abs(exponent) <= _LARGEST_UNROLLED and (2 * exponent) % 1 == 0:
        return small_power_p(x, exponent=float(exponent), precise=precise)
    return power(x, constant(x.dtype.type(exponent)))

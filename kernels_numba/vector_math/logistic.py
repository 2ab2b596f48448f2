"""tanh, the sigmoid and their slopes, from g = e / (1 + e) with e = exp(-|x|) or exp(-2|x|).

As g <= 1/2, neither 1 - g nor g - g**2 cancels, so the tails are relatively accurate.
"""

from __future__ import annotations

from kernels_numba.lanes import Lanes
from kernels_numba.vector_math import binary, exponential
from kernels_numba.vector_math.sharing import shared

# e is held times 2**_LIFT, so that it is never subnormal.
_LIFT = 64


def _lower_tail(x: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """(g, factor, q) for x <= 0, with exp(x) = factor * (1 + q) / 2**_LIFT."""
    bounded = binary.at_least(x, exponential.LOWEST[x.dtype.itemsize] - 2)
    q, _, field = exponential.reduce(bounded, binary.bias(x) + _LIFT)
    factor = binary.power_of_two(field)
    lifted = factor.multiply_add(q, factor)
    return lifted / (lifted + 2.0**_LIFT), factor, q


@shared
def _tanh_tail(x: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    return _lower_tail(abs(x) * -2)


@shared
def _sigmoid_tail(x: Lanes) -> Lanes:
    return _lower_tail(-abs(x))[0]


def tanh(x: Lanes) -> Lanes:
    g, lifted, q = _tanh_tail(x)
    factor = lifted * 2.0**-_LIFT
    # tanh|x| = (1 - e) * (1 - g)
    below_one = factor.multiply_add(q, factor - 1)
    return below_one.multiply_add(g, -below_one).intrinsic("copysign", x)


def sech_squared(x: Lanes) -> Lanes:
    """The slope of tanh."""
    g = _tanh_tail(x)[0]
    return g.multiply_add(-g, g) * 4


def sigmoid(x: Lanes) -> Lanes:
    g = _sigmoid_tail(x)
    return (x < 0).select(g, 1 - g)


def sigmoid_slope(x: Lanes) -> Lanes:
    g = _sigmoid_tail(x)
    return g.multiply_add(-g, g)

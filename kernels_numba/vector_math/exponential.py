"""exp and expm1, from exp(x) = 2**n * exp(r) with |r| <= log(2) / 2."""

from __future__ import annotations

import math

from kernels_numba.lanes import Lanes
from kernels_numba.vector_math import binary
from kernels_numba.vector_math.series import pieces, polynomial

_LOG_TWO = "0.69314718055994530941723212145817656807550013436026"
# The first piece is short enough for its product with any exponent to be exact.
LOG_TWO = {8: pieces(_LOG_TWO, 42, 53), 4: pieces(_LOG_TWO, 16, 24)}

# (exp(r) - 1 - r) / r**2 on [-0.3466, 0.3466]
CURVATURE = {
    8: (
        0.5000000000000001,
        0.16666666666666669,
        0.041666666666624136,
        0.008333333333330063,
        0.001388888891720967,
        0.00019841269863050506,
        2.4801521302241082e-05,
        2.7557268464831627e-06,
        2.7620085455018414e-07,
        2.510038319586702e-08,
    ),
    4: (0.5, 0.16666576, 0.041666556, 0.008363178, 0.0013926182),
}

# Beyond these, exp is 0 or infinite.
LOWEST = {8: -746.0, 4: -105.0}
HIGHEST = {8: 710.0, 4: 89.0}


def reduce(x: Lanes, offset: int) -> tuple[Lanes, Lanes, Lanes]:
    """(q, n, field) with exp(x) = 2**n * (1 + q); the low bits of field are n + offset."""
    n, field = binary.nearest(x, 1 / math.log(2), offset)
    high, low = LOG_TWO[x.dtype.itemsize]
    r = n.multiply_add(-low, n.multiply_add(-high, x))
    return (r * r).multiply_add(polynomial(r, CURVATURE[x.dtype.itemsize]), r), n, field


def clamp(x: Lanes) -> Lanes:
    return binary.at_most(binary.at_least(x, LOWEST[x.dtype.itemsize]), HIGHEST[x.dtype.itemsize])


def exp(x: Lanes) -> Lanes:
    q, n, fields = reduce(clamp(x), 2 * binary.bias(x))
    return binary.scale(q + 1, n, fields)


def expm1(x: Lanes) -> Lanes:
    bounded = binary.at_most(binary.at_least(x, -50), HIGHEST[x.dtype.itemsize])
    # Half of the result is formed, since 2**n can overflow where the result does not.
    q, _, field = reduce(bounded, binary.bias(x) - 1)
    factor = binary.power_of_two(field)
    half = factor.multiply_add(q, factor - 0.5)
    # Halving would cost a subnormal its last bit, and -0.0 its sign.
    return (abs(x) < 2.0**-60).select(x, half + half)

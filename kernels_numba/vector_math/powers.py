"""x**y = exp(y * log|x|). The product reaches 745, so the logarithm needs ten extra bits."""

from __future__ import annotations

import math

import numpy as np

from kernels_numba import target
from kernels_numba.lanes import Lanes
from kernels_numba.vector_math import binary, exponential, logarithm
from kernels_numba.vector_math.series import pieces, polynomial

# As functions of s**2 on [0, 0.02944]: (2 * atanh(s) - 2 * s) / s**3, to 37 bits,
_CUBIC = (0.6666666655445466, 0.40000121874506667, 0.2855081687937602, 0.2333057432907243)
# and (2 * atanh(s) - 2 * s - 2/3 * s**3) / s**5.
_QUINTIC = (
    0.4,
    0.28571428571429364,
    0.22222222221655907,
    0.181818183353876,
    0.15384594963074136,
    0.13334804663624336,
    0.11706237148816372,
    0.11723170160799075,
)
_TWO_THIRDS = pieces("2/3", 53, 53)


def power(x: Lanes, y: Lanes) -> Lanes:
    if not target.has_fused_multiply_add():  # exact products would cost more than the call
        return x.library_call("pow", y)
    base = abs(x)
    magnitude = (_double if x.dtype.itemsize == 8 else _single)(base, y)
    magnitude = ((y == 0) | (base == 1)).select(1, magnitude)
    half = y * 0.5
    whole = y.intrinsic("trunc") == y
    odd = whole & (half.intrinsic("trunc") != half)
    signed = odd.select(magnitude.intrinsic("copysign", x), magnitude)
    return ((x < 0) & (x > -math.inf) & ~whole).select(math.nan, signed)


def _single(base: Lanes, y: Lanes) -> Lanes:
    mantissa, k = (part.astype(np.float64) for part in binary.split(base))
    product = logarithm.combine(mantissa - 1, k, _CUBIC) * y.astype(np.float64)
    product = binary.at_most(binary.at_least(product, -200), 200)
    n, field = binary.nearest(product, 1 / math.log(2), binary.bias(product))
    r = n.multiply_add(-math.log(2), product)
    growth = polynomial(r, (1, 1, *exponential.CURVATURE[4]))
    return (growth * binary.power_of_two(field)).astype(np.float32)


def _double(base: Lanes, y: Lanes) -> Lanes:
    high, low = long_logarithm(base)
    product, error = _exact_product(y, high)
    # Out of range, the error may be huge or NaN.
    error = (abs(product) < 746).select(y.multiply_add(low, error), 0)
    product = exponential.clamp(product)
    n, fields = binary.nearest(product, 1 / math.log(2), 2 * binary.bias(y))
    first, second = exponential.LOG_TWO[8]
    r, r_low = _exact_sum(n.multiply_add(-first, product), n.multiply_add(-second, error))
    # Only the last addition rounds noticeably, so that 3.0**2.0 is exactly 9.
    head, tail = _exact_sum(r.like(1), r)
    curvature = polynomial(r, exponential.CURVATURE[8])
    tail = (r * r).multiply_add(curvature, r_low.multiply_add(head, tail))
    return binary.scale(head + tail, n, fields)


def long_logarithm(x: Lanes) -> tuple[Lanes, Lanes]:
    """log(x) as an unevaluated sum, to about 63 bits."""
    mantissa, k = binary.split(x)
    f = mantissa - 1
    divisor, divisor_low = _exact_sum(f.like(2), f)
    reciprocal = 1 / divisor
    s = f * reciprocal
    s_low = (-s).multiply_add(divisor_low, (-s).intrinsic("fma", divisor, f)) * reciprocal

    square, square_low = _exact_product(s, s)
    cube, cube_low = _exact_product(square, s)
    cubic, low = _exact_product(cube, s.like(_TWO_THIRDS[0]))
    low = square_low.multiply_add(s, cube_low).multiply_add(_TWO_THIRDS[0], low)
    low = cube.multiply_add(_TWO_THIRDS[1], low)
    # The slope of 2 * atanh(s) is 2 * (1 + s**2 + s**4 + ...).
    low = (s_low + s_low).multiply_add(square.multiply_add(square, square) + 1, low)

    first, second = exponential.LOG_TWO[8]
    high, first_error = _exact_sum(k * first, s + s)
    high, second_error = _exact_sum(high, cubic)
    low = k.multiply_add(second, low) + (first_error + second_error)
    low = cube.multiply_add(square * polynomial(square, _QUINTIC), low)
    high, low = _exact_sum(high, low)
    return (abs(k) < math.inf).select(high, k), low


def _exact_sum(larger: Lanes, smaller: Lanes) -> tuple[Lanes, Lanes]:
    rounded = larger + smaller
    return rounded, (larger - rounded) + smaller


def _exact_product(a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    rounded = a * b
    return rounded, a.intrinsic("fma", b, -rounded)

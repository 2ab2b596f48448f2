"""log and log1p, from log(2**k * (1 + f)) = k * log(2) + 2 * atanh(s) with s = f / (2 + f)."""

from __future__ import annotations

import math
from collections.abc import Sequence

from kernels_numba.lanes import Lanes
from kernels_numba.vector_math import binary, exponential
from kernels_numba.vector_math.series import polynomial

# (2 * atanh(s) - 2 * s) / s**3 as a function of s**2, on [0, 0.02944]
CUBIC = {
    8: (
        0.666666666666667,
        0.3999999999989945,
        0.28571428626001427,
        0.22222211130560726,
        0.18182889433757515,
        0.15331711346672997,
        0.14616576421644387,
    ),
    4: (0.66666687, 0.39988777, 0.29580045),
}


def combine(f: Lanes, k: Lanes, cubic: Sequence[float]) -> Lanes:
    """log(2**k * (1 + f))"""
    s = f / (f + 2)
    square = s * s
    # 2 * s = f - s * f, which leaves the rounding of s in the smaller term only.
    rest = square.multiply_add(polynomial(square, cubic), -f)
    return s.multiply_add(rest, k.multiply_add(math.log(2), f))


def log(x: Lanes) -> Lanes:
    mantissa, k = binary.split(x)
    return combine(mantissa - 1, k, CUBIC[x.dtype.itemsize])


def log1p(x: Lanes) -> Lanes:
    mantissa, k = binary.split(x + 1)
    # Where k is not 0 the result exceeds 1/3 in size, so rounding 1 + x costs under 1.5 ulp.
    f = ((k == 0) & (mantissa > 0)).select(x, mantissa - 1)
    return (x == 0).select(x, combine(f, k, CUBIC[x.dtype.itemsize]))


def logaddexp(x: Lanes, y: Lanes) -> Lanes:
    larger, gap = larger_and_gap(x, y)
    return larger + log1p(exponential.exp(gap))


def larger_and_gap(x: Lanes, y: Lanes) -> tuple[Lanes, Lanes]:
    """max(x, y) and -|x - y|, which is 0 for equal infinities too."""
    return (x > y).select(x, y), (x == y).select(0, -abs(x - y))

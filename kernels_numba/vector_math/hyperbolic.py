"""sinh and cosh, from exp(|x|) / 2, and the inverse hyperbolic functions, from log1p."""

from __future__ import annotations

import math

from kernels_numba.lanes import Lanes
from kernels_numba.vector_math import binary, exponential
from kernels_numba.vector_math.logarithm import log1p
from kernels_numba.vector_math.series import polynomial
from kernels_numba.vector_math.sharing import shared

# Taylor's series of (sinh(x) - x) / x**3 in x**2, for |x| < 1
_CUBIC = {
    size: [1 / math.factorial(n) for n in range(3, end, 2)] for size, end in ((8, 21), (4, 13))
}
# Beyond this, both arcsinh(x) and arccosh(x) round to log1p(x) + log(2).
_HUGE = 2.0**60


@shared
def _halves(x: Lanes) -> tuple[Lanes, Lanes]:
    """exp(|x|) / 2 and exp(-|x|) / 2. The first is finite a little beyond where exp is."""
    bounded = binary.at_most(abs(x), exponential.HIGHEST[x.dtype.itemsize] + 1)
    q, n, fields = exponential.reduce(bounded, 2 * binary.bias(x) - 1)
    rising = binary.scale(q + 1, n - 1, fields)
    return rising, 0.25 / rising


def cosh(x: Lanes) -> Lanes:
    rising, falling = _halves(x)
    return rising + falling


def sinh(x: Lanes) -> Lanes:
    rising, falling = _halves(x)
    square = x * x
    series = (x * square).multiply_add(polynomial(square, _CUBIC[x.dtype.itemsize]), x)
    return (square < 1).select(series, (rising - falling).intrinsic("copysign", x))


def _log1p_or_asymptote(x: Lanes, excess: Lanes) -> Lanes:
    huge = x > _HUGE
    return log1p(huge.select(x, excess)) + huge.select(x.like(math.log(2)), 0)


def arcsinh(x: Lanes) -> Lanes:
    size = abs(x)
    excess = size + x * x / (x.multiply_add(x, 1).intrinsic("sqrt") + 1)
    return _log1p_or_asymptote(size, excess).intrinsic("copysign", x)


def arccosh(x: Lanes) -> Lanes:
    t = (x < 1).select(math.nan, x - 1)
    return _log1p_or_asymptote(x, t + t.multiply_add(t, t + t).intrinsic("sqrt"))


def arctanh(x: Lanes) -> Lanes:
    size = abs(x)
    return (log1p((size + size) / (1 - size)) * 0.5).intrinsic("copysign", x)

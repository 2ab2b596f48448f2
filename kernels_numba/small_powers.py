"""x to a small whole or half-whole power that is known in advance, by multiplication."""

from __future__ import annotations

import math

from kernels_numba import target, vector_math
from kernels_numba.lanes import Lanes

_ROUNDINGS_ALLOWED = 4


def _multiply_out(x: Lanes, count: int) -> Lanes:
    result = x
    for digit in bin(count)[3:]:
        result = result * result * x if digit == "1" else result * result
    return result


def _multiply_out_compensated(x: Lanes, count: int) -> Lanes:
    """The same products, carrying each one's rounding error along."""
    high, low = x, x.like(0)
    for digit in bin(count)[3:]:
        product = high * high
        high, low = product, (high + high).multiply_add(low, high.intrinsic("fma", high, -product))
        if digit == "1":
            product = high * x
            high, low = product, low.multiply_add(x, high.intrinsic("fma", x, -product))
    return ((abs(high) < math.inf) & (high != 0)).select(high + low, high)


def small_power(x: Lanes, exponent: float, precise: bool) -> Lanes:
    """Within 4 ulp if `precise`, unless x**abs(exponent) leaves the normal range."""
    count, half = int(abs(exponent)), exponent % 1 != 0
    # pow has no sign for a fractional exponent, even at -0 and -inf.
    base = (x == -math.inf).select(math.inf, x + 0.0) if half else x
    if not precise or count - 1 + 2 * half + (exponent < 0) <= _ROUNDINGS_ALLOWED:
        result = _multiply_out(base, count)
    elif target.has_fused_multiply_add():
        result = _multiply_out_compensated(base, count)
    else:
        return vector_math.power(x, x.like(exponent))
    if half:
        result = result * base.intrinsic("sqrt") if count else base.intrinsic("sqrt")
    return 1 / result if exponent < 0 else result

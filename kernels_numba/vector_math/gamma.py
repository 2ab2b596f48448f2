"""log|Gamma| and its derivatives: Stirling's series, a recurrence up to it, and reflection."""

from __future__ import annotations

import functools
import math
from fractions import Fraction
from typing import Any

from kernels_numba.vector_math.portable import (
    branch,
    in_float64,
    log,
    polynomial,
    power,
    rint,
    sine_and_cosine_of_pi,
    where,
)

_BERNOULLI = "1/6", "-1/30", "1/42", "-1/30", "5/66", "-691/2730", "7/6", "-3617/510", "43867/798"
"""Those of even index, from 2."""

# log(Gamma(2 + f)) / f on [-1/2, 1/2]
_NEAR_TWO = (
    0.42278433509846713, 0.3224670334241132, -0.06735230105319563, 0.02058080842778338,
    -0.007385551028935545, 0.002890510330865901, -0.0011927539009983087, 0.0005096695196526673,
    -0.00022315497746292723, 9.945761692157133e-05, -4.4923727564247656e-05, 2.050601970174762e-05,
    -9.45628851510172e-06, 4.3828545383846665e-06, -1.9743106888421067e-06, 9.242852225162277e-07,
    -5.811277768921246e-07, 2.7475390051909663e-07,
)  # fmt: skip
_LAST_SMALL = 8


@functools.cache
def _stirling(order: int) -> list[float]:
    """B(2k) (2k + order - 1)! / (2k)!, for polygamma of that order; log(Gamma) is order -1."""
    return [
        float(Fraction(number) * math.factorial(2 * k + order - 1) / math.factorial(2 * k))
        for k, number in enumerate(_BERNOULLI, 1)
    ]


def _log_gamma(x: Any) -> Any:
    """For x >= 0. Small arguments move to the root at 2, so both roots are relatively accurate."""
    whole = rint(x)

    def small() -> Any:
        rest = x - whole
        product = where(whole == 0, x * (x + 1), where(whole == 1, x, 1.0))
        for step in range(2, _LAST_SMALL):
            product = where(whole > step, product * (rest + step), product)
        moved = log(product)
        return rest * polynomial(rest, _NEAR_TWO) + where(whole < 2, -moved, moved)

    def large() -> Any:
        inverse = 1 / x
        correction = inverse * polynomial(inverse * inverse, _stirling(-1))
        return (x - 0.5) * (log(x) - 1) + (correction + (math.log(2 * math.pi) - 1) / 2)

    return branch(whole <= _LAST_SMALL, small, large)


@in_float64
def gammaln(x: Any) -> Any:
    size = abs(x)
    direct = _log_gamma(size)

    def reflected() -> Any:
        # Gamma(x) Gamma(-x) = -pi / (x sin(pi x)). For a tiny x, that is -Gamma(-x)**2.
        product = abs(sine_and_cosine_of_pi(x)[0]) * (size / math.pi)
        return where((size < 1e-20) | (size == math.inf), direct, -log(product) - direct)

    return branch(x < 0, reflected, lambda: direct)


def _right_polygamma(x: Any, order: int) -> Any:
    """(-1)**(order + 1) polygamma(order, x) for x >= 0, where order! / x**(order + 1) leads."""
    steps, factorial = 10 + order, float(math.factorial(order))
    moved = x + steps
    inverse = 1 / moved
    series = inverse * (factorial / 2 + inverse * polynomial(inverse * inverse, _stirling(order)))
    first, *others = (power(1 / (x + step), order + 1) for step in reversed(range(steps)))
    near = sum(others, first)
    if order == 0:
        return near - log(moved) + series
    return near * factorial + (series + factorial / order) * power(inverse, order)


@functools.cache
def _cotangent(order: int) -> list[int]:
    """The coefficients of (-d/du)**order cot(u) in powers of cot(u). None is negative."""
    if order == 0:
        return [0, 1]
    slope = [k * each for k, each in enumerate(_cotangent(order - 1))][1:]
    return [low + high for low, high in zip([*slope, 0, 0], [0, 0, *slope], strict=True)]


@in_float64
def polygamma(x: Any, order: int) -> Any:
    """At a pole it has SciPy's value: the limit from the right, or NaN for digamma below 0."""
    sign = 1 if order % 2 else -1
    right = _right_polygamma(where(x < 0, 1 - x, abs(x)), order)

    def reflected() -> Any:
        sine, cosine = sine_and_cosine_of_pi(x)
        cotangent = cosine / sine
        even = polynomial(cotangent * cotangent, list(map(float, _cotangent(order)[::-2][::-1])))
        poles = (even if order % 2 else even * cotangent) * math.pi ** (order + 1)
        return where(sine == 0, math.inf if order else math.nan, poles - right * sign)

    return branch(x < 0, reflected, lambda: right) * sign

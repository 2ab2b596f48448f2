"""Every derivative of sinc and of I0, whose textbook forms divide by x."""

from __future__ import annotations

import functools
import math
from fractions import Fraction
from typing import Any

from kernels_numba.vector_math.portable import (
    branch,
    exp,
    in_float64,
    polynomial,
    sine_and_cosine_of_pi,
    sqrt,
    where,
)

_NEGLIGIBLE = 1e-17


@in_float64
def sinc(x: Any, order: int) -> Any:
    """With u = pi x, the derivatives g of sin(u) / u obey u g(k) + k g(k - 1) = sin(u + k pi/2).

    That is stable upwards for a large u, and downwards, from any start, for a small one.
    """
    angle, (sine, cosine) = x * math.pi, sine_and_cosine_of_pi(x)
    if order == 0:
        return where(x == 0, 1.0, sine / angle)
    turns, limit = (sine, cosine, -sine, -cosine), (order + 1) / 2

    def upwards() -> Any:
        inverse, found = 1 / angle, 0.0
        for k in range(order + 1):
            found = (turns[k % 4] - k * found) * inverse
        return found

    def downwards() -> Any:
        start, damping, found = order, 1.0, 0.0
        while damping > _NEGLIGIBLE:
            start += 1
            damping *= limit / start
        for k in range(start, order, -1):
            found = (turns[k % 4] - angle * found) * (1 / k)
        return found

    return branch(abs(angle) < limit, downwards, upwards) * math.pi**order


def _limit(order: int) -> int:
    """Where the asymptotic series of I0 takes over, and also how many of its terms are needed."""
    return 22 + order


@functools.cache
def _taylor(order: int) -> list[float]:
    """I0 = sum (x/2)**2m / m!**2, differentiated. The powers rise by two, from 0 or 1."""
    found, total, m = [], 0.0, (order + 1) // 2
    while True:
        found.append(math.perm(2 * m, order) / (4**m * math.factorial(m) ** 2))
        term = found[-1] * float(_limit(order)) ** (2 * m - order)
        total, m = total + term, m + 1
        if term < _NEGLIGIBLE * total:
            return found


@functools.cache
def _asymptotic(order: int) -> list[float]:
    """The derivative of I0, times sqrt(2 pi x) / exp(x), in powers of 1 / x."""
    terms = [Fraction(1)]
    for k in range(1, _limit(order)):
        terms.append(terms[-1] * (2 * k - 1) ** 2 / (8 * k))
    for _ in range(order):
        terms[1:] = [each - terms[k] * (2 * k + 1) / 2 for k, each in enumerate(terms[1:])]
    return list(map(float, terms))


@in_float64
def i0(x: Any, order: int) -> Any:
    size = abs(x)

    def near() -> Any:
        even = polynomial(x * x, _taylor(order))
        return even * x if order % 2 else even

    def far() -> Any:
        root = exp(size * 0.5)  # exp(x) overflows before I0 does
        found = polynomial(1 / size, _asymptotic(order)) / sqrt(size * math.tau) * root * root
        return where(x < 0, -found, found) if order % 2 else found

    return branch(size < _limit(order), near, far)

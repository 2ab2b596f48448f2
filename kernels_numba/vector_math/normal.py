"""The Gaussian, all its derivatives, and its integrals erf, erfc and ndtr."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from kernels_numba.vector_math.portable import branch, exp, in_float64, polynomial, where

_FARTHEST = 40.0
"""Beyond this, even exp(-x**2 / 2) is 0."""

# erf(x) / x as a function of x**2, on [0, 1/4]
_CENTRE = (
    1.1283791670955126, -0.37612638903183476, 0.11283791670925353, -0.026866170632887928,
    0.00522397737302147, -0.0008548297753674966, 0.00012053335124353741, -1.4845849259707869e-05,
    1.4725865480556744e-06,
)  # fmt: skip
# (1 + 2 x) erfc(x) exp(x**2) as a function of (x - 4) / (x + 4), on [-7/9, 9/11]
_TAIL = (
    1.2329951186255526, -0.13962111684056236, 0.015379652102616959, 0.0680970542546724,
    -0.10103906603613395, 0.09373283499913788, -0.06633036581629001, 0.037167515523464,
    -0.016197734007833038, 0.0050319701151808355, -0.0007577736465760026, -0.00019925750608180227,
    0.0001506232775125809, -2.439616923701209e-05, -1.1226644947862108e-05, 5.702343597845965e-06,
    3.023821719158374e-07, -8.139272977363791e-07, 6.471619259359008e-08, 9.906555140538785e-08,
    -1.1422191049640822e-08, -8.305592220716431e-09,
)  # fmt: skip


def _bounded(x: Any) -> Any:
    return where(x > _FARTHEST, _FARTHEST, where(x < -_FARTHEST, -_FARTHEST, x))


def _bell(x: Any, rate: float) -> Any:
    """exp(-rate x**2). Rounding x**2 would cost three digits, so x is split: high**2 is exact."""
    high = x.astype(np.float32).astype(np.float64)
    rest = (high - x) * (high + x) * rate
    return exp(high * high * -rate) * polynomial(rest, (1.0, 1.0, 1 / 2, 1 / 6))


@in_float64
def gaussian(x: Any, rate: float, order: int) -> Any:
    """A derivative of exp(-rate x**2), for a rate of 1 or 1/2, by Hermite's recurrence."""
    x = _bounded(x)
    before, factor = 0.0, 1.0
    for step in range(order):
        before, factor = factor, (x * factor + step * before) * (-2 * rate)
    return _bell(x, rate) * factor


def _centre(x: Any) -> Any:
    return x * polynomial(x * x, _CENTRE)


def _tail(x: Any, rate: float) -> Any:
    """erfc(sqrt(rate) |x|), where that argument is at least 1/2."""
    size = abs(_bounded(x))
    scaled = size * math.sqrt(rate)
    return polynomial((scaled - 4) / (scaled + 4), _TAIL) / (2 * scaled + 1) * _bell(size, rate)


def _complement(x: Any, rate: float) -> Any:
    def far() -> Any:
        tail = _tail(x, rate)
        return where(x < 0, 2 - tail, tail)

    scaled = x * math.sqrt(rate)
    return branch(abs(scaled) < 0.5, lambda: 1 - _centre(scaled), far)


@in_float64
def erf(x: Any) -> Any:
    def far() -> Any:
        size = 1 - _tail(x, 1.0)
        return where(x < 0, -size, size)

    return branch(abs(x) < 0.5, lambda: _centre(x), far)


@in_float64
def erfc(x: Any) -> Any:
    return _complement(x, 1.0)


@in_float64
def ndtr(x: Any) -> Any:
    return _complement(-x, 0.5) * 0.5

"""The sigmoid on arrays, and every derivative of it and of tanh, accurate in both tails."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from kernels_numba import vector_math


def sigmoid(x: Any) -> Any:
    decay = np.exp(-np.abs(x))
    return np.where(x < 0, decay, 1) / (1 + decay)


def sigmoid_slope(x: Any) -> Any:
    decay = np.exp(-np.abs(x))
    return decay / np.square(1 + decay)


def sech_squared(x: Any) -> Any:
    return np.square(np.reciprocal(np.cosh(x)))


class Curve(NamedTuple):
    """A function f with f' = u and f'' = -2 r t u, where t = tanh(r x) and t**2 = 1 - u / r**2.

    The `rate` r is 1 for tanh and 1/2 for the sigmoid. Each derivative is u times a polynomial in
    u, and times t if its order is even, so nothing cancels in the tails or at 0. `slope` and
    `tanh` decide what kind of value it works on.
    """

    rate: float
    slope: Callable[[Any], Any]
    tanh: Callable[[Any], Any]

    def derivatives(self, x: Any, orders: Sequence[int]) -> list[Any]:
        slope, odd, found = self.slope(x), None, []
        for order in orders:
            result = slope
            if order > 1:
                *lower, factor = _coefficients(self.rate, order)
                for coefficient in reversed(lower):
                    factor = factor * slope + coefficient
                result = slope * factor
            if order % 2 == 0:
                if odd is None:
                    odd = self.tanh(x if self.rate == 1 else x * self.rate)
                result = result * odd
            found.append(result)
        return found


@functools.cache
def _coefficients(rate: float, order: int) -> tuple[float, ...]:
    """Of u, u**2 and so on, in the derivative of that order."""
    if order == 1:
        return (1.0,)
    before = _coefficients(rate, order - 1)
    # (u**k)' = -2 r k t u**k
    own = [-2 * rate * power * each for power, each in enumerate(before, 1)]
    if order % 2 == 0:
        return tuple(own)
    # (t u**k)' = -2 r k u**k + (2 k + 1) u**(k + 1) / r
    raised = [(2 * power + 1) * each / rate for power, each in enumerate(before, 1)]
    return tuple(map(sum, zip([*own, 0.0], [0.0, *raised], strict=True)))


ON_ARRAYS = {"sigmoid": Curve(0.5, sigmoid_slope, np.tanh), "tanh": Curve(1, sech_squared, np.tanh)}
ON_LANES = {
    "sigmoid": Curve(0.5, vector_math.sigmoid_slope, vector_math.tanh),
    "tanh": Curve(1, vector_math.sech_squared, vector_math.tanh),
}

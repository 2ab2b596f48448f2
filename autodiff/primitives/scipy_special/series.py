"""Taylor series in the shapes a and b of a distribution, cut off at a degree in each.

A series is an array: entry [p, q] has the coefficients of da**p db**q, for a vector of points.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

Degrees = tuple[int, int]

_STEP = 1 / 24
_PLACES = np.arange(-92, 50) * _STEP
_DISTANCES = np.exp(np.sinh(_PLACES) * math.pi / 2)[:, None]
_WEIGHTS = _DISTANCES * np.cosh(_PLACES)[:, None] * (_STEP * math.pi / 2)
"""The double-exponential rule on (0, inf), for an integrand that falls over a length near 1."""

_MOST_POINTS = 256
"""At once, which keeps the table of integrands in the cache."""


def tabulated(degrees: Degrees, size: int, coefficient: Callable[[int, int], Any]) -> np.ndarray:
    found = np.empty((degrees[0] + 1, degrees[1] + 1, size))
    for p, q in np.ndindex(found.shape[:2]):
        found[p, q] = coefficient(p, q)
    return found


def affine(degrees: Degrees, value: np.ndarray, in_a: float = 0, in_b: float = 0) -> np.ndarray:
    terms = {(0, 0): value, (1, 0): in_a, (0, 1): in_b}
    return tabulated(degrees, value.size, lambda p, q: terms.get((p, q), 0))


def product(first: np.ndarray, *others: np.ndarray) -> np.ndarray:
    for other in others:
        found = np.empty_like(first)
        for p, q in np.ndindex(first.shape[:2]):
            found[p, q] = (first[: p + 1, : q + 1] * other[p::-1, q::-1]).sum(axis=(0, 1))
        first = found
    return first


def exponential(degrees: Degrees, size: int, derivative: Callable[[int, int], Any]) -> np.ndarray:
    """exp(f - f(a, b)), from the derivatives of f."""

    def coefficient(p: int, q: int) -> Any:
        return derivative(p, q) / (math.factorial(p) * math.factorial(q)) if p or q else 0

    exponent = tabulated(degrees, size, coefficient)
    found = one = affine(degrees, np.ones(size))
    for power in range(sum(degrees), 0, -1):
        found = one + product(found, exponent) / power
    return found


def integral(
    degrees: Degrees, length: np.ndarray, exponent: Callable[..., Any], *vectors: np.ndarray
) -> np.ndarray:
    """The series of the integral of exp(f + da g + db h) over s > 0.

    `exponent(s, *vectors)` gives f, g and h. f is concave, and falls from 0 by about 1 within
    `length`.
    """

    def part(length: Any, *vectors: Any) -> np.ndarray:
        value, in_a, in_b = exponent(_DISTANCES * length, *vectors)
        weights = np.exp(value) * _WEIGHTS

        def moment(p: int, q: int) -> Any:
            terms = np.where(weights == 0, 0, weights * in_a**p * in_b**q)
            return terms.sum(axis=0) * length / (math.factorial(p) * math.factorial(q))

        return tabulated(degrees, length.size, moment)

    starts = range(0, max(length.size, 1), _MOST_POINTS)
    parts = [part(*(x[at : at + _MOST_POINTS] for x in (length, *vectors))) for at in starts]
    return np.concatenate(parts, axis=-1)


def last_derivative(series: np.ndarray) -> np.ndarray:
    return series[-1, -1] * math.prod(math.factorial(count - 1) for count in series.shape[:2])

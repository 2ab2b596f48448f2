"""The beta function, whose derivatives are differences of polygamma functions."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from autodiff.core.primitive import Primitive
from autodiff.primitives.scipy_special.family import by_cases, on_arrays, scipy
from autodiff.primitives.special import polygamma
from kernels_numba.vector_math import gamma

_BERNOULLI = scipy.bernoulli(18)


def rise_of_polygamma(x: Any, step: Any, order: int) -> Any:
    """polygamma(order, x + step) - polygamma(order, x), on vectors. A short step loses nothing."""

    def directly(x: Any, step: Any) -> Any:
        return gamma.polygamma(x + step, order=order) - gamma.polygamma(x, order=order)

    def term_by_term(x: Any, step: Any) -> Any:
        """The recurrence up to Stirling's series, with the change of each power of x."""

        def fall(x: Any, power: int) -> Any:
            return -np.expm1(-power * np.log1p(step / x)) * x**-power

        count, factorial = 10 + order, float(math.factorial(order))
        moved = x + count
        total = factorial * sum(fall(x + k, order + 1) for k in range(count))
        total += factorial / 2 * fall(moved, order + 1)
        total += factorial / order * fall(moved, order) if order else np.log1p(step / moved)
        for k in range(2, len(_BERNOULLI), 2):
            weight = math.factorial(k + order - 1) / math.factorial(k)
            total += _BERNOULLI[k] * weight * fall(moved, k + order)
        return total * (-1) ** order

    return by_cases(abs(step) < x / 8, term_by_term, directly, x, step)


polygamma_rise: Primitive = on_arrays(
    "polygamma_rise",
    rise_of_polygamma,
    [
        lambda x, y, order: polygamma_rise(x, y, order=order + 1),
        lambda x, y, order: polygamma(x + y, order=order + 1),
    ],
)


def _betaln(a: Any, b: Any) -> Any:
    """log|beta(a, b)|, without SciPy's cancellation where only one shape is large."""

    def lopsided(a: Any, b: Any) -> Any:
        small, large, total = np.minimum(a, b), np.maximum(a, b), a + b
        rise = (large - 0.5) * np.log1p(small / large) + small * (np.log(total) - 1)
        return scipy.gammaln(small) - rise - (stirling_error(total) - stirling_error(large))

    small, large = np.minimum(a, b), np.maximum(a, b)
    is_lopsided = (small > 0) & (large > 100) & (large < np.inf) & (small < large / 8)
    return by_cases(is_lopsided, lopsided, scipy.betaln, a, b)


def stirling_error(x: Any) -> Any:
    """What Stirling's formula leaves of log(Gamma(x)), for x of 10 or more."""
    return sum(_BERNOULLI[k] / (k * (k - 1)) * x ** (1 - k) for k in range(2, len(_BERNOULLI), 2))


betaln = on_arrays(
    "betaln",
    _betaln,
    [lambda x, y: -polygamma_rise(x, y, order=0), lambda x, y: -polygamma_rise(y, x, order=0)],
)
beta = on_arrays(
    "beta",
    scipy.beta,
    [
        lambda x, y, result: -result * polygamma_rise(x, y, order=0),
        lambda x, y, result: -result * polygamma_rise(y, x, order=0),
    ],
)

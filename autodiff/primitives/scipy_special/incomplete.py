"""The incomplete gamma and beta functions, with derivatives of any order in every argument.

A derivative in the shapes alone integrates over the nearer tail, where nothing cancels. One in x is
that of the density. Both are taken as series in the shapes, with any pole at a shape of 0 kept
apart as a rational factor.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from autodiff.core.node import Node
from autodiff.core.primitive import Primitive
from autodiff.primitives.scipy_special import series
from autodiff.primitives.scipy_special.beta import rise_of_polygamma, stirling_error
from autodiff.primitives.scipy_special.family import by_cases, on_arrays, scipy
from autodiff.primitives.scipy_special.series import Degrees, affine, product
from kernels_numba.vector_math.gamma import polygamma

_LARGE_SHAPE = 30


def _log_poisson(a: Any, x: Any) -> Any:
    """log(x**a exp(-x) / Gamma(a + 1)). For a large a, the three logarithms would cancel."""
    excess = x - a
    ratio = np.where(abs(excess) < a / 2, np.log1p(excess / a), np.log(x / a))
    large = a * ratio - excess - np.log(math.tau * a) / 2 - stirling_error(a)
    return np.where(a > _LARGE_SHAPE, large, a * np.log(x) - x - scipy.gammaln(a + 1))


def _gamma_factor(a: Any, x: Any, degrees: Degrees) -> np.ndarray:
    """The series of x**a / Gamma(a + 1), over its value."""
    return series.exponential(
        degrees, a.size, lambda p, q: (np.log(x) if p == 1 else 0) - polygamma(a + 1, order=p - 1)
    )


def _falling(degrees: Degrees, shape: Any, count: int, in_a: int, in_b: int) -> list[np.ndarray]:
    """The factors of (shape - 1) (shape - 2) ..."""
    return [affine(degrees, shape - k, in_a, in_b) for k in range(1, count + 1)]


def _times(logarithm: Any, factors: list[np.ndarray]) -> Any:
    """exp(logarithm) times a derivative of the factors' product, and 0 where either is 0."""
    size, weight = np.exp(logarithm), series.last_derivative(product(*factors))
    return np.where((size == 0) | (weight == 0), 0, size * weight)


def _sum_of_powers(terms: list[Any]) -> Any:
    """The sum of the terms, in which the last infinite one, the steepest pole, prevails."""
    total = sum(terms)
    for term in terms:
        total = np.where(np.isinf(term), term, total)
    return total


def _gamma_density(a: Any, x: Any, in_a: int, order: int) -> Any:
    """A derivative of the density, by Leibniz's rule on x**(a - 1) exp(-x)."""
    degrees, inside, terms = (in_a, 0), _log_poisson(a, x), []
    common = product(_gamma_factor(a, x, degrees), affine(degrees, a, 1))
    for k in range(order + 1):
        at_zero = scipy.xlogy(a - 1 - k, 0) - scipy.gammaln(a + 1)
        logarithm = np.where(x == 0, at_zero, inside - (k + 1) * np.log(x))
        term = _times(logarithm, [common, *_falling(degrees, a, k, 1, 0)])
        terms.append(term * math.comb(order, k) * (-1) ** (order - k))
    return _sum_of_powers(terms)


def _gamma_in_shape(a: Any, x: Any, in_a: int) -> Any:
    """A derivative of gammainc in a alone, as an integral over log(t / x)."""
    degrees = in_a, 0

    def tail(a: Any, x: Any, sign: int) -> np.ndarray:
        def exponent(s: Any, a: Any, x: Any) -> Any:
            return a * sign * s - x * np.expm1(sign * s), sign * s, 0

        return series.integral(degrees, 1 / (abs(a - x) + np.sqrt(x)), exponent, a, x)

    def lower(a: Any, x: Any) -> np.ndarray:
        """P(a, x) = P(a + 1, x) + x**a exp(-x) / Gamma(a + 1)"""
        return affine(degrees, np.ones_like(x)) + x * tail(a + 1, x, -1)

    def upper(a: Any, x: Any) -> np.ndarray:
        return -product(affine(degrees, a, 1), tail(a, x, 1))

    rest = by_cases(x < a + 1, lower, upper, a, x)
    return _times(_log_poisson(a, x), [_gamma_factor(a, x, degrees), rest])


def _gammainc(a: Any, x: Any, upper: bool, in_a: int, in_x: int) -> Any:
    if not (in_a or in_x):
        return (scipy.gammaincc if upper else scipy.gammainc)(a, x)
    found = _gamma_density(a, x, in_a, in_x - 1) if in_x else _gamma_in_shape(a, x, in_a)
    found = np.where((x == np.inf) | (a == np.inf), 0, -found if upper else found)
    return np.where((a >= 0) & (x >= 0) & (a + x > 0), found, np.nan)


def _log_binomial(a: Any, b: Any, x: Any, y: Any) -> Any:
    """log(x**a y**b Gamma(a + b + 1) / (Gamma(a + 1) Gamma(b + 1))), where y = 1 - x."""
    total = a + b
    return _log_poisson(a, total * x) + _log_poisson(b, total * y) - _log_poisson(total, total)


def _beta_factor(a: Any, b: Any, x: Any, y: Any, degrees: Degrees) -> np.ndarray:
    """The series of x**a y**b / (a B(a, b)), over the exponential of `_log_binomial`."""
    total = a + b

    def of_logarithm(p: int, q: int) -> Any:
        if p and q:
            return polygamma(total + 1, order=p + q - 1)
        own, other, near, far = (a, b, x, y) if p else (b, a, y, x)
        rise = rise_of_polygamma(own + 1, other, p + q - 1)
        return rise + np.where(far < 0.5, np.log1p(-far), np.log(near)) if p + q == 1 else rise

    def of_share(p: int, q: int) -> Any:
        """b / (a + b)"""
        if not (p or q):
            return b / total
        weight = b * math.comb(p + q - 1, q) - a * math.comb(p + q - 1, p)
        return weight / total * (-total) ** -(p + q)

    share = series.tabulated(degrees, a.size, of_share)
    return product(series.exponential(degrees, a.size, of_logarithm), share)


def _beta_density(a: Any, b: Any, x: Any, degrees: Degrees, order: int) -> Any:
    """A derivative of the density, by Leibniz's rule on x**(a - 1) (1 - x)**(b - 1)."""
    y, terms = 1 - x, []
    common = product(_beta_factor(a, b, x, y, degrees), affine(degrees, a, 1))
    inside, scale = _log_binomial(a, b, x, y), -scipy.betaln(a + 1, b + 1) - np.log1p(a + b)
    for k in range(order + 1):
        others = order - k
        at_ends = scipy.xlogy(a - 1 - k, x) + scipy.xlogy(b - 1 - others, y) + scale
        logarithm = inside - (k + 1) * np.log(x) - (others + 1) * np.log(y)
        factors = [common, *_falling(degrees, a, k, 1, 0), *_falling(degrees, b, others, 0, 1)]
        term = _times(np.where(x * y == 0, at_ends, logarithm), factors)
        terms.append(term * math.comb(order, k) * (-1) ** others)
    return np.where(x < 0.5, _sum_of_powers(terms), _sum_of_powers(terms[::-1]))


def _lower_beta(a: Any, b: Any, x: Any, y: Any, degrees: Degrees) -> Any:
    """I(a, b) = I(a + 1, b) + x**a y**b / (a B(a, b)). The integral is over the log of the odds."""

    def exponent(s: Any, a: Any, b: Any, x: Any, y: Any) -> Any:
        change = x * np.expm1(-s)
        in_a = -np.log1p(y * np.expm1(s))
        in_b = -np.where(change > -0.5, np.log1p(change), np.log(y + x * np.exp(-s)))
        return (a + 1) * in_a + b * in_b, in_a, in_b

    length = 1 / (abs((a + 1) * y - b * x) + np.sqrt((a + b + 1) * x * y))
    tail = series.integral(degrees, length, exponent, a, b, x, y)
    rest = affine(degrees, np.ones_like(x)) + x * product(affine(degrees, a + b, 1, 1), tail)
    return _times(_log_binomial(a, b, x, y), [_beta_factor(a, b, x, y, degrees), rest])


def beta_in_shapes(a: Any, b: Any, x: Any, y: Any, degrees: Degrees) -> Any:
    """A derivative of betainc(a, b, x) in a and b, on vectors. y is 1 - x."""
    return by_cases(
        x * (b + 1) < y * (a + 1),
        lambda a, b, x, y: _lower_beta(a, b, x, y, degrees),
        lambda a, b, x, y: -_lower_beta(b, a, y, x, degrees[::-1]),
        *(a, b, x, y),
    )


def _betainc(a: Any, b: Any, x: Any, upper: bool, orders: tuple[int, int, int]) -> Any:
    if not any(orders):
        return (scipy.betaincc if upper else scipy.betainc)(a, b, x)
    if orders[2]:
        found = _beta_density(a, b, x, orders[:2], orders[2] - 1)
    else:
        found = beta_in_shapes(a, b, x, 1 - x, orders[:2])
    return np.where((a > 0) & (b > 0) & (x >= 0) & (x <= 1), -found if upper else found, np.nan)


gammainc: Primitive = on_arrays(
    "gammainc",
    _gammainc,
    [
        lambda x, y, upper, in_a, in_x: gammainc(x, y, upper=upper, in_a=in_a + 1, in_x=in_x),
        lambda x, y, upper, in_a, in_x: gammainc(x, y, upper=upper, in_a=in_a, in_x=in_x + 1),
    ],
)
"""(a, x, upper=, in_a=, in_x=): a derivative of gammainc, or if `upper` of gammaincc."""


def _partial_of_betainc(position: int) -> Any:
    def partial(x: Node, y: Node, z: Node, upper: bool, orders: tuple[int, ...]) -> Node:
        raised = tuple(order + (at == position) for at, order in enumerate(orders))
        return betainc(x, y, z, upper=upper, orders=raised)

    return partial


betainc: Primitive = on_arrays("betainc", _betainc, [*map(_partial_of_betainc, range(3))])
"""(a, b, x, upper=, orders=): a derivative of betainc, or if `upper` of betaincc."""

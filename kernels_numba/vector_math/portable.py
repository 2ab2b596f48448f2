"""Operations on either `Lanes` or NumPy values, so that a special function is written once."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kernels_numba.lanes import Lanes
from kernels_numba.vector_math import exponential, logarithm, series, trigonometric


def _either(on_lanes: Callable[..., Any], on_arrays: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, *others: (on_lanes if isinstance(x, Lanes) else on_arrays)(x, *others)


def _where(condition: Any, chosen: Any, otherwise: Any) -> Any:
    if condition.ndim:
        return np.where(condition, chosen, otherwise)
    return np.float64(chosen if condition else otherwise)


def _horner(x: Any, coefficients: Sequence[float]) -> Any:
    total = x * coefficients[-1] + coefficients[-2]
    for coefficient in coefficients[-3::-1]:
        total *= x
        total += coefficient
    return total


exp, log = _either(exponential.exp, np.exp), _either(logarithm.log, np.log)
sin = _either(trigonometric.sin, np.sin)
rint = _either(lambda x: x.intrinsic("rint"), np.rint)
sqrt = _either(lambda x: x.intrinsic("sqrt"), np.sqrt)
where = _either(Lanes.select, _where)
_polynomial = _either(series.polynomial, _horner)


def polynomial(x: Any, coefficients: Sequence[float]) -> Any:
    """Lowest power first."""
    return _polynomial(x, coefficients) if len(coefficients) > 1 else coefficients[0]


def power(x: Any, exponent: int) -> Any:
    """To a positive whole power, by squaring."""
    if exponent == 1:
        return x
    half = power(x, exponent // 2)
    return half * half * x if exponent % 2 else half * half


def branch(condition: Any, chosen: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """`where`, which on arrays skips a side that no entry takes."""
    if not isinstance(condition, Lanes):
        count = np.count_nonzero(condition)
        if count in (0, condition.size):
            return chosen() if count else otherwise()
    return where(condition, chosen(), otherwise())


def sine_and_cosine_of_pi(x: Any) -> tuple[Any, Any]:
    """sin(pi x) and cos(pi x). The reduction is exact, so both are accurate at their roots."""
    whole = rint(x)
    rest, sign = x - whole, 1 - 2 * abs(whole - 2 * rint(whole * 0.5))
    return sign * sin(rest * np.pi), sign * sin((0.5 - abs(rest)) * np.pi)


def in_float64(function: Callable[..., Any]) -> Callable[..., Any]:
    """Work in float64 and round to the operand's dtype. Like SciPy's, it never warns."""

    @functools.wraps(function)
    def rounding(x: Any, **params: Any) -> Any:
        with np.errstate(all="ignore"):
            return function(x.astype(np.float64), **params).astype(x.dtype)

    return rounding

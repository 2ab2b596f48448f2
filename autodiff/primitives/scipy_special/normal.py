"""The scaled error functions, the logarithm of the normal distribution, and the inverses."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from autodiff.core.primitive import Primitive
from autodiff.primitives.quotients import over
from autodiff.primitives.scipy_special.family import analytic, by_cases, on_arrays, scipy
from autodiff.primitives.special import gaussian
from kernels_numba.vector_math import normal

_SLOPE_OF_ERF = 2 / math.sqrt(math.pi)


def _ratios(x: Any, order: int, depth: int) -> list[Any]:
    """y(n) / y(n - 1) for n up to the order, where y(n) is the n-th derivative of erfcx.

    y(n + 1) = 2 x y(n) + 2 n y(n - 1) cancels upwards for a large x, and is stable downwards.
    """
    found = [np.zeros_like(x)]
    for n in range(depth, 0, -1):
        found = [n / (found[0] / 2 - x), *found[: order - 1]]
    return found


def _depth(x: Any, order: int) -> int:
    """Where to start the ratios, for a real part of at least 1."""
    return int((math.sqrt(order) + 14 / x.real.min(initial=7)) ** 2) + 12


def _upwards(x: Any, order: int) -> Any:
    before = scipy.erfcx(x)
    found = 2 * x * before - _SLOPE_OF_ERF
    for n in range(1, order):
        before, found = found, 2 * (x * found + n * before)
    return found


def _erfcx(x: Any, order: int) -> Any:
    def downwards(x: Any) -> Any:
        return math.prod(_ratios(x, order, _depth(x, order)), start=scipy.erfcx(x))

    if not order:
        return scipy.erfcx(x)
    return by_cases(x.real >= 1, downwards, lambda x: _upwards(x, order), x)


def _growth(x: Any, order: int) -> Any:
    """A derivative of exp(x**2), for a complex x."""
    size = np.exp((x.real - x.imag) * (x.real + x.imag))
    before, factor = 0, 1
    for n in range(order):
        before, factor = factor, 2 * (x * factor + n * before)
    return np.where(size == 0, 0, factor * size * np.exp(2j * x.real * x.imag))


def _complex_erfcx(x: Any, order: int) -> Any:
    def near_the_axis(x: Any) -> Any:
        """Far along the imaginary axis, a few ratios give all of erfcx but its term exp(x**2)."""
        ratios = _ratios(x, order, order + 30)
        return math.prod(ratios, start=_SLOPE_OF_ERF / (2 * x - ratios[0])) + _growth(x, order)

    def right(x: Any) -> Any:
        is_far = (x.real < 1) & (abs(x.imag) > 6.5 + order / 8)
        return by_cases(is_far, near_the_axis, lambda x: _erfcx(x, order), x)

    def left(x: Any) -> Any:
        return 2 * _growth(x, order) - (-1) ** order * right(-x)

    return by_cases(x.real < 0, left, right, x)


def _wofz(z: Any, order: int) -> Any:
    """w(z) = erfcx(-iz)"""
    return _complex_erfcx(-1j * z, order) * (-1j) ** order if order else scipy.wofz(z)


def _dawsn(x: Any, order: int) -> Any:
    return _wofz(x + 0j, order).imag / _SLOPE_OF_ERF if order else scipy.dawsn(x)


def _of_logarithm(relative: list[Any]) -> Any:
    """The last derivative of log(f), from f' / f, f'' / f and so on."""
    found: list[Any] = []
    for n, ratio in enumerate(relative):
        found.append(
            ratio - sum(math.comb(n, k) * found[k] * relative[n - 1 - k] for k in range(n))
        )
    return found[-1]


def _log_ndtr(x: Any, order: int) -> Any:
    def lower(x: Any) -> Any:
        """log(ndtr(x)) = log(erfcx(-x / sqrt(2)) / 2) - x**2 / 2"""
        scaled = x * -math.sqrt(0.5)
        ratios = np.array(_ratios(scaled, order, _depth(scaled, order))) * -math.sqrt(0.5)
        return _of_logarithm(list(np.cumprod(ratios, axis=0))) - {1: x, 2: 1}.get(order, 0)

    def upper(x: Any) -> Any:
        total = scipy.ndtr(x) * math.sqrt(math.tau)
        return _of_logarithm([normal.gaussian(x, rate=0.5, order=n) / total for n in range(order)])

    return by_cases(x < -1.5, lower, upper, x) if order else scipy.log_ndtr(x)


def _inverse(name: str, rate: float, factor: float) -> Primitive:
    """Declare the inverse of a function whose slope is exp(-rate x**2) / factor."""
    return on_arrays(
        name,
        getattr(scipy, name),
        [lambda tangent, result: over(tangent, gaussian(result, rate=rate, order=0), factor)],
    )


erfcx: Primitive = on_arrays("erfcx", _erfcx, [lambda x, order: erfcx(x, order=order + 1)])
dawsn: Primitive = on_arrays("dawsn", _dawsn, [lambda x, order: dawsn(x, order=order + 1)])
log_ndtr: Primitive = on_arrays(
    "log_ndtr", _log_ndtr, [lambda x, order: log_ndtr(x, order=order + 1)]
)
wofz = analytic("wofz", _wofz)
ndtri = _inverse("ndtri", 0.5, math.sqrt(math.tau))
erfinv = _inverse("erfinv", 1.0, 1 / _SLOPE_OF_ERF)
erfcinv = _inverse("erfcinv", 1.0, -1 / _SLOPE_OF_ERF)

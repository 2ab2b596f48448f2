"""Bessel functions. A derivative is a sum over neighbouring orders, and never divides by x."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from autodiff.core.errors import UnsupportedError
from autodiff.core.node import Node
from autodiff.core.primitive import Primitive
from autodiff.primitives.scipy_special.family import by_cases, is_absent, on_arrays, scipy

_SIGNS = {"j": (1, -1), "y": (1, -1), "i": (1, 1), "k": (-1, -1)}
"""Twice the derivative of C(v) is C(v - 1) and C(v + 1), with these signs."""

_ASYMPTOTIC_TERMS = 48
_FARTHEST_FIXED = 100


def _neighbours(v: Any, x: Any, family: str, order: int) -> Any:
    """The derivative of jv, yv, iv or kv, or of ive or kve with its factor exp(-|x|) or exp(x)."""
    below, above = _SIGNS[family[0]]
    own = {"ive": -np.sign(x), "kve": 1}.get(family)
    weights: dict[int, Any] = {0: 1.0}
    for _ in range(order):
        previous, weights = weights, {}
        for shift, weight in previous.items():
            for step, factor in ((-1, below / 2), (0, own), (1, above / 2)):
                if factor is not None:
                    weights[shift + step] = weights.get(shift + step, 0) + weight * factor
    terms = np.array([w * _value(family, v + shift, x) for shift, w in sorted(weights.items())])
    total = terms.sum(axis=0)
    if family[0] in "ji":
        # Of several poles at 0, that of the lowest order prevails.
        return np.where((x == 0) & np.isinf(terms[0]), terms[0], total)
    farthest = np.where(v < 0, terms[0], terms[-1])
    return np.where(np.isinf(farthest), farthest, total)


def _at_any_order(family: str, v: Any, x: Any) -> Any:
    """The function's values, by SciPy's faster j0, k1 and so on where they are accurate."""
    if family != "iv" and v.size and v.min() == v.max() in (0, 1):
        fixed = getattr(scipy, family.replace("v", str(int(v[0]))))
        is_accurate = (abs(x) < _FARTHEST_FIXED) | (family[0] in "ik")
        return by_cases(is_accurate, lambda v, x: fixed(x), getattr(scipy, family), v, x)
    return getattr(scipy, family)(v, x)


def _value(family: str, v: Any, x: Any) -> Any:
    """The function's values. Negative whole orders are reflected, as SciPy's are NaN at 0."""
    is_reflected = (v < 0) & (np.rint(v) == v)
    found = _at_any_order(family, np.where(is_reflected, -v, v), x)
    if family[0] in "jy":
        return np.where(is_reflected & (np.rint(v / 2) != v / 2), -found, found)
    if family[0] == "i" and not x.all():  # nor does its pole there have the right sign
        return np.where((x == 0) & (v < 0) & ~is_reflected, scipy.gammasgn(v + 1) * np.inf, found)
    return found


def _asymptotic(v: Any, x: Any, family: str, order: int) -> Any:
    """The series of ive or kve in 1 / x, term by term. Neighbouring orders would cancel."""
    size, sign = abs(x), -1 if family == "ive" else 1
    term, total = np.ones_like(x), np.zeros_like(x)
    for k in range(_ASYMPTOTIC_TERMS):
        total += term * math.prod(-0.5 - k - n for n in range(order))
        term = term * (4 * v * v - (2 * k + 1) ** 2) / (sign * 8 * (k + 1) * size)
    total *= size ** (-0.5 - order) * (math.tau**-0.5 if sign < 0 else math.sqrt(math.pi / 2))
    return np.where(x < 0, total * (-1.0) ** (v + order) if sign < 0 else np.nan, total)


def _bessel(v: Any, x: Any, name: str, order: int) -> Any:
    if not order:
        function = getattr(scipy, name)
        return function(x) if function.nin == 1 else function(v, x)
    family = f"{name[0]}v{name[2:]}"
    is_far = (abs(x) > np.maximum(22 + order, v * v / 8)) & family.endswith("e")
    return by_cases(
        is_far,
        lambda v, x: _asymptotic(v, x, family, order),
        lambda v, x: _neighbours(v, x, family, order),
        v,
        x,
    )


def _spherical(n: Any, x: Any, name: str, order: int) -> Any:
    """(2n + 1) f'(n) = n f(n - 1) - (n + 1) f(n + 1)"""
    weights: dict[int, Any] = {0: np.ones_like(x)}
    for _ in range(order):
        previous, weights = weights, {}
        for shift, weight in previous.items():
            at = n + shift
            for step, factor in ((-1, at), (1, -at - 1)):
                weights[shift + step] = weights.get(shift + step, 0) + weight * factor / (
                    2 * at + 1
                )
    function = getattr(scipy, name)
    terms = [
        np.where(weight == 0, 0, weight * function(abs(n + shift).astype(int), x))
        for shift, weight in sorted(weights.items())
    ]
    return np.where(n < 0, np.nan, np.where(np.isinf(terms[-1]), terms[-1], sum(terms)))


def _by_order(tangent: Node, name: str) -> Node:
    if is_absent(tangent):  # a custom rule passes this for a parameter that does not move
        return tangent
    raise UnsupportedError(
        f"scipy.special.{name} has no derivative with respect to its order here. Pass the order "
        "through autodiff.func.stop_gradient, or supply one with autodiff.func.custom_jvp."
    )


bessel: Primitive = on_arrays(
    "bessel",
    _bessel,
    [_by_order, lambda x, y, name, order: bessel(x, y, name=name, order=order + 1)],
)
"""(v, x, name=, order=): a derivative in x of SciPy's function, whose name may imply v."""

spherical_bessel: Primitive = on_arrays(
    "spherical_bessel",
    _spherical,
    [None, lambda x, y, name, order: spherical_bessel(x, y, name=name, order=order + 1)],
)
"""(n, x, name=, order=), for a whole n."""

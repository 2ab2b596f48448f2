"""Elementary functions of a complex number, with NumPy's branch cuts.

Each part of a result is one operation on the two parts of the argument. Its formula is full of
kinks that cancel, such as `abs(y)`, so the derivatives come from f'(z) instead. The formulas for
the inverse functions are Kahan's.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from autodiff.core.complex_parts import plain_complex
from autodiff.core.node import Node, constant
from autodiff.primitives import arithmetic, inverses, transcendental
from autodiff.primitives.complex_pairs import Pair, choose, one_part
from autodiff.primitives.extrema import maximum, minimum
from autodiff.primitives.logic import isfinite, isinf, where
from autodiff.primitives.polar import arctan2, hypot
from autodiff.primitives.representation import copysign
from autodiff.primitives.structure import broadcast

_cos, _sin, _log1p = transcendental.cos, transcendental.sin, transcendental.log1p


def _number(like: Node, value: float) -> Node:
    return constant(like.dtype.type(value))


def _size(z: Pair) -> Node:
    return maximum(abs(z.real), abs(z.imag))


def _is_huge(z: Pair) -> Node:
    """Where |z|, or a sum of a few terms of that size, may overflow."""
    return _size(z) > float(np.finfo(z.real.dtype).max) / 4


def _times(large: Node, small: Node) -> Node:
    """A factor that has overflowed leaves a zero as it is."""
    return where(small.equals(0), copysign(_number(large, 1), large), large) * small


def in_range(z: Pair) -> tuple[Node, Node]:
    """|z| times an even power of two that keeps it from the ends of the range, and that power."""
    limits, factor = np.finfo(z.real.dtype), where(_is_huge(z), 0.25, _number(z.real, 1))
    factor = where(_size(z) < float(limits.tiny) * 4, 4.0 ** (limits.nmant + 1), factor)
    return hypot(z.real * factor, z.imag * factor), factor


def _sqrt(z: Pair) -> Pair:
    (length, factor), x, y = in_range(z), z.real, z.imag
    undone = where(factor > 1, 2.0 ** -(np.finfo(x.dtype).nmant + 1), _number(x, 1))
    larger = arithmetic.sqrt((abs(x) * factor + length) * 0.5) * where(factor < 1, 2, undone)
    smaller = where(larger.equals(0), 0, abs(y) / (2 * larger))
    larger, smaller = (where(isinf(y), np.inf, each) for each in (larger, smaller))
    return Pair(where(x < 0, smaller, larger), copysign(where(x < 0, larger, smaller), y))


def _log(z: Pair) -> Pair:
    (length, factor), x, y = in_range(z), abs(z.real), abs(z.imag)
    larger, smaller = maximum(x, y), minimum(x, y)
    near_one = 0.5 * _log1p((larger - 1) * (larger + 1) + smaller * smaller)
    bits = where(factor > 1, 2 * np.finfo(x.dtype).nmant + 2, where(factor < 1, -2, _number(x, 0)))
    far = transcendental.log(length) - bits * math.log(2)
    return Pair(where((larger > 0.5) & (larger < 2), near_one, far), arctan2(z.imag, z.real))


def _log_of_one_plus(z: Pair) -> Pair:
    x, y, whole = z.real, z.imag, _log(z + 1)
    small = 0.5 * _log1p(x * (2 + x) + y * y)
    return Pair(where(_size(z) < 0.25, small, whole.real), whole.imag)


def _exp(z: Pair) -> Pair:
    """exp(x) alone may overflow where its product with a cosine does not."""
    is_large = z.real > math.log(np.finfo(z.real.dtype).max) - 1
    half = transcendental.exp(where(is_large, 0.5 * z.real, z.real))
    rest = where(is_large, half, 1)
    return Pair(
        half * _cos(z.imag) * rest, where(z.imag.equals(0), z.imag, half * _sin(z.imag) * rest)
    )


def _expm1(z: Pair) -> Pair:
    whole, sine = _exp(z), _sin(0.5 * z.imag)
    small = transcendental.expm1(z.real) * _cos(z.imag) - 2 * sine * sine
    return Pair(where(z.real < 1, small, whole.real - 1), whole.imag)


def _hyperbolic(z: Pair, is_sinh: bool) -> Pair:
    """sinh or cosh. As in `_exp`, a large x gives two factors, each of which is in range."""
    is_large = abs(z.real) > math.log(np.finfo(z.real.dtype).max) - 1
    x = where(is_large, 0.5 * z.real, z.real)
    odd, even = transcendental.sinh(x), transcendental.cosh(x)
    rest = where(is_large, 2 * even, 1)
    real, imag = (odd, even) if is_sinh else (even, odd)
    return Pair(real * _cos(z.imag) * rest, _times(rest, _times(imag, _sin(z.imag))))


def _tanh(z: Pair) -> Pair:
    x, y = z.real, z.imag
    tangent, odd = transcendental.tan(y), transcendental.sinh(x)
    secant, even = 1 + tangent * tangent, arithmetic.sqrt(1 + odd * odd)
    length = 1 + secant * odd * odd
    tail = 4 * tangent / secant * transcendental.exp(-2 * abs(x))
    far = Pair(copysign(_number(x, 1), x), tail)
    return choose(abs(x) > 22, far, Pair(secant * even * odd / length, tangent / length))


def _is_small(z: Pair) -> Node:
    """Where the slopes use forms that are even in z, whose own slopes do not cancel at 0."""
    return _size(z) < 0.5


def _sech_squared(z: Pair) -> Pair:
    """1 - tanh(z)**2 would cancel far from the imaginary axis."""
    decay = apply("exp", choose(z.real < 0, z, -z))
    secant = choose(_is_small(z), 1 / apply("cosh", z), 2 * decay / (1 + decay * decay))
    return secant * secant


def _nearer(z: Pair) -> tuple[Pair, Node]:
    """z, brought in along its ray if it is huge, and the logarithm of the factor that it lost.

    That far out, an inverse sine or cosine is an angle and log(2 |z|).
    """
    is_infinite, largest = isinf(_size(z)), _number(z.real, np.finfo(z.real.dtype).max / 4)
    factor = where(is_infinite, 0, where(_is_huge(z), 0.25, _number(z.real, 1)))
    parts = (where(isinf(x), copysign(largest, x), x * factor) for x in (z.real, z.imag))
    lost = where(is_infinite, np.inf, where(_is_huge(z), math.log(4), _number(z.real, 0)))
    return Pair(*parts), lost


def _arcsinh_plus(x: Node, lost: Node) -> Node:
    return inverses.arcsinh(x) + copysign(lost, x)


def _arcsin(z: Pair) -> Pair:
    z, lost = _nearer(z)
    a, b = _sqrt(1 - z), _sqrt(1 + z)
    angle = arctan2(z.real, a.real * b.real - a.imag * b.imag)
    return Pair(angle, _arcsinh_plus(a.real * b.imag - a.imag * b.real, lost))


def _arccos(z: Pair) -> Pair:
    z, lost = _nearer(z)
    a, b = _sqrt(1 - z), _sqrt(1 + z)
    return Pair(2 * arctan2(a.real, b.real), _arcsinh_plus(b.real * a.imag - b.imag * a.real, lost))


def _arccosh(z: Pair) -> Pair:
    found = _arccos(z)
    return Pair(abs(found.imag), copysign(found.real, z.imag))


def _arctanh(z: Pair) -> Pair:
    x, y = abs(z.real), z.imag
    gap = hypot(1 - x, y)
    ratio = 4 * (x / gap) / gap
    at_pole = 0.5 * (math.log(2) - transcendental.log(gap))
    size = where(isfinite(ratio), 0.25 * _log1p(ratio), at_pole)
    return Pair(copysign(size, z.real), 0.5 * arctan2(y, 0.5 * ((1 - x) * (1 + x) - y * y)))


def _log_slope(z: Pair) -> Pair:
    """1 / z, without the sum in Smith's method that overflows for a huge z."""
    factor = where(_is_huge(z), 0.25, _number(z.real, 1))
    return 1 / (z * factor) * factor


def _arcsin_slope(z: Pair) -> Pair:
    far = 1 / apply("sqrt", 1 - z) / apply("sqrt", 1 + z)
    return choose(_is_small(z), 1 / apply("sqrt", 1 - z * z), far)


def _arccosh_slope(z: Pair) -> Pair:
    slope, is_above = _arcsin_slope(z), copysign(_number(z.imag, 1), z.imag) > 0
    return choose(is_above, slope.turned_back(), slope.turned())


def _arctanh_slope(z: Pair) -> Pair:
    return choose(_is_small(z), 1 / (1 - z * z), 1 / (1 - z) / (1 + z))


class _Holomorphic(NamedTuple):
    formula: Callable[[Pair], Pair]
    slope: Callable[[Pair], Pair]


FUNCTIONS = {
    "sqrt": _Holomorphic(_sqrt, lambda z: 0.5 / apply("sqrt", z)),
    "log": _Holomorphic(_log, _log_slope),
    "log1p": _Holomorphic(_log_of_one_plus, lambda z: _log_slope(1 + z)),
    "exp": _Holomorphic(_exp, lambda z: apply("exp", z)),
    "expm1": _Holomorphic(_expm1, lambda z: apply("exp", z)),
    "sinh": _Holomorphic(lambda z: _hyperbolic(z, True), lambda z: apply("cosh", z)),
    "cosh": _Holomorphic(lambda z: _hyperbolic(z, False), lambda z: apply("sinh", z)),
    "tanh": _Holomorphic(_tanh, _sech_squared),
    "arcsin": _Holomorphic(_arcsin, _arcsin_slope),
    "arccos": _Holomorphic(_arccos, lambda z: -_arcsin_slope(z)),
    "arccosh": _Holomorphic(_arccosh, _arccosh_slope),
    "arctanh": _Holomorphic(_arctanh, _arctanh_slope),
}
"""By NumPy's name."""


def _evaluate(x: Any, y: Any, function: str, is_real: bool) -> Any:
    with np.errstate(all="ignore"):
        if function == "log1p":  # NumPy's loses the digits of a small real part
            return _log_of_one_plus(Pair(constant(x), constant(y))).part(is_real).value
        found = getattr(np, function)(plain_complex(x, y))
    return (found.real if is_real else found.imag).copy()


holomorphic = one_part(
    "holomorphic",
    lambda z, function: FUNCTIONS[function].formula(z),
    [lambda z, function: FUNCTIONS[function].slope(z)],
    _evaluate,
)
"""(x, y, function=, is_real=): one part of a function of x + iy, for x and y of one shape."""


def apply(name: str, z: Pair) -> Pair:
    shape = np.broadcast_shapes(z.real.shape, z.imag.shape)
    x, y = broadcast(z.real, shape), broadcast(z.imag, shape)
    return Pair(*(holomorphic(x, y, function=name, is_real=flag) for flag in (True, False)))

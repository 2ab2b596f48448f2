"""z**w for complex z and w. The derivatives of exp(w log z) would cancel, and be NaN at z = 0."""

from __future__ import annotations

import math

from autodiff.core.primitive import Primitive
from autodiff.primitives.complex_pairs import Pair, choose, one_part
from autodiff.primitives.holomorphic import apply


def _falling_factorial(w: Pair, order: int) -> tuple[Pair, Pair]:
    """w (w - 1) ... (w - order + 1), and its slope."""
    value, slope = w, w.like(1)
    for step in range(1, order):
        value, slope = value * (w - step), slope * (w - step) + value
    return value, slope


def _evaluate(z: Pair, w: Pair, order: int) -> Pair:
    lowered = w - order
    at_zero = choose(lowered.real > 0, z.like(0), z.like(math.nan) * z.like(1))
    found = choose(z.equals(0), at_zero, apply("exp", lowered * apply("log", z)))
    found = choose(lowered.equals(0), z.like(1), found)
    if order:
        factor = _falling_factorial(w, order)[0]
        found = choose(factor.equals(0), z.like(0), factor * found)
    return found


def _in_base(z: Pair, w: Pair, order: int) -> Pair:
    return complex_power(z, w, order + 1)


def _in_exponent(z: Pair, w: Pair, order: int) -> Pair:
    # A power that vanishes outweighs the logarithm.
    logarithm = apply("log", choose(z.equals(0) & (w.real > order), z.like(1), z))
    found = complex_power(z, w, order) * logarithm
    return found + _falling_factorial(w, order)[1] * complex_power(z, w - order) if order else found


complex_power_p: Primitive = one_part("complex_power", _evaluate, [_in_base, _in_exponent])
"""(x, y, u, v, order=, is_real=): one part of a derivative of (x + iy)**(u + iv) by its base."""


def complex_power(z: Pair, w: Pair, order: int = 0) -> Pair:
    """z**w, or its derivative of that order by z."""
    parts = z.real, z.imag, w.real, w.imag
    return Pair(*(complex_power_p(*parts, order=order, is_real=flag) for flag in (True, False)))

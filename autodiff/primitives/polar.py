"""hypot and arctan2, and the one closed form that all of their derivatives take.

The chain rule would overflow in x*x + y*y, and cancel in 1/h - x*x/h**3.
"""

from __future__ import annotations

import functools
import operator

import numpy as np

from autodiff.core.node import Node, constant
from autodiff.core.primitive import Primitive, stop
from autodiff.core.state import state
from autodiff.primitives.arithmetic import sign
from autodiff.primitives.elementwise import elementwise, scale
from autodiff.primitives.kinks import length_rules
from autodiff.primitives.logic import isinf, where
from autodiff.primitives.quotients import is_outside, nowhere
from kernels_numba import vector_math

Terms = tuple[int, ...]

_LONG = 2.0**20


def _cosine(x: Node, length: Node) -> Node:
    """x / length, which is 0 at the origin and has its limit where x alone is infinite."""
    return where(abs(x).equals(length), sign(x), x / length)


def _is_left_out(length: Node, position: int) -> Node:
    """Where the `position`-th factor 1 / length multiplies the tangent, and not the slope.

    A short length's factors stay for as long as they are in range, to balance a tiny sine.
    """
    shortest = float(np.finfo(length.dtype).max) ** (-0.97 / max(position, 2))
    return is_outside(length, shortest, _LONG)


def _evaluate(x: Node, y: Node, terms: Terms, decay: int) -> Node:
    length = hypot(x, y)
    if not decay:  # an infinite length does not make the result 0, so the direction matters
        length = where(isinf(length) & isinf(x).equals(isinf(y)), np.nan, length)
    cosine, sine, reciprocal = _cosine(x, length), _cosine(y, length), 1 / length
    first, last = np.flatnonzero(terms)[[0, -1]]
    total = sine_power = constant(x.dtype.type(1))
    total = total * terms[first]
    for coefficient in terms[first + 2 : last + 1 : 2]:
        sine_power = sine_power * (sine * sine)
        total = total * (cosine * cosine) + sine_power * coefficient
    cosines, sines = [cosine] * (len(terms) - 1 - last), [sine] * first
    left_out = [_is_left_out(length, position + 1) for position in range(decay)]
    reciprocals = [reciprocal if nowhere(each) else where(each, 1, reciprocal) for each in left_out]
    # Each half has small and large factors, so that no partial product leaves the range.
    first_half = [total, *cosines[:1], *sines[:1], *reciprocals[::2]]
    second_half = [*reciprocals[1::2], *cosines[1:], *sines[1:]]
    halves = [functools.reduce(operator.mul, half) for half in (first_half, second_half) if half]
    return functools.reduce(operator.mul, halves)


def _differentiate(terms: Terms, decay: int) -> Terms:
    """The terms of the derivative in x.

    (x**a / h**p)' = ((a - p) x**(a+1) + a x**(a-1) y**2) / h**(p+2)
    """
    degree, found = len(terms) - 1, [0] * (len(terms) + 1)
    for position, coefficient in enumerate(terms):
        found[position] -= (position + decay) * coefficient
        if position < degree:
            found[position + 2] += (degree - position) * coefficient
    return tuple(found)


def polar(tangent: Node, x: Node, y: Node, terms: Terms, decay: int) -> Node:
    """tangent * sum(terms[k] * cos**(n - k) * sin**k) / h**decay, where (x, y) = h * (cos, sin).

    The terms that are not zero all have even k, or all odd. At the origin, the slopes of
    hypot are 0 and all else is NaN.

    Where h is extreme, each order's new factor 1 / h comes after the tangent, as a constant.
    """
    product = scale(tangent, polar_p(x, y, terms=terms, decay=decay))
    if not decay:
        return product
    length = hypot(stop(x), stop(y))
    left_out = _is_left_out(length, decay)
    return product if nowhere(left_out) else scale(product, where(left_out, 1 / length, 1))


polar_p: Primitive = elementwise(
    "polar",
    formula=_evaluate,
    partials=[
        lambda tangent, x, y, terms, decay: polar(
            tangent, x, y, _differentiate(terms, decay), decay + 1
        ),
        lambda tangent, x, y, terms, decay: polar(
            tangent, x, y, _differentiate(terms[::-1], decay)[::-1], decay + 1
        ),
    ],
)


def _slope_of_length(node: Node, position: int, seed: Node) -> Node:
    x, y = node.operands
    if state.recording and not nowhere(at_origin := node.equals(0)):
        x, y = where(at_origin, stop(x), x), where(at_origin, stop(y), y)
    return polar(seed, x, y, (1 - position, position), 0)


hypot: Primitive = elementwise(
    "hypot",
    np.hypot,
    vector_math.hypot,
    partials=[None],
    **length_rules("length", _slope_of_length),
)
arctan2 = elementwise(
    "arctan2",
    np.arctan2,
    vector_math.arctan2,
    partials=[
        lambda tangent, x, y: polar(tangent, x, y, (0, 1), 1),
        lambda tangent, x, y: polar(tangent, x, y, (-1, 0), 1),
    ],
)

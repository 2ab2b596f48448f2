"""hypot and arctan2, and the one closed form that all of their derivatives take.

The chain rule would overflow in x*x + y*y, and cancel in 1/h - x*x/h**3.
"""

from __future__ import annotations

import functools
import operator

import numpy as np

from autodiff.core.node import Node, constant
from autodiff.core.primitive import Primitive
from autodiff.primitives.arithmetic import sign
from autodiff.primitives.elementwise import elementwise
from autodiff.primitives.logic import isinf, where
from kernels_numba import vector_math

Terms = tuple[int, ...]


def _cosine(x: Node, length: Node) -> Node:
    """x / length, which is 0 at the origin and has its limit where x alone is infinite."""
    return where(abs(x).equals(length), sign(x), x / length)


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
    # Small and large factors alternate, so that no partial product leaves the range.
    factors = [*cosines[:1], *sines[:1], *[reciprocal] * (decay - decay // 2)]
    factors += [*cosines[1:], *sines[1:], *[reciprocal] * (decay // 2)]
    return functools.reduce(operator.mul, factors, total)


def _differentiate(terms: Terms, decay: int) -> Terms:
    """With respect to x. (x**a / h**p)' = ((a - p) x**(a+1) + a x**(a-1) y**2) / h**(p+2)."""
    degree, found = len(terms) - 1, [0] * (len(terms) + 1)
    for position, coefficient in enumerate(terms):
        found[position] -= (position + decay) * coefficient
        if position < degree:
            found[position + 2] += (degree - position) * coefficient
    return tuple(found)


def polar(x: Node, y: Node, terms: Terms, decay: int) -> Node:
    """sum(terms[k] * cos**(n - k) * sin**k) / h**decay, where (x, y) = h * (cos, sin).

    The terms that are not zero all have even k, or all odd. At the origin, the slopes of
    hypot are 0 and all else is NaN, or the Hessian of hypot(x, y)**2 there would be a wrong zero.
    """
    return polar_p(x, y, terms=terms, decay=decay)


polar_p: Primitive = elementwise(
    "polar",
    formula=_evaluate,
    partials=[
        lambda x, y, terms, decay: polar(x, y, _differentiate(terms, decay), decay + 1),
        lambda x, y, terms, decay: polar(x, y, _differentiate(terms[::-1], decay)[::-1], decay + 1),
    ],
)
hypot: Primitive = elementwise(
    "hypot",
    np.hypot,
    vector_math.hypot,
    partials=[
        lambda x, y: polar(x, y, (1, 0), 0),
        lambda x, y: polar(x, y, (0, 1), 0),
    ],
)
arctan2 = elementwise(
    "arctan2",
    np.arctan2,
    vector_math.arctan2,
    partials=[lambda x, y: polar(x, y, (0, 1), 1), lambda x, y: polar(x, y, (-1, 0), 1)],
)

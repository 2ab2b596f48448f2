"""Student's t distribution, in the variables a = df / 2 and u = t / sqrt(df).

There its density is (1 + u**2)**-(a + 1/2) / B(a, 1/2). As an incomplete beta function of
1 / (1 + u**2), the distribution function would have no derivative at u = 0.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from autodiff.core.node import Node, full
from autodiff.core.primitive import Primitive
from autodiff.primitives.arithmetic import sqrt
from autodiff.primitives.elementwise import summed
from autodiff.primitives.logic import where
from autodiff.primitives.scipy_special.beta import betaln, polygamma_rise
from autodiff.primitives.scipy_special.family import on_arrays, scipy
from autodiff.primitives.scipy_special.incomplete import beta_in_shapes
from autodiff.primitives.special import ndtr
from autodiff.primitives.transcendental import exp, log, log1p


def _log_spread(u: Node) -> Node:
    """log(1 + u**2), whose square may overflow."""
    return where(abs(u) < 1e9, log1p(u * u), 2 * log(abs(u)))


def _log_density(a: Node, u: Node) -> Node:
    return -(a + 0.5) * _log_spread(u) - betaln(a, full((), 0.5, a.dtype))


def _density(x: Node, y: Node, order: int) -> Node:
    """The density's derivative of that order in a, at a = x and u = y."""
    of_logarithm = [polygamma_rise(x, full((), 0.5, x.dtype), order=n) for n in range(order)]
    of_logarithm[:1] = [first - _log_spread(y) for first in of_logarithm[:1]]
    found = [exp(_log_density(x, y))]
    for n in range(order):
        terms = [of_logarithm[k] * found[n - k] * math.comb(n, k) for k in range(n + 1)]
        found.append(summed(terms))
    return where(abs(y).equals(math.inf), 0, found[-1])


def _distribution(a: Any, u: Any, order: int) -> Any:
    if not order:
        return scipy.stdtr(2 * a, u * np.sqrt(2 * a))
    shares = 1 / (1 + u * u), 1 / (1 + u**-2)
    found = beta_in_shapes(a, np.full_like(a, 0.5), *shares, (order, 0)) * np.sign(u) / -2
    return np.where(a > 0, found, np.nan)


student: Primitive = on_arrays(
    "student", _distribution, [lambda x, y, order: student(x, y, order=order + 1), _density]
)
"""(a, u, order=): a derivative in a of the distribution function."""


def stdtr(df: Node, t: Node) -> Node:
    found = student(df * 0.5, t / sqrt(df), order=0)
    return where(df.equals(math.inf), ndtr(t), found)


def log_density(df: Node, t: Node) -> Node:
    found = _log_density(df * 0.5, t / sqrt(df)) - 0.5 * log(df)
    return where(df.equals(math.inf), t * t * -0.5 - math.log(math.tau) / 2, found)

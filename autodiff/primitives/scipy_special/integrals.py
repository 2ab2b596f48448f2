"""The exponential integrals and the complete elliptic integrals."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from autodiff.core.node import Node
from autodiff.core.primitive import Primitive
from autodiff.primitives.elementwise import scale
from autodiff.primitives.logic import where
from autodiff.primitives.quotients import over
from autodiff.primitives.scipy_special.family import by_cases, on_arrays, scipy
from autodiff.primitives.transcendental import exp


def _through_expi(tangent: Node, x: Node) -> Node:
    root = exp(x * 0.5)  # exp(x) overflows before exp(x) / x does
    return scale(over(scale(tangent, root), where(x.equals(math.inf), 1, x)), root)


expi = on_arrays("expi", scipy.expi, [_through_expi])
exp1 = on_arrays(
    "exp1",
    scipy.exp1,
    [lambda tangent, x: over(scale(tangent, exp(-x)), where(x < 0, math.nan, x), -1.0)],
)


def _elliptic(x: Any, name: str, order: int) -> Any:
    """K and E are pi / 2 times the hypergeometric F(a, 1/2; 1; m), for a = 1/2 and -1/2."""
    if not order:
        return getattr(scipy, name)(x)
    a = -0.5 if name == "ellipe" else 0.5

    def series(m: Any, rest: Any) -> Any:
        factor = math.prod((a + n) * (0.5 + n) / (1 + n) for n in range(order)) * math.pi / 2
        return factor * scipy.hyp2f1(a + order, 0.5 + order, 1 + order, m)

    def recurrence(m: Any, rest: Any) -> Any:
        """From the differential equation, which is singular at 0."""
        first, second = scipy.ellipkm1(rest), scipy.ellipe(m)
        before = second if a < 0 else first
        found = ((second if a < 0 else second / rest) - first) / (2 * m)
        for n in range(order - 1):
            factor = (a + 1.5 + 2 * n) - (1 + n) / m
            before, found = found, ((a + n) * (0.5 + n) * before / m + factor * found) / rest
        return np.select([rest == 0, rest == np.inf], [a * np.inf, 0], found)

    m, rest = (1 - x, x) if name == "ellipkm1" else (x, 1 - x)
    found = by_cases(abs(m) < 0.5, series, recurrence, m, rest)
    return found * (-1) ** order if name == "ellipkm1" else found


elliptic: Primitive = on_arrays(
    "elliptic", _elliptic, [lambda x, name, order: elliptic(x, name=name, order=order + 1)]
)
"""(x, name=, order=): a derivative of ellipk, ellipkm1 or ellipe."""

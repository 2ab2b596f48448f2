"""The larger or the smaller of two. A tie splits evenly, and the loser contributes exactly zero."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.core.node import Node, constant
from autodiff.core.primitive import Primitive
from autodiff.primitives.elementwise import elementwise, scale
from autodiff.primitives.logic import where
from kernels_numba.absence import ABSENT
from kernels_numba.lanes import Lanes


def _extremum(function: np.ufunc, matches: Callable[[Any, Any], Any], nan_wins: bool) -> Primitive:
    """`matches` says whether its first operand is at least as good as its second."""

    def lanes(x: Lanes, y: Lanes) -> Lanes:
        return (matches(y, x) | (y != y if nan_wins else x != x)).select(y, x)

    def contends(x: Node, y: Node) -> Node:
        return matches(x, y) | (x.differs(x) if nan_wins else y.differs(y))

    def share(tangent: Node, x: Node, y: Node) -> Node:
        weight = where(contends(y, x), 0.5, constant(x.dtype.type(1)))
        return where(contends(x, y), scale(tangent, weight), ABSENT)

    partials = [share, lambda tangent, x, y: share(tangent, y, x)]
    return elementwise(function.__name__, function, lanes, partials=partials)


maximum = _extremum(np.maximum, operator.ge, nan_wins=True)
minimum = _extremum(np.minimum, operator.le, nan_wins=True)
fmax = _extremum(np.fmax, operator.ge, nan_wins=False)
fmin = _extremum(np.fmin, operator.le, nan_wins=False)

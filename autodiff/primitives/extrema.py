"""The larger or the smaller of two. A tie splits evenly, and the loser contributes exactly zero."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.core.node import Node, constant
from autodiff.core.primitive import Primitive
from autodiff.primitives.elementwise import elementwise, scale
from autodiff.primitives.logic import isnan, where
from kernels_numba.absence import ABSENT
from kernels_numba.lanes import Lanes


def _extremum(function: np.ufunc, matches: Callable[[Any, Any], Any]) -> Primitive:
    """`matches` says whether its first operand is at least as good as its second. NaN wins."""

    def lanes(x: Lanes, y: Lanes) -> Lanes:
        return (matches(y, x) | (y != y)).select(y, x)

    def contends(x: Node, y: Node) -> Node:
        return matches(x, y) | isnan(x)

    def share(tangent: Node, x: Node, y: Node) -> Node:
        weight = where(contends(y, x), 0.5, constant(x.dtype.type(1)))
        return where(contends(x, y), scale(tangent, weight), ABSENT)

    partials = [share, lambda tangent, x, y: share(tangent, y, x)]
    return elementwise(function.__name__, function, lanes, partials=partials)


maximum = _extremum(np.maximum, operator.ge)
minimum = _extremum(np.minimum, operator.le)

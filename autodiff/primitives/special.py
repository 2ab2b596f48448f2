"""Special functions. Where a derivative's formula would cancel, its order is a parameter."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.core.node import Node
from autodiff.core.primitive import Primitive
from autodiff.primitives.elementwise import elementwise
from autodiff.primitives.logic import where
from autodiff.primitives.quotients import is_outside, scale_steeply
from kernels_numba.elementwise import Elementwise
from kernels_numba.tiers import LARGE
from kernels_numba.vector_math import bessel, gamma, normal


def _special(name: str, function: Callable[..., Any], partial: Callable[..., Any]) -> Primitive:
    """`function` serves arrays and lanes alike. Each choice of parameters has its own kernel."""

    @functools.cache
    def large(**params: Any) -> Elementwise:
        bound = functools.partial(function, **params)
        label = "_".join([name, *map(str, params.values())]).replace(".", "_")
        return Elementwise(label, bound, bound)

    def kernel(x: Any, **params: Any) -> Any:
        return function(x, **params) if x.size < LARGE else large(**params)([x], x.shape, x.dtype)

    return elementwise(name, function, function, partials=[partial], prebuilt=False, kernel=kernel)


_SLOPE_OF_ERF = 2 / math.sqrt(math.pi)

gaussian: Primitive = _special(
    "gaussian", normal.gaussian, lambda x, rate, order: gaussian(x, rate=rate, order=order + 1)
)
erf = _special("erf", normal.erf, lambda x: gaussian(x, rate=1.0, order=0) * _SLOPE_OF_ERF)
erfc = _special("erfc", normal.erfc, lambda x: gaussian(x, rate=1.0, order=0) * -_SLOPE_OF_ERF)
ndtr = _special("ndtr", normal.ndtr, lambda x: gaussian(x, rate=0.5, order=0) * math.tau**-0.5)


def _through_polygamma(tangent: Node, x: Node, result: Node, order: int) -> Node:
    """Near 0 it is a multiple of x**-(order + 1), and far out, but for digamma, of x**-order."""
    eps = float(np.finfo(x.dtype).eps)
    steep = is_outside(abs(x), eps, 1 / eps if order else math.inf) & (x > -1)

    def times_x() -> Node:
        return where(x < 1, result * -(order + 1), result * -order)

    return scale_steeply(tangent, polygamma(x, order=order + 1), steep, x, times_x)


gammaln = _special("gammaln", gamma.gammaln, lambda x: polygamma(x, order=0))
polygamma: Primitive = _special("polygamma", gamma.polygamma, _through_polygamma)

sinc: Primitive = _special("sinc", bessel.sinc, lambda x, order: sinc(x, order=order + 1))
i0: Primitive = _special("i0", bessel.i0, lambda x, order: i0(x, order=order + 1))

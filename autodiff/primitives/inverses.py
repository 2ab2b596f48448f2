"""Inverse trigonometric and hyperbolic functions, with slopes that never cancel or overflow."""

from __future__ import annotations

import numpy as np

from autodiff.core.node import Node, full
from autodiff.primitives.arithmetic import sqrt, square
from autodiff.primitives.elementwise import elementwise, scale
from autodiff.primitives.logic import where
from autodiff.primitives.polar import polar
from autodiff.primitives.quotients import nowhere, over
from kernels_numba import vector_math


def _through_arctan(tangent: Node, x: Node) -> Node:
    """tangent / (1 + x*x). Far out the 1 is lost, and x*x may be out of range: divide twice."""
    far = abs(x) > 4 * np.finfo(x.dtype).eps ** -0.5
    if nowhere(far):
        return over(tangent, 1 + square(x))
    inverse = 1 / where(far, x, 1 + square(x))
    return scale(scale(tangent, inverse), where(far, inverse, 1))


# The product rule on (1 - x) * (1 + x) would cancel near 0, and 1 - x*x does so near 1.
arcsin_slope = elementwise(
    "arcsin_slope",
    formula=lambda x: 1 / sqrt((1 - x) * (1 + x)),
    partials=[lambda x, result: x * result * square(result)],
)
arcsin = elementwise("arcsin", np.arcsin, vector_math.arcsin, partials=[lambda x: arcsin_slope(x)])
arccos = elementwise("arccos", np.arccos, vector_math.arccos, partials=[lambda x: -arcsin_slope(x)])
arctan = elementwise("arctan", np.arctan, vector_math.arctan, partials=[_through_arctan])
arcsinh = elementwise(
    "arcsinh",
    np.arcsinh,
    vector_math.arcsinh,
    partials=[lambda tangent, x: polar(tangent, x, full((), 1, x.dtype), (1,), 1)],
)
arccosh = elementwise(
    "arccosh",
    np.arccosh,
    vector_math.arccosh,
    partials=[lambda x: (1 / sqrt(x - 1)) * (1 / sqrt(x + 1))],
)
arctanh = elementwise(
    "arctanh", np.arctanh, vector_math.arctanh, partials=[lambda x: square(arcsin_slope(x))]
)

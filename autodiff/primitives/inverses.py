"""Inverse trigonometric and hyperbolic functions, with slopes that never cancel or overflow."""

from __future__ import annotations

import numpy as np

from autodiff.core.node import Node, constant
from autodiff.core.primitive import Primitive
from autodiff.primitives.arithmetic import sqrt, square
from autodiff.primitives.elementwise import elementwise
from autodiff.primitives.polar import polar
from kernels_numba import vector_math


def _one(x: Node) -> Node:
    return constant(x.dtype.type(1))


# The product rule on (1 - x) * (1 + x) would cancel near 0, and 1 - x*x does so near 1.
arcsin_slope = elementwise(
    "arcsin_slope",
    formula=lambda x: 1 / sqrt((1 - x) * (1 + x)),
    partials=[lambda x, result: x * result * square(result)],
)
arctan_slope: Primitive = elementwise(
    "arctan_slope",
    formula=lambda x: 1 / (1 + x * x),
    partials=[lambda x: polar(x, _one(x), (0, -2, 0), 2)],
)
arcsin = elementwise("arcsin", np.arcsin, vector_math.arcsin, partials=[lambda x: arcsin_slope(x)])
arccos = elementwise("arccos", np.arccos, vector_math.arccos, partials=[lambda x: -arcsin_slope(x)])
arctan = elementwise("arctan", np.arctan, vector_math.arctan, partials=[lambda x: arctan_slope(x)])
arcsinh = elementwise(
    "arcsinh", np.arcsinh, vector_math.arcsinh, partials=[lambda x: polar(x, _one(x), (1,), 1)]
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

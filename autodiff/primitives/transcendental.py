"""Exponentials, logarithms and trigonometry."""

from __future__ import annotations

from typing import Any

import numpy as np

from autodiff.core.primitive import Primitive
from autodiff.primitives.elementwise import elementwise
from kernels_numba import vector_math


def _sech_squared(x: Any) -> Any:
    return np.square(1 / np.cosh(x))


exp = elementwise("exp", np.exp, vector_math.exp, partials=[lambda result: result])
log = elementwise("log", np.log, vector_math.log, partials=[lambda x: 1 / x])
sin = elementwise("sin", np.sin, vector_math.sin, partials=[lambda x: cos(x)])
cos: Primitive = elementwise("cos", np.cos, vector_math.cos, partials=[lambda x: -sin(x)])
# 1 - tanh**2 would cancel to nothing in the tails.
tanh = elementwise("tanh", np.tanh, vector_math.tanh, partials=[lambda x: sech_squared(x)])
sech_squared: Primitive = elementwise(
    "sech_squared",
    _sech_squared,
    vector_math.sech_squared,
    partials=[lambda x, result: -2 * tanh(x) * result],
)

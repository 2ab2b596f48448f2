"""Elementary functions as inline SIMD code: `Lanes` in, `Lanes` out, float64 or float32.

Each is within 4 ulp everywhere (logaddexp, of its larger term) and has NumPy's special values.
A lane's result depends neither on its neighbours nor on the width.
"""

from kernels_numba.vector_math.angles import arccos, arcsin, arctan, arctan2, hypot
from kernels_numba.vector_math.bases import cbrt, exp2, log2, log10, logaddexp2
from kernels_numba.vector_math.exponential import exp, expm1
from kernels_numba.vector_math.hyperbolic import arccosh, arcsinh, arctanh, cosh, sinh
from kernels_numba.vector_math.logarithm import log, log1p, logaddexp
from kernels_numba.vector_math.logistic import sech_squared, sigmoid, sigmoid_slope, tanh
from kernels_numba.vector_math.powers import power
from kernels_numba.vector_math.trigonometric import cos, sin, tan

__all__ = [
    "arccos",
    "arccosh",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctan2",
    "arctanh",
    "cbrt",
    "cos",
    "cosh",
    "exp",
    "exp2",
    "expm1",
    "hypot",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "logaddexp2",
    "power",
    "sech_squared",
    "sigmoid",
    "sigmoid_slope",
    "sin",
    "sinh",
    "tan",
    "tanh",
]

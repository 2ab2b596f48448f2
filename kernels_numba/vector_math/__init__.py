"""Elementary functions as inline SIMD code: `Lanes` in, `Lanes` out, float64 or float32.

Each is within 4 ulp everywhere and has NumPy's special values. A lane's result depends neither on
its neighbours nor on the width.
"""

from kernels_numba.vector_math.exponential import exp, expm1
from kernels_numba.vector_math.logarithm import log, log1p, logaddexp
from kernels_numba.vector_math.logistic import sech_squared, sigmoid, sigmoid_slope, tanh
from kernels_numba.vector_math.powers import power
from kernels_numba.vector_math.trigonometric import cos, sin

__all__ = [
    "cos",
    "exp",
    "expm1",
    "log",
    "log1p",
    "logaddexp",
    "power",
    "sech_squared",
    "sigmoid",
    "sigmoid_slope",
    "sin",
    "tanh",
]

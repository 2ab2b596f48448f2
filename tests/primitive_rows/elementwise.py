"""Rows for the elementary functions, rounding and the like."""

import numpy as np
from primitive_case import Case, integers, positive, real, tied

INSIDE = real(2, low=-0.7, high=0.7)
# Quotients stay between 3 and 4, away from the jumps.
DIVIDEND, DIVISOR = real(2, low=-3.7, high=-3.5), real(low=1.0, high=1.1)
WHOLE = integers(3, below=40)


def ufuncs(names, *operands):
    return [Case(name, getattr(np, name), *operands) for name in names.split()]


# fmt: off
CASES = [
    *ufuncs("expm1 exp2 sinh cosh arctan arcsinh", real(2, low=-1.5, high=1.5)),
    *ufuncs("log1p log2 log10 cbrt", positive(2)),
    *ufuncs("tan arcsin arccos arctanh", INSIDE),
    *ufuncs("arccosh", real(2, low=1.5, high=3.0)),
    *ufuncs("floor ceil trunc rint", real(3)),
    *ufuncs("logaddexp logaddexp2 maximum minimum copysign nextafter", real(2), real()),
    *ufuncs("hypot arctan2", real(2), positive()),
    *ufuncs("fmod remainder", DIVIDEND, DIVISOR),
    *ufuncs("floor_divide", real(3), real()),
    *ufuncs("left_shift right_shift gcd", WHOLE, integers(below=9)),
    Case("bitwise_count", lambda x: np.bitwise_count(x).astype(np.int64), WHOLE),
    Case("exponent", lambda x: np.frexp(x)[1].astype(np.int64), tied(3)),
    Case("times_power_of_two", lambda n, x: x * (1 << n).astype(x.dtype), integers(2, below=3),
         real(2)),
    Case("arcsin_slope", lambda x: (1 - x * x) ** -0.5, INSIDE),
    Case("polar", lambda x, y: (x * x - 2 * y * y) / np.hypot(x, y) ** 3, real(), positive(),
         terms=(1, 0, -2), decay=1),
    Case("over", lambda x, y: 2 * x / y, real(2), real(low=1.0), factor=2.0),
    Case("through_divisor", lambda x, y, z: -x * y / z**2, real(2), real(), real(low=1.0)),
    Case("power_slope", lambda x, y: x ** (y - 1) * (1 + y * np.log(x)), real(low=1.0), real(),
         in_base=1, in_exponent=1),
]
# fmt: on

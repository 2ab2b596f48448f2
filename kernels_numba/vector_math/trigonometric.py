"""sin, cos and tan, from x = n * pi/2 + r with |r| <= pi/4."""

from __future__ import annotations

import math

import numpy as np

from kernels_numba import target
from kernels_numba.lanes import Lanes
from kernels_numba.vector_math import binary
from kernels_numba.vector_math.repair import repair
from kernels_numba.vector_math.series import pieces, polynomial
from kernels_numba.vector_math.sharing import shared

_HALF_PI = "1.570796326794896619231321691639751442098584699687552910487"
# The largest angle reduced inline, and pi/2 in pieces. Without FMA, n * piece must be exact.
_FUSED = {8: (2.0**40, pieces(_HALF_PI, 53, 53, 53)), 4: (2.0**16, pieces(_HALF_PI, 24, 24, 24))}
_UNFUSED = (2.0**20, pieces(_HALF_PI, 33, 33, 33, 53))

# (sin(r) - r) / r**3 and (cos(r) - 1) / r**2 as functions of r**2, on [0, 0.618] and [0, 0.63]
_SINE = {
    8: (
        -0.16666666666666666,
        0.008333333333330925,
        -0.00019841269836724904,
        2.7557316085102794e-06,
        -2.5051128211610636e-08,
        1.5917867766896243e-10,
    ),
    4: (-0.16666664, 0.008332723, -0.00019582524),
}
_COSINE = {
    8: (
        -0.5,
        0.04166666666666664,
        -0.00138888888888807,
        2.480158729363454e-05,
        -2.755731554589523e-07,
        2.0875883500214737e-09,
        -1.1367807968631716e-11,
    ),
    4: (-0.5, 0.04166665, -0.0013887533, 2.4456634e-05),
}


def sin(x: Lanes) -> Lanes:
    return _sine_and_cosine(x)[0]


def cos(x: Lanes) -> Lanes:
    return _sine_and_cosine(x)[1]


def tan(x: Lanes) -> Lanes:
    return sin(x) / cos(x)


@shared
def _sine_and_cosine(x: Lanes) -> list[Lanes]:
    size, fused = x.dtype.itemsize, target.has_fused_multiply_add()
    if size == 4 and not fused:
        return [result.astype(x.dtype) for result in _sine_and_cosine(x.astype(np.float64))]
    limit, half_pi = _FUSED[size] if fused else _UNFUSED
    n, quadrant = binary.nearest(x, 2 / math.pi)
    r = x
    for piece in half_pi[:-1]:
        r = n.multiply_add(-piece, r)
    # The last piece matters only where r is tiny, so the polynomials need not wait for it.
    square = r * r
    r = n.multiply_add(-half_pi[-1], r) * _sign(quadrant + 1, x)
    # Adding 0.0 to the cube makes the correction -0.0 at zero, which keeps the sign of r.
    odd = r.multiply_add(square, 0.0).multiply_add(polynomial(square, _SINE[size]), r)
    sign = _sign(quadrant, x)
    even = (square * sign).multiply_add(polynomial(square, _COSINE[size]), sign)
    swap = (quadrant & 1) != 0
    results = {"sin": swap.select(even, odd), "cos": swap.select(odd, even)}
    return repair(abs(x) > limit, results, x)


def _sign(quadrant: Lanes, x: Lanes) -> Lanes:
    """-1 in quadrants 2 and 3, and 1 in the others."""
    return ((quadrant & 2) != 0).select(x.like(-1), 1)

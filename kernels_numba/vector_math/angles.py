"""The inverse trigonometric functions, all from arctan2, and hypot."""

from __future__ import annotations

import math

import numpy as np

from kernels_numba.lanes import Lanes
from kernels_numba.vector_math.series import pieces, polynomial

_QUARTER_PI = "0.78539816339744830961566084581987572104929234984378"
# The first piece is short enough for its product with 3 to be exact.
_EIGHTH_TURN = {8: pieces(_QUARTER_PI, 50, 53), 4: pieces(_QUARTER_PI, 21, 24)}

# (atan(t) - t) / t**3 as a function of t**2, on [0, 0.25]
_CUBIC = {
    8: (
        -0.3333333333333333,
        0.19999999999999488,
        -0.14285714285599188,
        0.11111111100917376,
        -0.09090908620322523,
        0.07692294712540285,
        -0.06666435677235948,
        0.05879578429582425,
        -0.05240099507994713,
        0.04628024868570153,
        -0.03806653672057366,
        0.025006503566489507,
        -0.009215792047089858,
    ),
    4: (-0.33333334, 0.19999875, -0.142798, 0.110068806, -0.08235506, 0.04225686),
}


def arctan2(y: Lanes, x: Lanes) -> Lanes:
    size, steep = x.dtype.itemsize, abs(y) > abs(x)
    small, large = steep.select(abs(x), abs(y)), steep.select(abs(y), abs(x))
    # atan(t) = pi/4 + atan((t - 1) / (t + 1)), whose numerator is exact for t > 1/2.
    diagonal = small + small > large
    shrink = (large > 1).select(x.like(0.5), 1)
    first, second = small * shrink, large * shrink
    t = diagonal.select(first - second, small) / diagonal.select(first + second, large)
    tie = small == large
    t, diagonal = tie.select(0, t), diagonal | (tie & (large > 0))
    eighths, behind = diagonal.select(x.like(1), 0), x.bits() < 0
    eighths = steep.select(2 - eighths, eighths)
    eighths, t = behind.select(4 - eighths, eighths), (steep ^ behind).select(-t, t)
    square = t * t
    high, low = _EIGHTH_TURN[size]
    correction = (t * square).multiply_add(polynomial(square, _CUBIC[size]), eighths * low)
    return eighths.multiply_add(high, t + correction).intrinsic("copysign", y)


def arctan(x: Lanes) -> Lanes:
    return arctan2(x, x.like(1))


def _other_leg(x: Lanes) -> Lanes:
    return ((1 - x) * (1 + x)).intrinsic("sqrt")


def arcsin(x: Lanes) -> Lanes:
    return arctan2(x, _other_leg(x))


def arccos(x: Lanes) -> Lanes:
    return arctan2(_other_leg(x), x)


def hypot(x: Lanes, y: Lanes) -> Lanes:
    # Powers of two bring the squares into range.
    bound, step = (2.0 ** int(share * np.finfo(x.dtype).maxexp) for share in (0.4, 0.7))
    size = abs(x) + abs(y)
    huge, tiny = size > bound, size < 1 / bound
    factor = huge.select(1 / step, tiny.select(x.like(step), 1))
    inverse = huge.select(step, tiny.select(x.like(1 / step), 1))
    u, v = x * factor, y * factor
    length = u.multiply_add(u, v * v).intrinsic("sqrt") * inverse
    return ((abs(x) == math.inf) | (abs(y) == math.inf)).select(math.inf, length)

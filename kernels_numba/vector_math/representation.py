"""Functions of how a number is stored. `bits` lets the integer ones be costed on float lanes."""

from __future__ import annotations

import math

import numpy as np

from kernels_numba.lanes import Lanes
from kernels_numba.vector_math import binary


def _is_ordinary(x: Lanes) -> Lanes:
    return (x != 0) & (abs(x) < math.inf)


def exponent(x: Lanes) -> Lanes:
    """The second result of frexp."""
    mantissa, k = binary.split(abs(x))
    return _is_ordinary(x).select((mantissa >= 1).select(k + 1, k), 0).astype(np.int64)


def times_power_of_two(count: Lanes, x: Lanes) -> Lanes:
    mantissa, k = binary.split(abs(x))
    total = binary.clamp_exponent(k + count.astype(x.dtype))
    scaled = binary.scale(mantissa, *binary.nearest(total, 1, 2 * binary.bias(x)))
    return _is_ordinary(x).select(scaled.intrinsic("copysign", x), x)


def nextafter(x: Lanes, y: Lanes) -> Lanes:
    start = (x == 0).select(x.intrinsic("copysign", y), x).bits()
    outwards = (x == 0) | ((x < y) ^ (x < 0))
    moved = outwards.select(start + 1, start - 1).view(x.dtype)
    return ((x < y) | (x > y)).select(moved, (x == y).select(y, x + y))


def left_shift(x: Lanes, count: Lanes) -> Lanes:
    return (binary.unsigned(count) < 64).select(x.bits() << count.bits(), 0)


def right_shift(x: Lanes, count: Lanes) -> Lanes:
    return x.bits() >> (binary.unsigned(count) < 64).select(count.bits(), 63)


def bitwise_count(x: Lanes) -> Lanes:
    return abs(x).bits().intrinsic("ctpop")

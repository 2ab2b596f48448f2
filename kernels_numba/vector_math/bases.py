"""Other bases and the cube root, which give whole numbers where they should."""

from __future__ import annotations

import math

import numpy as np

from kernels_numba import target
from kernels_numba.lanes import Lanes
from kernels_numba.vector_math import binary, exponential, logarithm
from kernels_numba.vector_math.powers import long_logarithm
from kernels_numba.vector_math.series import pieces, polynomial

_LOG10_E = pieces("0.43429448190325182765112891891660508229439700580367", 53, 53)


def exp2(x: Lanes) -> Lanes:
    x = binary.clamp_exponent(x)
    n, fields = binary.nearest(x, 1, 2 * binary.bias(x))
    r = (x - n) * math.log(2)
    q = (r * r).multiply_add(polynomial(r, exponential.CURVATURE[x.dtype.itemsize]), r)
    return binary.scale(q + 1, n, fields)


def log2(x: Lanes) -> Lanes:
    mantissa, k = binary.split(x)
    rest = logarithm.combine(mantissa - 1, x.like(0), logarithm.CUBIC[x.dtype.itemsize])
    return rest.multiply_add(1 / math.log(2), k)


def log10(x: Lanes) -> Lanes:
    """With extra bits, so that floor(log10(1000)) is 3."""
    if x.dtype.itemsize == 4:
        return (logarithm.log(x.astype(np.float64)) * _LOG10_E[0]).astype(x.dtype)
    if not target.has_fused_multiply_add():
        return x.library_call("log10")
    high, low = long_logarithm(x)
    rest = high.multiply_add(_LOG10_E[1], low * _LOG10_E[0])
    special = (x < 0).select(math.nan, high)
    return (abs(high) < math.inf).select(high.multiply_add(_LOG10_E[0], rest), special)


def logaddexp2(x: Lanes, y: Lanes) -> Lanes:
    larger, gap = logarithm.larger_and_gap(x, y)
    return larger + (gap == 0).select(1, logarithm.log1p(exp2(gap)) * (1 / math.log(2)))


def cbrt(x: Lanes) -> Lanes:
    guess = exponential.exp(logarithm.log(abs(x)) * (1 / 3)).intrinsic("copysign", x)
    # One step of Newton's method squares the error.
    root = (x / (guess * guess) - guess).multiply_add(1 / 3, guess)
    return ((x == 0) | (abs(x) == math.inf)).select(x, root)

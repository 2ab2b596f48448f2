"""Exact remainders and whole quotients, of floats and of integers."""

from __future__ import annotations

import math

import numpy as np

from kernels_numba import target
from kernels_numba.lanes import Lanes
from kernels_numba.vector_math.repair import repair


def _truncated_quotient(x: Lanes, y: Lanes) -> Lanes:
    """Of integers. The processor traps on a zero divisor, and on overflow by -1."""
    trivial = (y == 0) | (y == -1)
    quotient = x.holding(x.builder.sdiv(x.value, trivial.select(1, y).value))
    return trivial.select(x * y, quotient)


def fmod(x: Lanes, y: Lanes) -> Lanes:
    if x.dtype.kind != "f":
        return (y == 0).select(0, x - _truncated_quotient(x, y) * y)
    if not target.has_fused_multiply_add():
        return x.library_call("fmod", y)
    divisor = abs(y)
    quotient = (abs(x) / divisor).intrinsic("trunc")
    rest = (-quotient).intrinsic("fma", divisor, abs(x))
    # The quotient may have been rounded up to a whole number.
    rest = (rest < 0).select(rest + divisor, rest).intrinsic("copysign", x)
    rare = (quotient >= 2.0 ** np.finfo(x.dtype).nmant) | (divisor == math.inf)
    return repair(rare, {"fmod": rest}, x, y)[0]


def _overshoots(rest: Lanes, y: Lanes) -> Lanes:
    """Whether the truncated quotient is above the floor."""
    return (rest != 0) & ((rest < 0) ^ (y < 0))


def remainder(x: Lanes, y: Lanes) -> Lanes:
    rest = fmod(x, y)
    rest = _overshoots(rest, y).select(rest + y, rest)
    return rest.intrinsic("copysign", y) if x.dtype.kind == "f" else rest


def floor_divide(x: Lanes, y: Lanes) -> Lanes:
    rest = fmod(x, y)
    excess = _overshoots(rest, y).astype(x.dtype)
    if x.dtype.kind != "f":
        return _truncated_quotient(x, y) - excess
    quotient, nearly_whole = x / y, (x - rest) / y - excess
    below = nearly_whole.intrinsic("floor")
    whole = (nearly_whole - below > 0.5).select(below + 1, below)
    return (y == 0).select(quotient, whole.intrinsic("copysign", quotient))

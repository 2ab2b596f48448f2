"""Work on the exponent field of a float. AVX-512 has instructions for it, with equal results."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from llvmlite import ir

from kernels_numba import target
from kernels_numba.lanes import INT32, Lanes, call


def unsigned(x: Lanes) -> Lanes:
    return x.view(f"u{x.dtype.itemsize}")


def at_least(x: Lanes, bound: float) -> Lanes:
    """max(x, bound), keeping NaN."""
    return (x < bound).select(bound, x)


def at_most(x: Lanes, bound: float) -> Lanes:
    """min(x, bound), keeping NaN."""
    return (x > bound).select(bound, x)


def clamp_exponent(n: Lanes) -> Lanes:
    """Bounded a little beyond where 2**n is 0 or infinite."""
    limits = np.finfo(n.dtype)
    return at_most(at_least(n, limits.minexp - limits.nmant - 3), limits.maxexp + 1)


def nearest(x: Lanes, factor: float, offset: int = 0) -> tuple[Lanes, Lanes]:
    """n = round(x * factor) as a float, and an integer whose low bits are n + offset."""
    # Floats of this size are spaced by one, so the addition rounds.
    shift = 1.5 * 2.0 ** np.finfo(x.dtype).nmant + offset
    shifted = x.multiply_add(factor, shift)
    return shifted - shift, unsigned(shifted)


def bias(x: Lanes) -> int:
    return np.finfo(x.dtype).maxexp - 1


def power_of_two(field: Lanes) -> Lanes:
    """The float whose exponent field is the low bits of `field`."""
    dtype = np.dtype(f"f{field.dtype.itemsize}")
    return (field << np.finfo(dtype).nmant).view(dtype)


def scale(x: Lanes, n: Lanes, fields: Lanes) -> Lanes:
    """x * 2**n, rounded once, given what `nearest` returns for an offset of twice the bias."""
    if _fills_avx512(x):
        return _avx512("scalef", x, n)
    # 2**n itself may be out of range.
    half = fields >> 1
    return x * power_of_two(half) * power_of_two(fields - half)


def split(x: Lanes) -> tuple[Lanes, Lanes]:
    """(m, k) with x = m * 2**k and sqrt(1/2) <= m < sqrt(2).

    Where log(x) is not finite, k holds it, or else m is NaN as it should be.
    """
    if _fills_avx512(x):
        # The flags ask for a mantissa in [1, 2), and for NaN if x < 0.
        mantissa, exponent = _avx512("getmant", x, INT32(0b1100)), _avx512("getexp", x)
        high = mantissa >= math.sqrt(2)
        return high.select(mantissa * 0.5, mantissa), high.select(exponent + 1, exponent)
    limits = np.finfo(x.dtype)
    digits, subnormal = limits.nmant, x < limits.smallest_normal
    root, one, shift = (_bits(number, x.dtype) for number in (math.sqrt(0.5), 1, 2.0**digits))
    # The addition carries into the exponent just where the mantissa reaches sqrt(2).
    bits = unsigned(subnormal.select(x * 2.0**digits, x)) + (one - root)
    mantissa = ((bits & (2**digits - 1)) + root).view(x.dtype)
    origin = 2.0**digits + bias(x)
    offset = subnormal.select(x.like(-origin - digits), (x < math.inf).select(-origin, x))
    offset = (x < 0).select(math.nan, (x == 0).select(-math.inf, offset))
    return mantissa, ((bits >> digits) | shift).view(x.dtype) + offset


def _bits(number: float, dtype: np.dtype) -> int:
    return int(np.array(number, dtype).view(f"u{dtype.itemsize}"))


def _fills_avx512(x: Lanes) -> bool:
    return x.width * x.dtype.itemsize % 64 == 0 and target.vector_bytes() == 64


def _avx512(operation: str, x: Lanes, *others: Any) -> Lanes:
    """On each of the registers that `x` fills. The other operands are lanes or flags."""
    if x.width * x.dtype.itemsize > 64:
        low, high = (
            _avx512(
                operation, *(y.shuffle(half) if isinstance(y, Lanes) else y for y in (x, *others))
            )
            for half in (range(x.width // 2), range(x.width // 2, x.width))
        )
        return low.shuffle(range(x.width), high)
    name = f"llvm.x86.avx512.mask.{operation}.{'pd' if x.dtype.itemsize == 8 else 'ps'}.512"
    every_lane, current_rounding = ir.IntType(x.width)(-1), INT32(4)
    operands = (y.value if isinstance(y, Lanes) else y for y in (x, *others, x))
    return x.holding(call(x.builder, name, x.value.type, *operands, every_lane, current_rounding))

"""Arithmetic and powers."""

from __future__ import annotations

from typing import Any

import numpy as np

from autodiff.core.arrays import FLOAT64, INT64
from autodiff.core.node import Node, full
from autodiff.numpy_api.convert import as_numeric, astype, holds_tensors, promote
from autodiff.numpy_api.registry import implements
from autodiff.numpy_api.ufuncs import ufunc
from autodiff.primitives import powers
from autodiff.primitives.arithmetic import absolute, div, mul, neg, sign, sqrt, sub
from autodiff.primitives.checks import check
from autodiff.primitives.elementwise import add, common_shape
from autodiff.primitives.kinks import settled
from autodiff.primitives.logic import both, cast, either, where

_AS_NUMBERS = "Convert them with .astype(int)."


def _reciprocal(x: Node) -> Node:
    if x.dtype.kind == "f":
        return 1 / x
    x = cast(x, INT64)
    return where(abs(x).equals(1), x, 0)


def _fixed_power(base: Node, exponent: float) -> Node:
    """`base ** exponent`, for an exponent that is a plain number.

    An even power of abs(x) is smooth, but at 0 a limit gives only its first three derivatives. A
    term that is x there, and 0 elsewhere, gives them all. Leaving abs out instead would lose the
    derivatives with respect to its result.
    """
    if base.primitive is not absolute or base.dtype.kind != "f" or exponent <= 0 or exponent % 2:
        return powers.raise_to(base, exponent)
    (x,) = base.operands
    if x.value is None and x.scope is None:  # released, so no derivative can pass
        return powers.raise_to(base, exponent)
    return powers.raise_to(settled(base) + where(x.equals(0), x, 0), exponent)


ufunc(np.add, add, boolean=either)
ufunc(np.subtract, sub, boolean="Use ^ or np.logical_xor.")
ufunc(np.multiply, mul, boolean=both)
ufunc(np.divide, div, floating=True)
ufunc(np.negative, neg, boolean="Use ~ or np.logical_not.")
ufunc(np.positive, lambda x: x, boolean=_AS_NUMBERS)
ufunc(np.absolute, absolute, boolean=lambda x: x)
ufunc(np.fabs, absolute, floating=True)
ufunc(np.conjugate, lambda x: x, boolean=as_numeric)
ufunc(np.sign, sign, boolean=_AS_NUMBERS)
ufunc(np.square, lambda x: _fixed_power(x, 2), boolean=as_numeric, fast=True)
ufunc(np.reciprocal, _reciprocal)
ufunc(np.sqrt, sqrt, floating=True)


def _integer_power(base: Node, exponent: Node) -> Node:
    """By repeated squaring, which is exact where floating point is not."""
    message = "Integers to negative integer powers are not allowed. Make the base a float."
    exponent = check(exponent >= 0, exponent, error=ValueError, message=message)
    bits = 63 if exponent.value is None else int(exponent.value.max(initial=0)).bit_length()
    result = full(common_shape(base.shape, exponent.shape), 1, INT64)
    for bit in range(bits):
        base = base * base if bit else base
        result = where((exponent & (1 << bit)).differs(0), result * base, result)
    return result


@implements(np.power)
def power(x1: Any, x2: Any) -> Node:
    base, exponent = promote(x1, x2)
    if base.dtype.kind != "f":
        return _integer_power(cast(base, INT64), cast(exponent, INT64))
    if exponent.shape or holds_tensors(x2):
        return powers.power(base, exponent)
    return _fixed_power(base, float(exponent.value))


@implements(np.float_power)
def float_power(x1: Any, x2: Any) -> Node:
    return power(astype(x1, FLOAT64), x2)

"""Arithmetic on the bits of uint64 numbers, which tensors hold as int64."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.core.arrays import FLOAT64
from autodiff.core.errors import UnsupportedError, user_line
from autodiff.core.trees import make_sequence
from autodiff.primitives.checks import check
from autodiff.tensor import Tensor, wrap
from autodiff.tracing.njit.widths import UINT64, dtype_for_numba

_SIGN = np.int64(-(2**63))


def _halved(x: Any) -> Any:
    return (x >> 1) & ~_SIGN


def to_float(x: Any) -> Any:
    """The uint64 as a float. Its last bit is kept through the halving, so it rounds once."""
    return np.where(x < 0, 2 * (_halved(x) | (x & 1)).astype(FLOAT64), x.astype(FLOAT64))[()]


def handed_out(result: Any) -> Any:
    """The result of `@njit` code, checked for a uint64 that other code would take as negative."""
    if isinstance(result, tuple):
        return make_sequence(type(result), list(map(handed_out, result)))
    if not isinstance(result, Tensor) or dtype_for_numba(result) is not UINT64:
        return result
    message = f"{user_line()}: the uint64 result does not fit int64. Return np.int64() of it."
    return wrap(check(result.node >= 0, result.node, error=UnsupportedError, message=message))


def _quotient(a: Any, b: Any) -> Any:
    """`a // b`, from twice the quotient of half of `a`, which is short by one at most."""
    rough = np.where(b < 0, 0, 2 * (_halved(a) // b))
    return rough + apply(operator.ge, a - rough * b, b)


def apply(function: Callable[..., Any], *operands: Any) -> Any:
    """An operator on uint64 numbers. Only order, shifts and division differ from int64's."""
    a, b = operands[0], operands[-1]
    if function in (operator.lt, operator.le, operator.gt, operator.ge):
        return function(a ^ _SIGN, b ^ _SIGN)
    if function is operator.rshift:
        return np.where(b == 0, a, _halved(a) >> np.maximum(b - 1, 0))[()]
    if function in (operator.floordiv, operator.mod):
        return _quotient(a, b) if function is operator.floordiv else a - _quotient(a, b) * b
    return function(*operands)

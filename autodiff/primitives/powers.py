"""Powers, with derivatives that are right at a zero base and at a zero exponent."""

from __future__ import annotations

import numpy as np

from autodiff.core.node import Node, constant, full
from autodiff.core.primitive import Primitive
from autodiff.primitives.arithmetic import sqrt, square
from autodiff.primitives.elementwise import elementwise
from autodiff.primitives.logic import where
from autodiff.primitives.transcendental import log
from kernels_numba import vector_math
from kernels_numba.small_powers import small_power

_LARGEST_UNROLLED = 32


def _lowered_exponent(x: Node, y: Node) -> Node:
    """y - 1, except that 0**0 has slope 0 * 0**1, not 0 * 0**-1."""
    return where(x.equals(0) & y.equals(0), 1, y - 1)


def _power_log(x: Node, y: Node, logs: int) -> Node:
    return power_log(x, y, logs=logs) if logs else power(x, y)


power: Primitive = elementwise(
    "pow",
    np.power,
    vector_math.power,
    partials=[
        lambda x, y: y * power(x, _lowered_exponent(x, y)),
        lambda x, y: power_log(x, y, logs=1),
    ],
)
power_log: Primitive = elementwise(
    "power_log",
    formula=lambda x, y, logs: where(
        x.equals(0) & (y > 0), 0, power(x, y) * raise_to(log(x), logs)
    ),
    partials=[
        lambda x, y, logs: y * _power_log(x, y - 1, logs) + logs * _power_log(x, y - 1, logs - 1),
        lambda x, y, logs: power_log(x, y, logs=logs + 1),
    ],
)
"""x**y * log(x)**logs, which tends to 0 with x if y > 0."""

small_power_p = elementwise(
    "small_power",
    lambda x, exponent, precise: np.power(x, exponent),
    small_power,
    partials=[lambda x, exponent: exponent * raise_to(x, exponent - 1, precise=False)],
    prebuilt=False,
)


def raise_to(x: Node, exponent: float, precise: bool = True) -> Node:
    """x to a fixed power. Unless `precise`, a kernel may round once for each multiplication."""
    if exponent == 0:
        return full(x.shape, 1, x.dtype)
    if exponent == 1:
        return x
    if exponent == 2:
        return square(x)
    if exponent == 0.5:
        return sqrt(x)
    if exponent == -1:
        return 1 / x
    if abs(exponent) <= _LARGEST_UNROLLED and (2 * exponent) % 1 == 0:
        return small_power_p(x, exponent=float(exponent), precise=precise)
    y = constant(x.dtype.type(exponent))
    return power(x, y)

"""Operations on how a number is stored: its sign, its exponent, its neighbours and its bits."""

from __future__ import annotations

import numpy as np

from autodiff.core.node import Node, constant, full
from autodiff.core.primitive import Primitive
from autodiff.primitives.arithmetic import sign
from autodiff.primitives.elementwise import elementwise, scale, unchanged
from kernels_numba.absence import ABSENT
from kernels_numba.vector_math import representation


def _no_dependence(tangent: Node) -> Node:
    return full(tangent.shape, ABSENT, tangent.dtype)


copysign = elementwise(
    "copysign",
    np.copysign,
    lambda x, y: x.intrinsic("copysign", y),
    partials=[lambda x, result: sign(x) * sign(result), _no_dependence],
    prebuilt=False,
)
nextafter = elementwise(
    "nextafter",
    np.nextafter,
    representation.nextafter,
    partials=[unchanged, _no_dependence],
    prebuilt=False,
)
exponent = elementwise(
    "exponent",
    lambda x: np.frexp(x)[1].astype(np.int64),
    representation.exponent,
    dtype=np.int64,
    prebuilt=False,
)


def _through_power_of_two(tangent: Node, x: Node) -> Node:
    """tangent * 2**x, in two halves, as 2**x alone may be out of range."""
    one, half = constant(tangent.dtype.type(1)), right_shift(x, constant(x.dtype.type(1)))
    return scale(scale(tangent, times_power_of_two(half, one)), times_power_of_two(x - half, one))


times_power_of_two: Primitive = elementwise(
    "times_power_of_two",
    lambda count, x: np.ldexp(x, count),
    representation.times_power_of_two,
    partials=[None, _through_power_of_two],
    prebuilt=False,
)
left_shift = elementwise("left_shift", np.left_shift, representation.left_shift, prebuilt=False)
right_shift = elementwise("right_shift", np.right_shift, representation.right_shift, prebuilt=False)
bitwise_count = elementwise(
    "bitwise_count",
    lambda x: np.bitwise_count(x).astype(np.int64),
    representation.bitwise_count,
    prebuilt=False,
)

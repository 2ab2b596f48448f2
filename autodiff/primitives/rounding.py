"""Rounding to whole numbers, which is flat, and the remainders that it leaves."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from autodiff.core.node import Node
from autodiff.core.primitive import Primitive
from autodiff.primitives.elementwise import elementwise, unchanged
from kernels_numba.vector_math import division


def _rounding(function: np.ufunc) -> Primitive:
    name = function.__name__
    return elementwise(name, function, lambda x: x.intrinsic(name), prebuilt=False)


floor, ceil, trunc, rint = map(_rounding, (np.floor, np.ceil, np.trunc, np.rint))

floor_divide = elementwise("floor_divide", np.floor_divide, division.floor_divide, prebuilt=False)
# x / y may round to a whole number that the remainder was not taken from.
_PARTIALS: list[Callable[..., Node]] = [unchanged, lambda x, y, result: rint((result - x) / y)]
fmod = elementwise("fmod", np.fmod, division.fmod, partials=_PARTIALS, prebuilt=False)
remainder = elementwise(
    "remainder", np.remainder, division.remainder, partials=_PARTIALS, prebuilt=False
)
gcd = elementwise("gcd", np.gcd, own_kernel=True)

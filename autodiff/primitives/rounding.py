"""Rounding of floats to whole numbers, which is flat."""

from __future__ import annotations

import numpy as np

from autodiff.core.primitive import Primitive
from autodiff.primitives.elementwise import elementwise


def _rounding(function: np.ufunc) -> Primitive:
    name = function.__name__
    return elementwise(name, function, lambda x: x.intrinsic(name), prebuilt=False)


floor, ceil, trunc, rint = map(_rounding, (np.floor, np.ceil, np.trunc, np.rint))

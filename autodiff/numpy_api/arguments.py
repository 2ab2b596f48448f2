"""Axes, shapes and options, read as NumPy reads them."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from autodiff.core.node import Shape


def as_axes(axis: Any, ndim: int) -> tuple[int, ...]:
    """Distinct axes counted from 0. None means all."""
    return tuple(range(ndim)) if axis is None else normalize_axis_tuple(axis, ndim)


def as_shape(shape: Any) -> Shape:
    if isinstance(shape, tuple | list) or np.ndim(shape):
        return tuple(map(operator.index, shape))
    return (operator.index(shape),)

"""Axes, shapes and options, read as NumPy reads them."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from autodiff.core.node import Shape
from autodiff.numpy_api.convert import as_node, holds_tensors


def as_axes(axis: Any, ndim: int) -> tuple[int, ...]:
    """Distinct axes counted from 0. None means all."""
    return tuple(range(ndim)) if axis is None else normalize_axis_tuple(axis, ndim)


def as_shape(shape: Any) -> Shape:
    if isinstance(shape, tuple | list) or np.ndim(shape):
        return tuple(map(operator.index, shape))
    return (operator.index(shape),)


def dummy(shape: Shape) -> np.ndarray:
    """An array that takes no memory, on which NumPy can check arguments and work out a shape."""
    return np.broadcast_to(False, shape)


def known(argument: Any, name: str) -> np.ndarray:
    """The plain value of an argument on which the result's shape or layout depends."""
    if not holds_tensors(argument):
        return np.asarray(argument)
    remedy = "Pass plain numbers, or use np.where(mask, x, y) or indexing, whose shapes are fixed."
    return np.asarray(as_node(argument).require_value(name, remedy))

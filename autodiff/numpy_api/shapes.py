"""Asking for an array's shape and dtype, and changing its shape."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from autodiff.core.errors import UnsupportedError
from autodiff.core.handle import Handle
from autodiff.core.node import Node, Shape
from autodiff.numpy_api.arguments import as_axes, as_shape
from autodiff.numpy_api.convert import as_node
from autodiff.numpy_api.registry import implements
from autodiff.primitives import structure


@implements(np.shape)
def shape_of(a: Any) -> Shape:
    return a.shape


@implements(np.ndim)
def ndim(a: Any) -> int:
    return a.ndim


@implements(np.size)
def size(a: Any, axis: Any = None) -> int:
    return math.prod(a.shape[each] for each in as_axes(axis, a.ndim))


def _fill_in(shape: Shape, x: Node) -> Shape:
    known = math.prod(length for length in shape if length != -1)
    if shape.count(-1) == 1 and known > 0 and x.size % known == 0:
        shape = tuple(x.size // known if length == -1 else length for length in shape)
    if math.prod(shape) != x.size or min(shape, default=0) < 0:
        raise ValueError(
            f"Cannot reshape {x.shape}, which has {x.size} entries, to {shape}. Give a shape "
            "with as many entries, in which at most one length is -1."
        )
    return shape


@implements(np.reshape, view=True)
def reshape(a: Any, shape: Any, order: str | None = "C") -> Node:
    x = as_node(a)
    shape = _fill_in(as_shape(shape), x)
    if order == "F":
        return transpose(structure.reshape(transpose(x), shape[::-1]))
    if order not in ("C", None):
        raise UnsupportedError(
            f"order={order!r} is not supported, as it makes values depend on the layout. "
            "Use 'C' or 'F'."
        )
    return structure.reshape(x, shape)


@implements(np.ravel, view=True)
def ravel(a: Any, order: str | None = "C") -> Node:
    return reshape(a, (-1,), order)


@implements(np.transpose, view=True)
def transpose(a: Any, axes: Any = None) -> Node:
    x = as_node(a)
    order = range(x.ndim)[::-1] if axes is None else as_axes(axes, x.ndim)
    if len(order) != x.ndim:
        raise ValueError(f"Axes {axes} do not match shape {x.shape}. Name each axis once.")
    return structure.transpose(x, order)


@implements(np.swapaxes, view=True)
def swapaxes(a: Any, axis1: int, axis2: int) -> Node:
    x = as_node(a)
    order = list(range(x.ndim))
    first, second = normalize_axis_index(axis1, x.ndim), normalize_axis_index(axis2, x.ndim)
    order[first], order[second] = second, first
    return structure.transpose(x, order)


@implements(np.matrix_transpose, np.linalg.matrix_transpose, view=True)
def matrix_transpose(x: Any) -> Node:
    x = as_node(x)
    if x.ndim < 2:
        raise ValueError(f"A matrix transpose needs two axes, but the shape is {x.shape}. Use .T.")
    return swapaxes(x, -1, -2)


@implements(np.broadcast_to, view=True)
def broadcast_to(array: Any, shape: Any, subok: bool = False) -> Node:
    """A tensor stays a tensor whatever `subok` is."""
    return structure.broadcast(as_node(array), as_shape(shape))


def _of_its_type(x: Any) -> Any:
    return np.zeros((), x.dtype) if isinstance(x, Handle) else x


@implements(np.common_type)
def common_type(*arrays: Any) -> type:
    return np.common_type(*map(_of_its_type, arrays))


@implements(np.result_type)
def result_type(*arrays_and_dtypes: Any) -> np.dtype:
    def model(x: Any) -> Any:
        return _of_its_type(x).item() if isinstance(x, Handle) and x.weak else _of_its_type(x)

    return np.result_type(*map(model, arrays_and_dtypes))


@implements(np.can_cast)
def can_cast(from_: Any, to: Any, casting: Any = "safe") -> bool:
    return np.can_cast(_of_its_type(from_), to, casting)

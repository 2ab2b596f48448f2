"""New arrays: those modelled on a tensor, and those made with `like=tensor`."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.core.arrays import clean_dtype
from autodiff.core.handle import Handle
from autodiff.core.node import Node, constant, full
from autodiff.numpy_api import convert
from autodiff.numpy_api.arguments import as_shape
from autodiff.numpy_api.assignment import fitted
from autodiff.numpy_api.registry import implements
from autodiff.primitives.logic import where
from autodiff.primitives.structure import broadcast, move_axis, with_rank


def check_order(order: str | None) -> None:
    """Check `order=`. It changes no value, and `tensor/` gives the result that layout."""
    if order not in (None, *"CFKAcfka"):
        raise ValueError(f"order must be 'C', 'F', 'K' or 'A', not {order!r}.")


def has_order(tensor: Handle, order: str | None) -> bool:
    """Whether NumPy could meet a request for that order without a copy."""
    return order not in (*"CFcf",) or tensor._layout().flags[order.upper()]  # type: ignore


@implements(np.full, mutable=True)
def filled(shape: Any, fill_value: Any, dtype: Any = None, order: str | None = "C") -> Node:
    check_order(order)
    value = convert.as_node(fill_value) if dtype is None else convert.astype(fill_value, dtype)
    return fitted(value, as_shape(shape))


@implements(np.full_like, mutable=True)
def full_like(
    a: Any, fill_value: Any, dtype: Any = None, order: str | None = "K", *, shape: Any = None
) -> Node:
    dtype = a.dtype if dtype is None else dtype
    return filled(a.shape if shape is None else shape, fill_value, dtype, order)


def _of_one_number(number: int, new: Any, like: Any) -> None:
    @implements(new, mutable=True)
    def create(shape: Any, dtype: Any = None, order: str | None = "C") -> Node:
        check_order(order)
        return full(as_shape(shape), number, clean_dtype(dtype))

    @implements(like, mutable=True)
    def create_like(
        a: Any, dtype: Any = None, order: str | None = "K", *, shape: Any = None
    ) -> Node:
        return create(
            a.shape if shape is None else shape, a.dtype if dtype is None else dtype, order
        )


_of_one_number(0, np.zeros, np.zeros_like)
_of_one_number(0, np.empty, np.empty_like)
_of_one_number(1, np.ones, np.ones_like)


def _from_numbers(original: Callable[..., Any]) -> None:
    """Register a constructor whose arguments are sizes, and so must be plain."""

    @implements(original)
    def create(*arguments: Any, **keywords: Any) -> Node:
        def plain(x: Any) -> Any:
            return np.asarray(x)[()] if isinstance(x, Handle) else x

        check_order(keywords.get("order"))
        keywords = {name: plain(each) for name, each in keywords.items()}
        return convert.as_node(original(*map(plain, arguments), **keywords))


for _original in (np.arange, np.eye, np.identity, np.tri):
    _from_numbers(_original)


@implements(np.array, mutable=True)
def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    ndmin: int = 0,
) -> Any:
    check_order(order)
    if not copy and isinstance(object, Handle) and not object.weak and has_order(object, order):
        tensor: Any = object
        is_array = tensor._is_mutable() or copy is False  # a scalar becomes a new 0-d array
        if is_array and (dtype is None or clean_dtype(dtype) == tensor.dtype):
            return tensor[(None,) * (ndmin - tensor.ndim)] if ndmin > tensor.ndim else tensor
    if copy is False:
        raise ValueError("Making this tensor needs a copy. Leave out copy=False.")
    x = convert.as_node(object) if dtype is None else convert.astype(object, dtype)
    return with_rank(x, ndmin)


@implements(np.asarray, np.asanyarray, mutable=True)
def asarray(a: Any, dtype: Any = None, order: str | None = None, *, copy: Any = None) -> Any:
    return array(a, dtype, copy=copy, order=order)


@implements(np.ascontiguousarray)
def ascontiguousarray(a: Any, dtype: Any = None) -> Any:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@implements(np.asfortranarray)
def asfortranarray(a: Any, dtype: Any = None) -> Any:
    return array(a, dtype, copy=None, order="F", ndmin=1)


@implements(np.copy)
def copy(a: Any, order: str | None = "K") -> Node:
    check_order(order)
    return convert.as_node(a)


@implements(np.astype)
def astype(x: Any, dtype: Any, *, copy: bool = True) -> Any:
    return x.astype(dtype, copy=copy)


@implements(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    count = operator.index(num)
    if count < 0:
        raise ValueError(f"num is {count}, but cannot be negative.")
    first, last = convert.promote(start, stop, floating=True)
    span, gaps = last - first, count - bool(endpoint)
    step = span / gaps if gaps > 0 else constant(np.float64("nan"))
    ticks = np.arange(count, dtype=span.dtype).reshape(count, *[1] * span.ndim)
    points = constant(ticks) * (step if gaps > 0 else span) + first
    if endpoint and count > 1:
        points = where(constant(ticks == gaps), last, points)
    points = broadcast(points, (count, *span.shape))
    points = move_axis(points, 0, np.lib.array_utils.normalize_axis_index(axis, points.ndim))
    if dtype is not None:
        rounded = convert.astype(points, dtype)
        if rounded.dtype.kind == "i":  # NumPy rounds down, and a cast towards 0
            rounded = where(convert.astype(rounded, points.dtype) > points, rounded - 1, rounded)
        points = rounded
    return (points, step) if retstep else points

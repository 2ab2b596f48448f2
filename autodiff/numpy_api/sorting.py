"""Sorting, searching, and the statistics of sorted data."""

from __future__ import annotations

from typing import Any

import numpy as np

from autodiff.core.arrays import INT64
from autodiff.core.node import Node
from autodiff.numpy_api.arguments import as_axes
from autodiff.numpy_api.convert import as_floating, as_node, as_numeric, astype, promote
from autodiff.numpy_api.reductions import one_axis
from autodiff.numpy_api.registry import implements
from autodiff.primitives.indexing import checked_index, take
from autodiff.primitives.logic import cast, isnan, where
from autodiff.primitives.reductions import merge_last
from autodiff.primitives.slicing import entry_along, take_range
from autodiff.primitives.sorting import argsort_p, search_sorted, sort_last
from autodiff.primitives.structure import move_axis, reduced_shape, reshape, sum_over


def _check_method(kind: Any, stable: Any) -> None:
    """Raise as NumPy would for a bad `kind`. Our sort is stable, which serves for all."""
    np.sort(np.empty(0), kind=kind, stable=stable)


@implements(np.sort)
def sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Node:
    _check_method(kind, stable)
    x = as_node(a)
    if axis is not None:
        as_axes(axis, x.ndim)  # unlike argsort, it refuses a scalar
    x, axis = one_axis(x, axis)
    return astype(move_axis(sort_last(move_axis(as_numeric(x), axis, -1)), -1, axis), x.dtype)


@implements(np.argsort)
def argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Node:
    _check_method(kind, stable)
    x, axis = one_axis(as_node(a), axis)
    return argsort_p(as_numeric(x), axis=axis)


@implements(np.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Node:
    if side not in ("left", "right"):
        raise ValueError(f"side must be 'left' or 'right', not {side!r}.")
    table, values = map(as_numeric, promote(as_node(a), as_node(v)))
    if table.ndim != 1:
        raise ValueError(f"np.searchsorted needs a table with one axis, not shape {table.shape}.")
    if sorter is not None:
        order = as_node(sorter)
        if order.spec != (table.shape, INT64):
            raise ValueError(f"sorter must be integers of shape {table.shape}, as from np.argsort.")
        table = take(table, checked_index(order, table.size), 0)
    return search_sorted(table, values, side == "right")


def unless_nan(result: Node, rows: Node) -> Node:
    """The result, but NaN for the sorted rows that hold one, which is then their last entry."""
    last = cast(entry_along(rows, -1, -1), result.dtype)
    return where(isnan(last), last, result)


@implements(np.median)
def median(a: Any, axis: Any = None, *, keepdims: bool = False) -> Node:
    x = as_floating(a)
    axes = as_axes(axis, x.ndim)
    rows = sort_last(merge_last(x, axes))
    length = rows.shape[-1]
    middle = take_range(rows, -1, (length - 1) // 2, length // 2 + 1) if length else rows
    result = sum_over(middle, [rows.ndim - 1], keepdims=True) / middle.shape[-1]
    result = unless_nan(result, rows) if length else result
    return reshape(result, reduced_shape(x.shape, axes, keepdims))

"""Diagonals and triangles."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from autodiff.core.node import Node, constant
from autodiff.numpy_api.arguments import as_axes
from autodiff.numpy_api.convert import as_node
from autodiff.numpy_api.registry import find, implements
from autodiff.primitives.logic import where
from autodiff.primitives.slicing import assign_region, take_range
from autodiff.primitives.structure import broadcast, flat, reshape, transpose


def _diagonal_range(rows: int, columns: int, offset: int) -> range:
    """Where a diagonal lies in the flattened matrix."""
    count = min(rows + min(offset, 0), columns - max(offset, 0))
    start = offset if offset >= 0 else -offset * columns
    return range(start, start + (count - 1) * (columns + 1) + 1, columns + 1)[: max(count, 0)]


@implements(np.diagonal, view=True)
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Node:
    x = as_node(a)
    if x.ndim < 2:
        raise ValueError(f"A diagonal needs two axes, but the shape is {x.shape}. Use np.diag.")
    pair = as_axes((axis1, axis2), x.ndim)
    x = transpose(x, [*(axis for axis in range(x.ndim) if axis not in pair), *pair])
    *stack, rows, columns = x.shape
    part = _diagonal_range(rows, columns, operator.index(offset))
    return take_range(reshape(x, (*stack, rows * columns)), -1, part.start, part.stop, part.step)


@implements(np.trace)
def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Node:
    return find(np.sum).function(diagonal(a, offset, axis1, axis2), axis=-1, dtype=dtype)


@implements(np.linalg.diagonal, view=True)
def matrix_diagonal(x: Any, *, offset: int = 0) -> Node:
    return diagonal(x, offset, -2, -1)


@implements(np.linalg.trace)
def matrix_trace(x: Any, *, offset: int = 0, dtype: Any = None) -> Node:
    return trace(x, offset, -2, -1, dtype)


@implements(np.diagflat)
def diagflat(v: Any, k: int = 0) -> Node:
    x, k = flat(as_node(v)), operator.index(k)
    side = x.size + abs(k)
    zeros = constant(np.zeros(side * side, x.dtype))
    return reshape(assign_region(zeros, x, (_diagonal_range(side, side, k),)), (side, side))


@implements(np.diag, view=True)
def diag(v: Any, k: int = 0) -> Node:
    x = as_node(v)
    if x.ndim not in (1, 2):
        raise ValueError(f"np.diag needs one or two axes, not shape {x.shape}. Use np.diagonal.")
    return diagflat(x, k) if x.ndim == 1 else diagonal(x, k)


def _triangle(x: Node, k: int, lower: bool) -> Node:
    if not x.shape:
        raise ValueError("A 0-d array has no triangle. Give it two axes with np.atleast_2d.")
    rows, columns = (x.shape * 2)[-2:]
    inside = np.tri(rows, columns, k, bool) if lower else ~np.tri(rows, columns, k - 1, bool)
    return where(constant(inside), broadcast(x, (*x.shape[:-2], rows, columns)), 0)


@implements(np.tril)
def tril(m: Any, k: int = 0) -> Node:
    return _triangle(as_node(m), k, lower=True)


@implements(np.triu)
def triu(m: Any, k: int = 0) -> Node:
    return _triangle(as_node(m), k, lower=False)

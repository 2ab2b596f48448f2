"""Sums."""

from __future__ import annotations

from typing import Any

import numpy as np

from autodiff.core.node import Node
from autodiff.numpy_api.arguments import as_axes
from autodiff.numpy_api.convert import BOOL, INT64, as_node, astype
from autodiff.numpy_api.registry import implements
from autodiff.primitives.structure import sum_over


@implements(np.sum)
def total(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Node:
    x = as_node(a) if dtype is None else astype(a, dtype)
    if x.dtype == BOOL:
        counts = total(x, axis, INT64, keepdims=keepdims)
        return counts if dtype is None else astype(counts, BOOL)
    axes = as_axes(None if not x.shape and axis in (0, -1) else axis, x.ndim)
    return sum_over(x, axes, keepdims)


@implements(np.add.reduce)
def add_reduce(array: Any, axis: Any = 0, dtype: Any = None, *, keepdims: bool = False) -> Node:
    return total(array, axis, dtype, keepdims=keepdims)

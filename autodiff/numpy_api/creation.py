"""New arrays that are modelled on a tensor."""

from __future__ import annotations

from typing import Any

import numpy as np

from autodiff.core.node import Node, full
from autodiff.numpy_api import convert
from autodiff.numpy_api.arguments import as_shape
from autodiff.numpy_api.registry import implements


def _filled_like(a: Any, number: int, dtype: Any, shape: Any) -> Node:
    dtype = a.dtype if dtype is None else convert.clean_dtype(dtype)
    return full(a.shape if shape is None else as_shape(shape), number, dtype)


@implements(np.zeros_like)
def zeros_like(a: Any, dtype: Any = None, *, shape: Any = None) -> Node:
    return _filled_like(a, 0, dtype, shape)


@implements(np.empty_like)
def empty_like(prototype: Any, dtype: Any = None, *, shape: Any = None) -> Node:
    return _filled_like(prototype, 0, dtype, shape)


@implements(np.ones_like)
def ones_like(a: Any, dtype: Any = None, *, shape: Any = None) -> Node:
    return _filled_like(a, 1, dtype, shape)


@implements(np.copy)
def copy(a: Any) -> Node:
    return convert.as_node(a)


@implements(np.astype)
def astype(x: Any, dtype: Any) -> Node:
    return convert.astype(x, dtype)

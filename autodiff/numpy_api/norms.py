"""Norms of vectors and matrices, and the condition number."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from autodiff.core.node import Node, constant
from autodiff.core.primitive import stop
from autodiff.numpy_api.arguments import as_axes
from autodiff.numpy_api.convert import as_floating
from autodiff.numpy_api.linalg import square, svdvals
from autodiff.numpy_api.registry import find, implements
from autodiff.primitives.linalg.solving import inverse_p
from autodiff.primitives.logic import cast, isnan, where
from autodiff.primitives.norm_roots import root
from autodiff.primitives.powers import raise_to
from autodiff.primitives.quotients import nowhere
from autodiff.primitives.slicing import entry_along
from autodiff.primitives.structure import reduced_shape, reshape, sum_over, transpose

# Outside 1 / limit to limit, a sum of squares is taken again, from entries scaled by a power of 2.
_LIMIT_AND_SCALE = {8: (1e200, 2.0**600), 4: (1e24, 2.0**84)}


def _extreme(function: Any, x: Node, axes: Sequence[int]) -> Node:
    return find(function).function(x, axis=tuple(axes), keepdims=True)


def _euclidean(x: Node, axes: Sequence[int]) -> Node:
    limit, scale = _LIMIT_AND_SCALE[x.dtype.itemsize]
    with np.errstate(over="ignore", under="ignore"):
        rough, one = sum_over(stop(x) * stop(x), axes, keepdims=True), constant(x.dtype.type(1))
        is_tiny = rough < 1 / limit
        if not nowhere(is_tiny):  # at 0, the scale would overflow a second derivative
            is_tiny = is_tiny & (sum_over(abs(stop(x)), axes, keepdims=True) > 0)
    up, down = (
        where(is_tiny, factor, where(rough > limit, 1 / factor, one))
        for factor in (scale, 1 / scale)
    )
    scaled = x * up
    return root(sum_over(scaled * scaled, axes, keepdims=True), scaled) * down


def _of_vectors(x: Node, order: Any, axes: Sequence[int]) -> Node:
    """The vector norm of that order along `axes`, which it keeps with length 1."""
    if isinstance(order, str):
        raise ValueError(f"{order!r} is no order of a vector norm. Pass a number.")
    if order is None or order == 2:
        return _euclidean(x, axes)
    if order == 0:
        return sum_over(cast(x.differs(0), x.dtype), axes, keepdims=True)
    if order == 1 or x.size == 0:
        return sum_over(abs(x), axes, keepdims=True)
    extreme = _extreme(np.max if order > 0 else np.min, abs(x), axes)
    if abs(order) == np.inf:
        return extreme
    # The norm is homogeneous, so a constant unit changes nothing but keeps the powers in range.
    unit = where((extreme > 0) & (extreme < np.inf), stop(extreme), 1)
    sizes = abs(x) if order % 2 else x  # abs would hide an even power's derivatives at 0
    total = sum_over(raise_to(sizes / unit, order), axes, keepdims=True)
    return where(extreme.equals(0), 0, raise_to(total, 1 / order) * unit)


def _of_matrices(x: Node, order: Any, axes: Sequence[int]) -> Node:
    if order in (None, "fro", "f"):
        return _euclidean(x, axes)
    if order in (2, -2, "nuc"):
        stack = [axis for axis in range(x.ndim) if axis not in axes]
        values = svdvals(transpose(x, [*stack, *axes]))
        if order == "nuc":
            return sum_over(values, [len(stack)])
        return _extreme(np.max if order == 2 else np.min, values, [len(stack)])
    if order not in (1, -1, np.inf, -np.inf):
        raise ValueError(
            f"{order!r} is no order of a matrix norm. Pass 'fro', 'nuc', 1, 2, inf or a negative."
        )
    summed, compared = axes if abs(order) == 1 else axes[::-1]
    sums = sum_over(abs(x), [summed], keepdims=True)
    return _extreme(np.max if order > 0 else np.min, sums, [compared])


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Node:
    x = as_floating(x)
    axes = as_axes(axis, x.ndim)
    if len(axes) not in (1, 2) and not (axis is None and ord is None):
        raise ValueError(
            f"np.linalg.norm works along one or two axes, not {len(axes)}. Pass axis=, or use "
            "np.linalg.vector_norm."
        )
    found = _of_matrices(x, ord, axes) if len(axes) == 2 else _of_vectors(x, ord, axes)
    return reshape(found, reduced_shape(x.shape, axes, keepdims))


@implements(np.linalg.vector_norm)
def vector_norm(x: Any, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Node:
    x = as_floating(x)
    axes = as_axes(axis, x.ndim)
    return reshape(_of_vectors(x, ord, axes), reduced_shape(x.shape, axes, keepdims))


@implements(np.linalg.matrix_norm)
def matrix_norm(x: Any, *, keepdims: bool = False, ord: Any = "fro") -> Node:
    return norm(x, ord, (-2, -1), keepdims)


@implements(np.linalg.cond)
def cond(x: Any, p: Any = None) -> Node:
    a = as_floating(x)
    if a.ndim < 2 or 0 in a.shape[-2:]:
        raise LinAlgError(f"cond needs a matrix with entries, but the shape is {a.shape}.")
    with np.errstate(all="ignore"):
        if p in (None, 2, -2):
            values = svdvals(a)
            largest, smallest = entry_along(values, -1, 0), entry_along(values, -1, -1)
            result = reshape(smallest / largest if p == -2 else largest / smallest, a.shape[:-2])
        else:
            inverse = inverse_p(square(a, f"cond with p={p!r}"), checked=False)
            result = norm(a, p, (-2, -1)) * norm(inverse, p, (-2, -1))
        return infinite_if_singular(result, a)


def infinite_if_singular(condition: Node, a: Node) -> Node:
    """a's condition number, with infinity for NaN. That must not have a constant's derivative."""
    infinity = (sum_over(a * a, [a.ndim - 2, a.ndim - 1]) + 1) * np.inf
    return where(isnan(condition), infinity, condition)

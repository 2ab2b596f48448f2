"""Sums, products, extremes and tests of truth, over axes or running along one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from autodiff.core.arrays import BOOL
from autodiff.core.node import Node, full
from autodiff.core.primitive import Primitive
from autodiff.numpy_api.arguments import as_axes
from autodiff.numpy_api.convert import as_boolean, as_node, as_numeric, astype
from autodiff.numpy_api.registry import implements
from autodiff.primitives.cumulative import (
    accumulate,
    cummax_p,
    cummin_p,
    cumprod_p,
    cumsum_p,
    prod_over,
)
from autodiff.primitives.logic import where as select
from autodiff.primitives.reductions import (
    all_over,
    any_over,
    extreme_over,
    max_over,
    max_p,
    merge_last,
    min_over,
    min_p,
    position_of,
)
from autodiff.primitives.slicing import concat
from autodiff.primitives.structure import broadcast, flat, reshape, sum_over, with_ones


def axes_of(x: Node, axis: Any) -> tuple[int, ...]:
    """As `as_axes`, but a scalar has an axis 0 too, as in NumPy's reductions."""
    return as_axes(None if not x.shape and axis in (0, -1) else axis, x.ndim)


def one_axis(x: Node, axis: Any) -> tuple[Node, int]:
    """An array and one of its axes. With None, or for a scalar, the array is flattened."""
    x = flat(x) if axis is None or not x.shape else x
    return x, normalize_axis_index(0 if axis is None else axis, x.ndim)


def included(x: Node, where: Any = True, skips_nan: bool = False) -> Node | None:
    """Which of x's entries take part, or None for all."""
    mask = None if where is True else broadcast(as_node(where), x.shape)
    if mask is not None and mask.dtype != BOOL:
        raise TypeError(f"where= must be boolean, not {mask.dtype}. Write a comparison, as w != 0.")
    if skips_nan and x.dtype.kind == "f":
        return x.equals(x) if mask is None else x.equals(x) & mask
    return mask


def masked(x: Node, mask: Node | None, neutral: Any) -> Node:
    return x if mask is None else select(mask, x, neutral)


def _start(initial: Any, dtype: np.dtype) -> Node:
    start = astype(initial, dtype)
    if start.shape:
        raise ValueError(f"initial= must be a scalar, but has shape {start.shape}.")
    return start


def _operand(a: Any, dtype: Any, skips_nan: bool, neutral: int) -> Node:
    """What a sum or a product works on, in which booleans count as integers."""
    x = as_node(a)
    x = masked(x, included(x, skips_nan=True), neutral) if skips_nan else x
    return as_numeric(x if dtype is None else astype(x, dtype))


def _arithmetic(over: Callable[..., Node], neutral: int, skips_nan: bool, first: Any) -> Any:
    def reduce(
        a: Any,
        axis: Any = first,
        dtype: Any = None,
        *,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Node:
        x = _operand(a, dtype, skips_nan, neutral)
        x = x if where is True else masked(x, included(x, where), neutral)
        result = over(x, axes_of(x, axis), keepdims)
        if initial is not None:
            start = _start(initial, x.dtype)
            result = result * start if neutral else result + start
        return result if dtype is None else astype(result, dtype)

    return reduce


total = implements(np.sum)(_arithmetic(sum_over, 0, False, None))
implements(np.nansum)(_arithmetic(sum_over, 0, True, None))
implements(np.add.reduce)(_arithmetic(sum_over, 0, False, 0))
implements(np.prod)(_arithmetic(prod_over, 1, False, None))
implements(np.nanprod)(_arithmetic(prod_over, 1, True, None))
implements(np.multiply.reduce)(_arithmetic(prod_over, 1, False, 0))


def _extreme(primitive: Primitive, skips_nan: bool, first: Any) -> Any:
    def reduce(
        a: Any, axis: Any = first, *, keepdims: bool = False, initial: Any = None, where: Any = True
    ) -> Node:
        x = as_node(a)
        axes, mask = axes_of(x, axis), included(x, where, skips_nan)
        if initial is not None:
            rows = merge_last(x, axes)
            column = (*rows.shape[:-1], 1)
            rows = concat([rows, broadcast(_start(initial, x.dtype), column)], -1)
            if mask is not None:
                mask = concat([merge_last(mask, axes), full(column, True, BOOL)], -1)
            result = extreme_over(primitive, rows, [rows.ndim - 1], among=mask)
            return reshape(result, with_ones(x.shape, axes)) if keepdims else result
        if where is not True:
            raise ValueError(f"A {primitive.name} with where= may have no entries. Give initial=.")
        result = extreme_over(primitive, x, axes, keepdims, mask)
        return result if mask is None else select(any_over(mask, axes, keepdims), result, np.nan)

    return reduce


implements(np.max, np.amax)(_extreme(max_p, False, None))
implements(np.min, np.amin)(_extreme(min_p, False, None))
implements(np.nanmax)(_extreme(max_p, True, None))
implements(np.nanmin)(_extreme(min_p, True, None))
implements(np.maximum.reduce)(_extreme(max_p, False, 0))
implements(np.minimum.reduce)(_extreme(min_p, False, 0))
implements(np.fmax.reduce)(_extreme(max_p, True, 0))
implements(np.fmin.reduce)(_extreme(min_p, True, 0))


@implements(np.ptp)
def peak_to_peak(a: Any, axis: Any = None, *, keepdims: bool = False) -> Node:
    x = as_node(a)
    axes = axes_of(x, axis)
    largest, smallest = max_over(x, axes, keepdims), min_over(x, axes, keepdims)
    if x.dtype == BOOL:
        raise TypeError("np.ptp is not defined for booleans. Convert them with .astype(int).")
    return largest - smallest


def _position(primitive: Primitive) -> Any:
    def find(a: Any, axis: Any = None, *, keepdims: bool = False) -> Node:
        x = as_node(a)
        found = position_of(primitive, *one_axis(x, axis))
        return reshape(found, with_ones(x.shape, axes_of(x, axis))) if keepdims else found

    return find


implements(np.argmax)(_position(max_p))
implements(np.argmin)(_position(min_p))


def _truth(over: Callable[..., Node], first: Any) -> Any:
    def reduce(a: Any, axis: Any = first, *, keepdims: bool = False, where: Any = True) -> Node:
        x = as_boolean(a)
        return over(masked(x, included(x, where), over is all_over), axes_of(x, axis), keepdims)

    return reduce


implements(np.any)(_truth(any_over, None))
implements(np.all)(_truth(all_over, None))
implements(np.logical_or.reduce)(_truth(any_over, 0))
implements(np.logical_and.reduce)(_truth(all_over, 0))


@implements(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Node:
    return total(as_boolean(a), axis, keepdims=keepdims)


def _register_running(primitive: Primitive, neutral: int, *originals: Any) -> None:
    plain, skipping, cumulative, method = originals

    def run(a: Any, axis: Any, dtype: Any, skips_nan: bool = False, padded: bool = False) -> Node:
        x, axis = one_axis(_operand(a, dtype, skips_nan, neutral), axis)
        result = accumulate(primitive, x, axis)
        if padded:
            result = concat([full(with_ones(x.shape, [axis]), neutral, x.dtype), result], axis)
        return result if dtype is None else astype(result, dtype)

    def strictly(
        x: Any, *, axis: Any = None, dtype: Any = None, include_initial: bool = False
    ) -> Node:
        x = as_node(x)
        if axis is None and x.ndim > 1:
            raise ValueError(
                f"np.{cumulative.__name__} needs axis= for an array of shape {x.shape}."
            )
        return run(x, axis, dtype, padded=include_initial)

    implements(plain)(lambda a, axis=None, dtype=None: run(a, axis, dtype))
    implements(skipping)(lambda a, axis=None, dtype=None: run(a, axis, dtype, skips_nan=True))
    implements(method)(lambda array, axis=0, dtype=None: run(*_accumulated(array, axis), dtype))
    implements(cumulative)(strictly)


def _accumulated(array: Any, axis: Any) -> tuple[Node, int]:
    x = as_node(array)
    if not x.shape:
        raise TypeError("Cannot accumulate a scalar. Give it an axis, as t[None] does.")
    axes = as_axes(axis, x.ndim)
    if len(axes) != 1:
        raise ValueError(f"accumulate runs along one axis, but axis={axis} names {len(axes)}.")
    return x, axes[0]


def _running_extreme(primitive: Primitive, convert: Callable[[Any], Node]) -> Any:
    def run(array: Any, axis: Any = 0) -> Node:
        x, axis = _accumulated(convert(array), axis)
        return astype(accumulate(primitive, as_numeric(x), axis), x.dtype)

    return run


_register_running(cumsum_p, 0, np.cumsum, np.nancumsum, np.cumulative_sum, np.add.accumulate)
_register_running(
    cumprod_p, 1, np.cumprod, np.nancumprod, np.cumulative_prod, np.multiply.accumulate
)
implements(np.maximum.accumulate)(_running_extreme(cummax_p, as_node))
implements(np.minimum.accumulate)(_running_extreme(cummin_p, as_node))
implements(np.logical_or.accumulate)(_running_extreme(cummax_p, as_boolean))
implements(np.logical_and.accumulate)(_running_extreme(cummin_p, as_boolean))

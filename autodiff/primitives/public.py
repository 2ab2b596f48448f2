"""The 18 public primitives: tensors or arrays in, tensors out. None promotes a dtype."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.core.arrays import clean_dtype
from autodiff.core.handle import wrap
from autodiff.core.node import full
from autodiff.core.shapes import spans
from autodiff.primitives import arithmetic, transcendental
from autodiff.primitives.attributes import (
    as_axes,
    as_axis,
    as_index,
    as_integer,
    as_operand,
    as_operands,
    as_region,
    as_shape,
)
from autodiff.primitives.contraction import contract
from autodiff.primitives.elementwise import add
from autodiff.primitives.indexing import scatter_add, take
from autodiff.primitives.slicing import assign_region, concat, region_shape, take_range, take_region
from autodiff.primitives.structure import broadcast, reshape, sum_over, transpose

Integers = Sequence[int]
Bounds = Sequence[int | None]


def reshape_p(x: Any, shape: Integers) -> Any:
    """The same entries in row-major order, in `shape`. No length may be -1."""
    return wrap(reshape(as_operand(x), as_shape(shape)))


def broadcast_p(x: Any, shape: Integers) -> Any:
    """x repeated to fill `shape`, with which it is aligned on the right."""
    return wrap(broadcast(as_operand(x), as_shape(shape)))


def reduce_p(x: Any, axis: Integers, keepdim: bool = False) -> Any:
    """The sum over the listed axes. An empty list changes nothing."""
    (node,) = as_operands("reduce_p", x, kinds="if")
    return wrap(sum_over(node, as_axes(axis, node), keepdim))


def transpose_p(x: Any, axis: Integers) -> Any:
    """The result's axis i is x's axis `axis[i]`."""
    node = as_operand(x)
    order = as_axes(axis, node)
    if len(order) != node.ndim:
        raise ValueError(f"axis is {axis}, but must list all {node.ndim} axes of {node.shape}.")
    return wrap(transpose(node, order))


def split_p(x: Any, num_or_sections: int | Integers, axis: int = 0) -> list[Any]:
    """x cut into that many equal parts, or into parts of the listed lengths."""
    node = as_operand(x)
    axis = as_axis(axis, node)
    length = node.shape[axis]
    if np.ndim(num_or_sections) == 0:
        count = as_integer(num_or_sections, "num_or_sections")
        sizes = (length // count,) * count if count > 0 else ()
    else:
        sizes = as_shape(num_or_sections, "num_or_sections")
    if not sizes or sum(sizes) != length:
        raise ValueError(
            f"Cannot split an axis of length {length} by {num_or_sections}. "
            "Give a count that divides it, or lengths that add up to it."
        )
    return [wrap(take_range(node, axis, start, stop)) for start, stop in spans(sizes)]


def concat_p(xs: Sequence[Any], axis: int = 0) -> Any:
    """The operands joined along an axis that they all have."""
    if not isinstance(xs, list | tuple):
        raise TypeError(f"concat_p takes a list of tensors, not a {type(xs).__name__}.")
    if not xs:
        raise ValueError("concat_p got an empty list. Give it at least one tensor.")
    nodes = as_operands("concat_p", *xs)
    return wrap(concat(nodes, as_axis(axis, nodes[0])))


def slice_select_p(x: Any, axis: Integers, starts: Bounds, ends: Bounds, strides: Bounds) -> Any:
    """x with each listed axis cut to `start:end:stride`."""
    node = as_operand(x)
    return wrap(take_region(node, as_region(node, axis, starts, ends, strides)))


def slice_assign_p(
    x: Any, y: Any, axis: Integers, starts: Bounds, ends: Bounds, strides: Bounds
) -> Any:
    """A copy of x in which y replaces what `slice_select_p` would select."""
    whole, part = as_operands("slice_assign_p", x, y)
    region = as_region(whole, axis, starts, ends, strides)
    _require_shape("slice_assign_p", part.shape, region_shape(whole.shape, region))
    return wrap(assign_region(whole, part, region))


def gather_p(x: Any, index: Any, axis: int) -> Any:
    """The entries at a 1-D `index` along one axis."""
    node = as_operand(x)
    axis = as_axis(axis, node)
    return wrap(take(node, as_index(index, node.shape[axis]), axis))


def scatter_add_p(x: Any, y: Any, index: Any, axis: int) -> Any:
    """A copy of x with y added where `gather_p` would read. Repeated indices accumulate."""
    whole, updates = as_operands("scatter_add_p", x, y, kinds="if")
    axis = as_axis(axis, whole)
    positions = as_index(index, whole.shape[axis])
    before, after = whole.shape[:axis], whole.shape[axis + 1 :]
    _require_shape("scatter_add_p", updates.shape, (*before, positions.size, *after))
    positions = reshape(positions, (1,) * len(before) + positions.shape + (1,) * len(after))
    return wrap(add(whole, scatter_add(updates, positions, axis=axis, shape=whole.shape)))


def add_p(x: Any, y: Any) -> Any:
    """x + y, with broadcasting."""
    return wrap(add(*as_operands("add_p", x, y, kinds="if")))


def sub_p(x: Any, y: Any) -> Any:
    """x - y, with broadcasting."""
    return wrap(arithmetic.sub(*as_operands("sub_p", x, y, kinds="if")))


def mul_p(x: Any, y: Any) -> Any:
    """x * y, with broadcasting."""
    return wrap(arithmetic.mul(*as_operands("mul_p", x, y, kinds="if")))


def div_p(x: Any, y: Any) -> Any:
    """x / y, with broadcasting."""
    return wrap(arithmetic.div(*as_operands("div_p", x, y, kinds="f")))


def sqrt_p(x: Any) -> Any:
    """The square root of each entry."""
    return wrap(arithmetic.sqrt(*as_operands("sqrt_p", x, kinds="f")))


def tanh_p(x: Any) -> Any:
    """The hyperbolic tangent of each entry."""
    return wrap(transcendental.tanh(*as_operands("tanh_p", x, kinds="f")))


def matmul_p(x: Any, y: Any) -> Any:
    """The product of two matrices, or of two equally long stacks of them."""
    left, right = as_operands("matmul_p", x, y, kinds="if")
    if (left.ndim, right.ndim) not in ((2, 2), (3, 3)):
        raise ValueError(
            f"matmul_p needs two operands of rank 2 or two of rank 3, but got shapes {left.shape} "
            f"and {right.shape}. Reshape them, or use the @ operator."
        )
    return wrap(contract(left, right, [row[-left.ndim :] for row in ("sik", "skj", "sij")]))


def fill_constant_p(value: float, shape: Integers, dtype: Any) -> Any:
    """A constant of `shape` and `dtype`, all of whose entries are `value`."""
    if not isinstance(value, int | float | np.integer | np.floating | np.bool_):
        raise TypeError(f"value must be a real number, not {value!r}. For arrays, use broadcast_p.")
    return wrap(full(as_shape(shape), value, clean_dtype(dtype)))


def _require_shape(name: str, found: Integers, expected: Integers) -> None:
    if found != expected:
        raise ValueError(
            f"{name} needs y of shape {expected}, not {found}. Reshape or broadcast y."
        )

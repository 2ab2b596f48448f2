"""Adding, dropping, moving and reversing axes. NumPy answers all of these with views."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from autodiff.core.handle import Handle, wrap
from autodiff.core.node import Node
from autodiff.numpy_api.arguments import as_axes, dummy
from autodiff.numpy_api.convert import as_node, holds_tensors
from autodiff.numpy_api.registry import implements
from autodiff.numpy_api.shapes import swapaxes
from autodiff.primitives.slicing import take_region
from autodiff.primitives.structure import move_axis, reshape, transpose


@implements(np.squeeze, view=True)
def squeeze(a: Any, axis: Any = None) -> Node:
    return reshape(as_node(a), np.squeeze(dummy(a.shape), axis).shape)


@implements(np.expand_dims, view=True)
def expand_dims(a: Any, axis: Any) -> Node:
    return reshape(as_node(a), np.expand_dims(dummy(a.shape), axis).shape)


@implements(np.moveaxis, view=True)
def moveaxis(a: Any, source: Any, destination: Any) -> Node:
    x = as_node(a)
    old, new = normalize_axis_tuple(source, x.ndim), normalize_axis_tuple(destination, x.ndim)
    if len(old) != len(new):
        raise ValueError(f"Cannot move axes {old} to {new}. Give one destination for each source.")
    order = [axis for axis in range(x.ndim) if axis not in old]
    for place, axis in sorted(zip(new, old, strict=True)):
        order.insert(place, axis)
    return transpose(x, order)


@implements(np.rollaxis, view=True)
def rollaxis(a: Any, axis: int, start: int = 0) -> Node:
    x = as_node(a)
    axis = normalize_axis_index(axis, x.ndim)
    start = start if start == x.ndim else normalize_axis_index(start, x.ndim)
    return move_axis(x, axis, start - (axis < start))


@implements(np.flip, view=True)
def flip(m: Any, axis: Any = None) -> Node:
    x = as_node(m)
    axes = as_axes(axis, x.ndim)
    return take_region(
        x, tuple(range(n - 1, -1, -1) if at in axes else None for at, n in enumerate(x.shape))
    )


@implements(np.flipud, view=True)
def flipud(m: Any) -> Node:
    return flip(m, 0)


@implements(np.fliplr, view=True)
def fliplr(m: Any) -> Node:
    return flip(m, 1)


@implements(np.rot90, view=True)
def rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Node:
    x = as_node(m)
    np.rot90(dummy(x.shape), k, axes)  # checks the arguments
    first, second = axes
    turned = flip(x, [(), second, (first, second), first][k % 4])
    return swapaxes(turned, first, second) if k % 2 else turned


def as_array(x: Any) -> Any:
    """`x` as a tensor or an ndarray, whose own methods then give views of it."""
    if isinstance(x, Handle):
        return x
    return wrap(as_node(x)) if holds_tensors(x) else np.asanyarray(x)


def _at_least(original: Callable[..., Any]) -> None:
    def widened(x: Any) -> Any:
        shape = original(dummy(x.shape)).shape
        return x if x.shape == shape else x.reshape(shape)

    @implements(original)
    def at_least(*arys: Any) -> Any:
        results = tuple(widened(as_array(each)) for each in arys)
        return results[0] if len(results) == 1 else results


for _original in (np.atleast_1d, np.atleast_2d, np.atleast_3d):
    _at_least(_original)


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Any, ...]:
    arrays = [each if subok or holds_tensors(each) else np.asarray(each) for each in args]
    arrays = list(map(as_array, arrays))
    shape = np.broadcast_shapes(*(each.shape for each in arrays))
    return tuple(
        each if each.shape == shape else np.broadcast_to(each, shape, subok) for each in arrays
    )


@implements(np.meshgrid)
def meshgrid(
    *xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> tuple[Any, ...]:
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing must be 'xy' or 'ij', not {indexing!r}.")
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    grids = tuple(
        as_array(each).reshape([-1 if at == axis else 1 for at in range(len(xi))])
        for each, axis in zip(xi, axes, strict=True)
    )
    grids = grids if sparse else broadcast_arrays(*grids)
    return tuple(grid.copy() for grid in grids) if copy else grids

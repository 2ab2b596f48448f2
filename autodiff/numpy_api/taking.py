"""Functions that read, insert, remove or overwrite the entries at given positions."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from autodiff.core.arrays import BOOL, INT64
from autodiff.core.handle import Handle, wrap
from autodiff.core.node import Node, Shape, constant
from autodiff.core.shapes import with_entry
from autodiff.numpy_api.arguments import dummy, known
from autodiff.numpy_api.assignment import fitted
from autodiff.numpy_api.convert import as_boolean, as_node, astype, is_weak
from autodiff.numpy_api.indexing import read_key
from autodiff.numpy_api.reductions import one_axis
from autodiff.numpy_api.registry import find, implements
from autodiff.numpy_api.tiling import take_runs
from autodiff.primitives import indexing
from autodiff.primitives.logic import cast, where
from autodiff.primitives.slicing import concat
from autodiff.primitives.structure import broadcast, flat, move_axis, with_rank


def _integers(indices: Any) -> Node:
    (index,) = read_key([*indices] if isinstance(indices, tuple) else indices)
    return cast(as_node(index), INT64)


def _in_range(indices: Any, length: int, mode: str) -> Node:
    index = _integers(indices)
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"mode must be 'raise', 'wrap' or 'clip', not {mode!r}.")
    if mode == "raise" or not length:
        return indexing.checked_index(index, length)
    if mode == "clip":
        return where(index < 0, 0, where(index < length, index, length - 1))
    if index.value is None:
        return find(np.remainder).function(index, length)
    return constant(index.value % length)


@implements(np.take)
def take(a: Any, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Node:
    x, axis = one_axis(as_node(a), axis)
    return indexing.take(x, _in_range(indices, x.shape[axis], mode), axis)


def _index_along(indices: Any, shape: Shape, axis: int) -> Node:
    index = as_node(indices)
    if index.dtype != INT64:
        raise IndexError(f"indices must be integers, not {index.dtype}. Use .astype(int).")
    if index.ndim != len(shape):
        raise ValueError(
            f"indices of shape {index.shape} need as many axes as shape {shape}. Add them with "
            "np.expand_dims."
        )
    try:
        np.broadcast_shapes(with_entry(shape, axis, 1), index.shape)
    except ValueError:
        raise IndexError(
            f"indices of shape {index.shape} do not broadcast with shape {shape} along the axes "
            f"other than {axis}."
        ) from None
    return indexing.checked_index(index, shape[axis])


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Node:
    x, axis = one_axis(as_node(arr), axis)
    return indexing.gather(x, _index_along(indices, x.shape, axis), axis=axis)


@implements(np.flatnonzero)
def flatnonzero(a: Any) -> Node:
    return constant(np.flatnonzero(known(as_boolean(a), "Finding the true entries")))


@implements(np.argwhere)
def argwhere(a: Any) -> Node:
    return constant(np.argwhere(known(as_boolean(a), "Finding the true entries")))


@implements(np.compress)
def compress(condition: Any, a: Any, axis: int | None = None) -> Node:
    if np.ndim(mask := known(as_boolean(condition), "condition")) != 1:
        raise ValueError(f"condition must have one axis, not shape {mask.shape}. Use np.extract.")
    return take(a, flatnonzero(mask), axis)


@implements(np.extract)
def extract(condition: Any, arr: Any) -> Node:
    return take(arr, flatnonzero(condition))


def _known_positions(obj: Any) -> Any:
    if isinstance(obj, slice):
        return obj
    positions = known(obj, "obj")
    return positions if positions.size else positions.astype(INT64)


@implements(np.delete)
def delete(arr: Any, obj: Any, axis: int | None = None) -> Node:
    x, axis = one_axis(as_node(arr), axis)
    return take_runs(x, np.delete(np.arange(x.shape[axis]), _known_positions(obj)), axis)


@implements(np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Node:
    x, axis = one_axis(as_node(arr), axis)
    length, obj, new = x.shape[axis], _known_positions(obj), astype(values, x.dtype)
    count = len(np.insert(dummy((length,)), obj, False)) - length
    if count == 1:  # one position takes any number of slabs
        new = with_rank(new, x.ndim)
        new = move_axis(new, 0, axis) if np.ndim(obj) == 0 and not isinstance(obj, slice) else new
        count = new.shape[axis]
    order = np.insert(np.arange(length), obj, np.arange(length, length + count))
    joined = concat([x, fitted(new, with_entry(x.shape, axis, count))], axis)
    return take_runs(joined, order, axis)


def _assign(target: Any, key: Any, value: Any) -> None:
    """`target[key] = value`. A plain target raises if that would lose a derivative."""

    def operand(each: Any) -> Any:
        each = wrap(each) if isinstance(each, Node) else each
        is_foreign = isinstance(each, Handle) and not isinstance(target, Handle)
        return np.asarray(each) if is_foreign else each

    target[tuple(map(operand, key))] = operand(value)


def _coordinates(position: Node, shape: Shape) -> tuple[Node, ...]:
    if position.value is not None:
        return tuple(map(constant, np.unravel_index(position.value, shape)))
    tables = np.indices(shape).reshape(len(shape), -1)
    return tuple(indexing.take(constant(table), position, 0) for table in tables)


def _cycled(values: Any, count: int) -> Node:
    x = flat(as_node(values))
    return take_runs(x, np.arange(count) % x.size, 0)


@implements(np.put)
def put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    position = flat(_in_range(ind, a.size, mode))
    if position.size and as_node(v).size:
        key = _coordinates(position, a.shape or (1,))
        _assign(a, key if a.shape else (...,), _cycled(v, position.size))


@implements(np.put_along_axis)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: int | None) -> None:
    if axis is None:
        _assign(arr, _coordinates(_index_along(indices, (arr.size,), 0), arr.shape), values)
        return
    axis = normalize_axis_index(axis, arr.ndim)
    key = [indexing.positions_along(arr.ndim, at, length) for at, length in enumerate(arr.shape)]
    key[axis] = _index_along(indices, arr.shape, axis)
    _assign(arr, key, as_node(values))


@implements(np.fill_diagonal)
def fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    marks = np.zeros(a.shape, bool)
    np.fill_diagonal(marks, True, wrap)
    put(a, np.flatnonzero(marks), val)


@implements(np.copyto)
def copyto(dst: Any, src: Any, casting: str = "same_kind", where: Any = True) -> None:
    if is_weak(src) and np.result_type(dst.dtype, as_node(src).dtype.type(0).item()) == dst.dtype:
        casting = "unsafe"
    value = astype(src, dst.dtype, casting)
    if where is not True:
        mask = broadcast(astype(where, BOOL, "safe"), dst.shape)
        value = find(np.where).function(mask, fitted(value, dst.shape), dst)
    _assign(dst, (...,), value)

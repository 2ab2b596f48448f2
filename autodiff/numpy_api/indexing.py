"""Reading `x[key]`, for every kind of key that NumPy takes."""

from __future__ import annotations

import math
import operator
from typing import Any, NamedTuple

import numpy as np

from autodiff.core.arrays import BOOL, INT64
from autodiff.core.equality import difference
from autodiff.core.errors import TraceError, UnsupportedError, user_line
from autodiff.core.handle import Handle
from autodiff.core.node import Node, Shape, constant
from autodiff.numpy_api.convert import as_node, holds_tensors
from autodiff.primitives.checks import required
from autodiff.primitives.indexing import checked_index, take
from autodiff.primitives.slicing import take_region
from autodiff.primitives.structure import flat, reshape, transpose

Key = tuple[Any, ...]
"""Each entry is an int, a slice, a `MovingSlice`, None, Ellipsis, or an integer or bool node."""


class MovingSlice(NamedTuple):
    """A slice whose start is unknown."""

    start: Node
    length: int


def _read_slice(entry: slice) -> slice | MovingSlice:
    if isinstance(entry.start, Handle) and entry.step is None and entry.stop is not None:
        start, stop = entry.start.node, as_node(entry.stop)
        is_unknown = start.scope and start.spec == stop.spec == ((), INT64)
        if is_unknown and (length := difference(stop, start) or 0) > 0:
            return MovingSlice(start, length)
    return entry


def _read_entry(entry: Any) -> Any:
    if entry is None or entry is Ellipsis or type(entry) is int:
        return entry
    if type(entry) is slice:
        return _read_slice(entry)
    if isinstance(entry, np.integer):
        return int(entry)
    if holds_tensors(entry):
        node = as_node(entry)
        found = node.dtype
        if node.spec == ((), INT64) and not (node.scope or entry._is_mutable()):
            return int(node.value)
    else:
        array = np.asarray(entry)
        if not array.size and not isinstance(entry, np.ndarray):
            entry = array = array.astype(np.int64)
        if array.dtype == object and hasattr(entry, "__index__"):
            return operator.index(entry)
        found = array.dtype
        node = as_node(entry if found.kind in "biu" else 0)
    if found.kind not in "biu":
        raise IndexError(
            f"An index of dtype {found} is not valid. Use integers, slices, None, ..., or arrays "
            "of integers or booleans."
        )
    return node


def read_key(key: Any) -> Key:
    return tuple(map(_read_entry, key)) if isinstance(key, tuple) else (_read_entry(key),)


def is_basic(key: Key) -> bool:
    return {Node, MovingSlice}.isdisjoint(map(type, key))


def plain_key(key: Key) -> Key | None:
    """The key as NumPy takes it, or None if some part of it has no value."""
    if any(type(x) is MovingSlice or (type(x) is Node and x.value is None) for x in key):
        return None
    return tuple(entry.value if type(entry) is Node else entry for entry in key)


def _axes_taken(entry: Any) -> int:
    if type(entry) is Node and entry.dtype == BOOL:
        return entry.ndim
    return entry is not None and entry is not Ellipsis


def axes_left(key: Key, shape: Shape) -> int:
    if sum(entry is Ellipsis for entry in key) > 1:
        raise IndexError("An index can hold only one ellipsis. Write : for each of the other axes.")
    taken = sum(map(_axes_taken, key))
    if taken > len(shape):
        raise IndexError(f"Too many indices: {taken} for shape {shape}. Use at most {len(shape)}.")
    return len(shape) - taken


def _single(index: int, length: int) -> range:
    if not -length <= index < length:
        raise IndexError(
            f"Index {index} is out of range for an axis of length {length}; use indices from "
            f"{-length} to {length - 1}."
        )
    return range(index % length, index % length + 1)


def check_mask(mask: Node, lengths: Shape) -> None:
    if mask.shape != lengths:
        raise IndexError(
            f"A boolean index of shape {mask.shape} does not match the lengths {lengths} that it "
            "indexes. Give it their shape."
        )


def _true_positions(mask: Node, lengths: Shape) -> Node:
    check_mask(mask, lengths)
    value = mask.require_value(
        "Indexing with a boolean mask", "Use np.where(mask, x, 0), whose shape is fixed."
    )
    return constant(np.flatnonzero(value))


def _through_windows(x: Node, key: Key) -> Node:
    """The entries that windows at 0 would hold, moved by the distance to their starts."""
    left, axis, offset = axes_left(key, x.shape), 0, constant(np.int64(0))
    for entry in key:
        if type(entry) is MovingSlice:
            inside = (entry.start >= 0) & (entry.start <= x.shape[axis] - entry.length)
            message = (
                f"{user_line()}: a slice at an unknown place must lie within its axis, or its "
                "length would change. Index with an array, as in x[i + np.arange(3)]."
            )
            if inside.scope and inside.scope.decides(inside) is False:
                raise TraceError(message)
            start = required(inside, entry.start, UnsupportedError, message)
            offset += start * math.prod(x.shape[axis + 1 :])
        axis += left if entry is Ellipsis else _axes_taken(entry)
    at_zero = tuple(slice(entry.length) if type(entry) is MovingSlice else entry for entry in key)
    return take(flat(x), flat_positions(x, at_zero) + offset, 0)


def flat_positions(x: Node, key: Key) -> Node:
    """Where the entries of x[key] lie in the flattened x."""
    return select(constant(np.arange(x.size).reshape(x.shape)), key)


def select(x: Node, key: Key) -> Node:
    """x[key]: first the slices, then one gather for all the index arrays."""
    if len(key) == 1 and type(key[0]) is int and x.shape:
        region = (_single(key[0], x.shape[0]), *[None] * (x.ndim - 1))
        return reshape(take_region(x, region), x.shape[1:])
    if MovingSlice in map(type, key):
        return _through_windows(x, key)
    left = axes_left(key, x.shape)
    parts: list[range | None] = []
    shape: list[int] = []
    indices: dict[int, Node] = {}
    advanced: list[tuple[int, int]] = []
    for place, entry in enumerate(key):
        if type(entry) in (int, Node):
            advanced.append((place, len(shape)))
        count = left if entry is Ellipsis else _axes_taken(entry)
        lengths = x.shape[len(parts) : len(parts) + count]
        if type(entry) is int:
            parts.append(_single(entry, lengths[0]))
        elif type(entry) is slice:
            part = range(*entry.indices(lengths[0]))
            parts.append(part)
            shape.append(len(part))
        else:
            parts += [None] * count
            if type(entry) is Node:
                is_mask = entry.dtype == BOOL
                index = (
                    _true_positions(entry, lengths) if is_mask else checked_index(entry, *lengths)
                )
                indices[len(shape)] = index
            shape += lengths if entry is Ellipsis else [math.prod(lengths)]
    rest = x.shape[len(parts) :]
    x = reshape(take_region(x, (*parts, *[None] * len(rest))), (*shape, *rest))
    if not indices:
        return x
    # The indices' axes stay in place if they are neighbours in the key, and otherwise come first.
    (first, axis), (last, _) = advanced[0], advanced[-1]
    return _gather(x, indices, axis if last - first < len(advanced) else 0)


def _gather(x: Node, indices: dict[int, Node], destination: int) -> Node:
    shapes = [index.shape for index in indices.values()]
    try:
        np.broadcast_shapes(*shapes)
    except ValueError:
        raise IndexError(
            f"Index arrays of shapes {' and '.join(map(str, shapes))} do not broadcast together. "
            "For every combination of them, use np.ix_."
        ) from None
    (_, merged_index), *later = indices.items()
    for axis, index in later:
        merged_index = merged_index * x.shape[axis] + index
    others = [axis for axis in range(x.ndim) if axis not in indices]
    before, after = others[:destination], others[destination:]
    groups = [[axis] for axis in before] + [list(indices)] + [[axis] for axis in after]
    merged = [math.prod(x.shape[axis] for axis in group) for group in groups]
    return take(
        reshape(transpose(x, [*before, *indices, *after]), merged), merged_index, destination
    )

"""What an array holds after `x[key] = value` or `np.add.at`, as a new node."""

from __future__ import annotations

from typing import Any

import numpy as np

from autodiff.core.arrays import BOOL, INT64
from autodiff.core.equality import before_copies, is_same
from autodiff.core.node import Node, Shape, constant
from autodiff.numpy_api.convert import as_numeric, astype, promote
from autodiff.numpy_api.indexing import (
    Key,
    MovingSlice,
    axes_left,
    check_mask,
    flat_positions,
    select,
)
from autodiff.primitives.arithmetic import sub
from autodiff.primitives.elementwise import add
from autodiff.primitives.indexing import clear, put, scatter_add
from autodiff.primitives.logic import cast, where
from autodiff.primitives.structure import broadcast, flat, reshape, sum_over
from kernels_numba.absence import ABSENT


def fitted(value: Node, shape: Shape) -> Node:
    """`value` broadcast to `shape`. As in NumPy, it may have extra leading axes of length 1."""
    extra = value.ndim - len(shape)
    if extra > 0 and set(value.shape[:extra]) == {1}:
        value = reshape(value, value.shape[extra:])
    return broadcast(value, shape)


def _scatter(values: Node, positions: Node, like: Node) -> Node:
    sums = scatter_add(flat(values), flat(positions), axis=0, shape=(like.size,))
    return reshape(sums, like.shape)


def around_mask(shape: Shape, key: Key, value: Node) -> tuple[Key, Node, Node] | None:
    """Rewrites `x[key] = value` as a `where`, for a key whose one array is a boolean mask.

    Gives a basic key, and the mask and value shaped for that part of `x`. It gives None unless the
    value is the same for every true entry.
    """
    arrays = [place for place, entry in enumerate(key) if type(entry) is Node]
    if len(arrays) != 1 or key[arrays[0]].dtype != BOOL or MovingSlice in map(type, key):
        return None
    place, mask = arrays[0], key[arrays[0]]
    left = axes_left(key, shape)
    basic = (*key[:place], *[slice(None)] * mask.ndim, *key[place + 1 :])
    basic = basic if any(entry is ... for entry in key) else (*basic, ...)
    part = np.broadcast_to(False, shape)[basic].shape
    axis = sum(left if entry is ... else type(entry) is not int for entry in key[:place])
    before, after = part[:axis], part[axis + mask.ndim :]
    check_mask(mask, part[axis : axis + mask.ndim])
    # The mask's axis comes first if a slice parts it from an int.
    advanced = [at for at, entry in enumerate(key) if type(entry) in (int, Node)]
    at = axis if advanced[-1] - advanced[0] < len(advanced) else 0
    selected = ((*before, *after)[:at], (*before, *after)[at:])
    if value.ndim > len(selected[1]) and value.shape[-1 - len(selected[1])] != 1:
        return None
    value = fitted(value, (*selected[0], 1, *selected[1]))
    value = reshape(value, (*before, *[1] * mask.ndim, *after))
    return basic, reshape(mask, mask.shape + (1,) * len(after)), value


def _increment(old: Node, value: Node) -> Node | None:
    """The `e` for which the value is `old + e`, if it is written so."""
    value = before_copies(value)
    if value.primitive in (add, sub) and value.scope and value.spec == old.spec:
        first, second = value.operands
        if is_same(first, old):
            return second if value.primitive is add else -second
        if value.primitive is add and is_same(second, old):
            return first
    return None


def assign_unknown(x: Node, key: Key, value: Node) -> Node:
    """`x` after `x[key] = value`, for a key that has no value yet.

    Of repeated indices the last wins, and finding it compares all pairs.
    """
    positions = flat_positions(x, key)
    if not any(type(entry) is Node and entry.size > 1 for entry in key):
        old = select(x, key)
        if is_same(value, old):
            return x
        # As a sum, the writes of a loop's steps need not wait for one another.
        if (term := _increment(old, value)) is not None:
            return x + _scatter(broadcast(term, old.shape), positions, x)
        written = put(flat(x), flat(fitted(value, old.shape)), flat(positions), axis=0)
        return reshape(written, x.shape)
    if x.dtype == BOOL:
        return astype(assign_unknown(cast(x, INT64), key, cast(value, INT64)), BOOL)
    value, positions = flat(fitted(value, positions.shape)), flat(positions)
    later = constant(~np.tri(positions.size, dtype=bool))
    repeats = reshape(positions, (positions.size, 1)).equals(positions) & later
    value = where(sum_over(cast(repeats, INT64), [1]).equals(0), value, ABSENT)
    # In this order, the reverse step reads the cotangent's entries before it clears them.
    cleared = reshape(clear(flat(x), positions, 0), x.shape)
    return cleared + _scatter(value, positions, x)


def add_at(x: Node, key: Key, value: Any) -> Node:
    positions = flat_positions(x, key)
    start, updates = map(as_numeric, promote(x, value))
    return astype(start + _scatter(broadcast(updates, positions.shape), positions, x), x.dtype)

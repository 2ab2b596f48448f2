"""What an array holds after `x[key] = value` or `np.add.at`, as a new node."""

from __future__ import annotations

from typing import Any

import numpy as np

from autodiff.core.node import Node, Shape, constant
from autodiff.numpy_api.convert import BOOL, INT64, astype, promote
from autodiff.numpy_api.indexing import Key, check_mask, select
from autodiff.primitives.indexing import scatter_add
from autodiff.primitives.logic import cast, where
from autodiff.primitives.structure import broadcast, reshape, sum_over
from kernels_numba.absence import ABSENT


def flat(x: Node) -> Node:
    return reshape(x, (x.size,))


def fitted(value: Node, shape: Shape) -> Node:
    """`value` broadcast to `shape`. As in NumPy, it may have extra leading axes of length 1."""
    extra = value.ndim - len(shape)
    if extra > 0 and set(value.shape[:extra]) == {1}:
        value = reshape(value, value.shape[extra:])
    return broadcast(value, shape)


def _positions(x: Node, key: Key) -> Node:
    return select(constant(np.arange(x.size).reshape(x.shape)), key)


def _scatter(values: Node, positions: Node, like: Node) -> Node:
    sums = scatter_add(flat(values), flat(positions), axis=0, shape=(like.size,))
    return reshape(sums, like.shape)


def assign_unknown(x: Node, key: Key, value: Node) -> Node:
    """For a key that has no value. Finding the last of repeated indices compares all pairs."""
    mask = key[0]
    if len(key) == 1 and mask.dtype == BOOL:
        check_mask(mask, x.shape[: mask.ndim])
        rest = x.shape[mask.ndim :]
        if all(length == 1 for length in value.shape[: max(value.ndim - len(rest), 0)]):
            return where(reshape(mask, mask.shape + (1,) * len(rest)), fitted(value, rest), x)
    positions = _positions(x, key)
    value, positions = flat(fitted(value, positions.shape)), flat(positions)
    later = constant(~np.tri(positions.size, dtype=bool))
    repeats = reshape(positions, (positions.size, 1)).equals(positions) & later
    last = sum_over(cast(repeats, INT64), [1]).equals(0)
    written = _scatter(cast(last, INT64), positions, x).differs(0)
    addable = cast(value, INT64) if value.dtype == BOOL else value
    return where(written, astype(_scatter(where(last, addable, ABSENT), positions, x), x.dtype), x)


def add_at(x: Node, key: Key, value: Any) -> Node:
    positions = _positions(x, key)
    start, updates = promote(x, value)
    if start.dtype == BOOL:
        start, updates = cast(start, INT64), cast(updates, INT64)
    return astype(start + _scatter(broadcast(updates, positions.shape), positions, x), x.dtype)

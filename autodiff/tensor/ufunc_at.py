"""`ufunc.at`: an operation in place, applied once for each time that an entry is named."""

from __future__ import annotations

from typing import Any

import numpy as np

from autodiff.core.node import Node, constant
from autodiff.numpy_api.convert import as_node, astype, promote
from autodiff.numpy_api.groups import ASSOCIATIVE, reduce_groups
from autodiff.numpy_api.indexing import Key, select
from autodiff.numpy_api.registry import find, name_of
from autodiff.primitives.indexing import put, take
from autodiff.primitives.slicing import concat
from autodiff.primitives.structure import broadcast, flat, reshape
from autodiff.tensor import access
from autodiff.tensor.storage import as_recorded


def apply_at(ufunc: np.ufunc, target: Any, key: Key, operands: Any) -> None:
    """`ufunc.at(target, key, *operands)`."""
    if len(operands) != ufunc.nin - 1 or ufunc.nout != 1 or ufunc.signature:
        raise ValueError(
            f"{name_of(ufunc)}.at needs an elementwise ufunc with one result, and a value for "
            "each of its operands after the first."
        )
    link = target._linked()
    model = as_node(np.zeros((), target.dtype))
    updates = [promote(model, x)[1] if ufunc is not np.ldexp else as_node(x) for x in operands]
    # A cast after each step, as of floats to an integer target, makes the order matter.
    in_any_order = model.dtype.kind == "f" or all(x.dtype == model.dtype for x in updates)
    if in_any_order and ufunc in (np.add, np.subtract):
        access.add_to_item(link, key, updates[0] if ufunc is np.add else -updates[0])
        return
    positions = select(constant(np.arange(target.size).reshape(target.shape)), key)
    updates = [flat(broadcast(as_recorded(x), positions.shape)) for x in updates]
    change = _in_pairs if in_any_order and ufunc in ASSOCIATIVE else _in_turn
    if positions.size:
        access.edit(
            link, lambda x: reshape(change(ufunc, flat(x), flat(positions), updates), x.shape)
        )


def _in_pairs(ufunc: np.ufunc, x: Node, positions: Node, updates: list[Node]) -> Node:
    """For an associative ufunc: reduce each entry together with all of its updates."""
    if positions.value is None:
        named, groups = constant(np.arange(x.size)), positions
    else:
        named, groups = map(constant, np.unique(positions.value, return_inverse=True))
    values = concat(promote(take(x, named, 0), *updates), 0)
    groups = concat([constant(np.arange(named.size)), groups], 0)
    results = astype(reduce_groups(ufunc, values, groups, named.size), x.dtype)
    return results if positions.value is None else put(x, results, named, axis=0)


def _in_turn(ufunc: np.ufunc, x: Node, positions: Node, updates: list[Node]) -> Node:
    """For any other ufunc: apply the updates in order."""
    for turn in map(constant, _turns(positions)):
        named = take(positions, turn, 0)
        results = find(ufunc).function(take(x, named, 0), *(take(y, turn, 0) for y in updates))
        x = put(x, astype(results, x.dtype), named, axis=0)
    return x


def _turns(positions: Node) -> list[np.ndarray]:
    """The updates in order, in batches that name no entry twice."""
    if positions.value is None:
        return list(np.arange(positions.size)[:, None])
    order = np.argsort(positions.value, kind="stable")
    named = positions.value[order]
    repeats = np.arange(order.size) - np.searchsorted(named, named)
    return np.split(order[np.argsort(repeats)], np.cumsum(np.bincount(repeats))[:-1])

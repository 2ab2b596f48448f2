"""Indexing and assignment. A `link` is what a tensor points at: a storage, or a view of one."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.core.handle import Handle
from autodiff.core.node import Node, constant, next_serial
from autodiff.core.primitive import stop
from autodiff.core.state import setting, state
from autodiff.numpy_api.assignment import add_at, around_mask, assign_unknown, fitted
from autodiff.numpy_api.indexing import Key, is_basic, plain_key, read_key, select
from autodiff.primitives.identity import identity
from autodiff.primitives.logic import where
from autodiff.tensor.memory_order import spacings
from autodiff.tensor.moving_views import MovingView, is_moving
from autodiff.tensor.storage import Storage, StorageView, as_recorded

Link = Storage | StorageView


def view_of(parent: Link, layout: np.ndarray, node: Node | None) -> StorageView | None:
    """A view of `parent` with `layout`, or None if NumPy gave a scalar or a copy there."""
    if not isinstance(layout, np.ndarray):
        return None
    whole = parent.storage.layout
    shared = layout.base is whole or np.may_share_memory(layout, whole)
    return StorageView(parent, layout, node) if shared and layout.size else None


def subscript(link: Link, key: Any) -> Node | Link:
    """`link[key]`, as a view where NumPy gives one, and otherwise as a copy.

    A copy is a node, or a new storage if NumPy would not lay it out in C's order.
    """
    entries = read_key(key)
    found = read_item(link, entries)
    if type(found) is not Node or not found.shape:
        return found
    if found.size and is_moving(key):
        return MovingView(link, entries, found, write_item)
    if len(found.shape) < 2:
        return found
    if not link.permuted and all(type(entry) is Node and entry.ndim < 2 for entry in entries):
        return found
    # Which entries are picked has no bearing on the order, and a model is shorter.
    pairs = zip(key if isinstance(key, tuple) else (key,), entries, strict=True)
    model = tuple(
        0 if type(entry) is int else given if isinstance(given, Handle | np.ndarray) else entry
        for given, entry in pairs
    )
    (spacing,) = spacings(operator.getitem, (link.layout, model), {}, (found.ndim,))
    return found if spacing is None else Storage(found, spacing=spacing)


def read_item(link: Link, key: Key) -> Node | StorageView:
    storage = link.storage
    plain = None if storage.queue is None else plain_key(key)
    if plain is None:
        whole = link.read()
        node = select(whole, key)
        node = identity(node) if node is whole and node.live else node
        view = view_of(link, link.layout[key], node) if is_basic(key) else None
        return view or node
    positions = link.places()[plain]
    view = view_of(link, link.layout[key], None) if is_basic(key) else None
    if view is not None:
        return view
    start = next_serial()
    node = storage.read_positions(positions)
    if isinstance(link, StorageView) and not link.recording:
        return stop(node)
    return identity(node) if node.live and node.serial < start else node


def is_same_view(link: Link, key: Key, other: Link | None) -> bool:
    """Whether assigning `other` to `link[key]` would change nothing."""
    if isinstance(other, MovingView):
        return other.is_at(link, key)
    if not (isinstance(other, StorageView) and other.storage is link.storage and is_basic(key)):
        return False
    _check_writable(link)
    target = link.layout[key]
    same = target.shape == other.shape and (
        target.__array_interface__ == other.layout.__array_interface__
    )
    return same and other.recording == state.recording


def write_all(link: Link, value: Node) -> None:
    """`link[...] = value`, for a node of the link's shape and dtype that no other tensor has."""
    if isinstance(link, Storage):
        link.replace(as_recorded(value))
    else:
        _check_writable(link)
        link.storage.write_layout(link.layout, value)


def write_item(link: Link, key: Key, value: Node) -> None:
    _check_writable(link)
    storage, plain = link.storage, plain_key(key)
    if plain is None:
        _write_unknown(link, key, as_recorded(value))
    elif is_basic(key) and (storage.queue is None or not _is_entry(key, link)):
        layout = link.layout[key if any(entry is ... for entry in key) else (*key, ...)]
        value = fitted(value, layout.shape)
        if layout.size:
            storage.write_layout(layout, value)
    else:
        positions = link.places()[plain]
        value = fitted(value, positions.shape)
        if positions.size:
            storage.write_positions(positions, value)


def _write_unknown(link: Link, key: Key, value: Node) -> None:
    """`link[key] = value`, for a key that has no value yet."""
    split = around_mask(link.shape, key, value)
    if split is None:
        edit(link, lambda node: assign_unknown(node, key, value))
        return
    basic, mask, chosen = split
    layout = link.layout[basic]
    if layout.size:
        is_all = all(entry is ... or entry == slice(None) for entry in basic)
        edit(
            link if is_all else StorageView(link, layout, None),
            lambda node: where(mask, chosen, node),
        )


def add_to_item(link: Link, key: Key, updates: Node) -> None:
    """`np.add.at(link, key, updates)`. The cost goes by the updates, not by the array."""
    _check_writable(link)
    storage, plain = link.storage, plain_key(key)
    updates = as_recorded(updates)
    if plain is None or storage.is_bulk((positions := link.places()[plain]).size):
        edit(link, lambda node: add_at(node, key, updates))
        return
    distinct, inverse = np.unique(positions, return_inverse=True)
    with setting(recording=not storage.leaf):
        among = (constant(inverse.reshape(positions.shape)),)
        sums = add_at(storage.read_positions(distinct), among, updates)
        if distinct.size:
            storage.write_positions(distinct, sums)


def edit(link: Link, change: Callable[[Node], Node]) -> None:
    """Replace the link's node with `change(node)`. Untouched entries keep their history."""
    _check_writable(link)
    storage = link.storage
    with setting(recording=not storage.leaf):
        if link is storage:
            storage.replace(change(storage.read()))
        else:
            storage.write_layout(link.layout, change(storage.read_layout(link.layout)))


def _is_entry(key: Key, link: Link) -> bool:
    return len(key) == len(link.shape) and all(type(entry) is int for entry in key)


def _check_writable(link: Link) -> None:
    link.storage.check_writable()
    if isinstance(link, StorageView) and not link.layout.flags.writeable:
        raise ValueError("This view is read-only, as it is in NumPy. Assign to a .copy() of it.")

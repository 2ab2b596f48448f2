"""Indexing and assignment, on a storage or a view of one."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from autodiff.core.node import Node, next_serial
from autodiff.core.primitive import stop
from autodiff.core.state import setting, state
from autodiff.numpy_api.assignment import assign_unknown, fitted
from autodiff.numpy_api.indexing import Key, is_basic, plain_key, select
from autodiff.primitives.identity import identity
from autodiff.tensor.storage import Storage, View, as_recorded

Link = Storage | View


def view_of(parent: Link, layout: np.ndarray, node: Node | None) -> View | None:
    """The view that has `layout`, unless NumPy made a scalar or a copy there."""
    whole = parent.storage.layout
    shared = layout.base is whole or np.may_share_memory(layout, whole)
    return View(parent, layout, node) if shared and layout.ndim and layout.size else None


def read_item(link: Link, key: Key) -> Node | View:
    """A view for a basic key that leaves an axis, and otherwise a node."""
    storage = link.storage
    plain = None if storage.queue is None else plain_key(key)
    if plain is None:
        whole = link.read()
        node = select(whole, key)
        node = identity(node) if node is whole and node.live else node
        view = view_of(link, link.layout[key], node) if node.shape and is_basic(key) else None
        return view or node
    positions = storage.positions(link.layout)[plain]
    view = view_of(link, link.layout[key], None) if positions.shape and is_basic(key) else None
    if view is not None:
        return view
    start = next_serial()
    node = storage.read_positions(positions)
    if isinstance(link, View) and not link.recording:
        return stop(node)
    return identity(node) if node.live and node.serial < start else node


def is_same_view(link: Link, key: Key, other: Link | None) -> bool:
    """Whether assigning `other` to `link[key]` would change nothing."""
    if not (isinstance(other, View) and other.storage is link.storage and is_basic(key)):
        return False
    _check_writable(link)
    same = link.layout[key].__array_interface__ == other.layout.__array_interface__
    return same and other.recording == state.recording


def write_all(link: Link, value: Node) -> None:
    """`value` has the link's shape and dtype, and belongs to no other tensor."""
    if isinstance(link, Storage):
        link.replace(as_recorded(value))
    else:
        _check_writable(link)
        link.storage.write_layout(link.layout, value)


def write_item(link: Link, key: Key, value: Node) -> None:
    _check_writable(link)
    storage, plain = link.storage, plain_key(key)
    if plain is None:
        value = as_recorded(value)
        edit(link, lambda node: assign_unknown(node, key, value))
    elif is_basic(key) and (storage.queue is None or not _is_entry(key, link)):
        layout = link.layout[key if any(entry is ... for entry in key) else (*key, ...)]
        value = fitted(value, layout.shape)
        if layout.size:
            storage.write_layout(layout, value)
    else:
        positions = storage.positions(link.layout)[plain]
        value = fitted(value, positions.shape)
        if positions.size:
            storage.write_positions(positions, value)


def edit(link: Link, change: Callable[[Node], Node]) -> None:
    """Rewrite every entry. Those that `change` leaves alone keep their history in any mode."""
    _check_writable(link)
    storage = link.storage
    with setting(recording=not storage.leaf):
        node = storage.read() if link is storage else storage.read_layout(link.layout)
        if link is storage:
            storage.replace(change(node))
        else:
            storage.write_layout(link.layout, change(node))


def _is_entry(key: Key, link: Link) -> bool:
    return len(key) == len(link.shape) and all(type(entry) is int for entry in key)


def _check_writable(link: Link) -> None:
    link.storage.check_writable()
    if isinstance(link, View) and not link.layout.flags.writeable:
        raise ValueError("This view is read-only, as it is in NumPy. Assign to a .copy() of it.")

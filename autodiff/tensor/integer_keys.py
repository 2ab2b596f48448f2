"""The short route for a key of plain ints, which is what a loop over entries or rows uses.

Each function declines what is unusual, an index out of range included, and `access` takes over.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from autodiff.core.node import Node, Shape
from autodiff.core.primitive import stop
from autodiff.core.state import state
from autodiff.primitives.slicing import Slicer
from autodiff.tensor.access import Link
from autodiff.tensor.journal import journal
from autodiff.tensor.storage import StorageView

Index = tuple[int, ...]

_INTEGERS = frozenset([int, np.int64, np.int32])


def as_index(key: Any, shape: Shape) -> Index | None:
    """The key as an int for each leading axis, counted from 0."""
    if type(key) is int and shape and 0 <= key < shape[0]:
        return (key,)
    if type(key) is not tuple:
        key = (key,)
    if not 0 < len(key) <= len(shape):
        return None
    index = []
    for entry, length in zip(key, shape):  # noqa: B905 (the keyword makes the call slow)
        if type(entry) not in _INTEGERS or not -length <= entry < length:
            return None
        index.append(int(entry) % length)
    return tuple(index)


def read(link: Link, index: Index, rest: Shape) -> Node | StorageView | None:
    """An entry's node, or where axes of shape `rest` remain, a view."""
    storage = link.storage
    if 0 in rest:
        return None
    if storage.queue is not None:
        if rest:
            return StorageView(link, link.layout[index], None, link.places()[index])
        if (queue := storage.queue_to_read(1)) is not None:
            node = queue.read_entry(link.places().item(index))
            return stop(node) if type(link) is StorageView and not link.recording else node
    whole = link.read()
    if link.reader is None or link.reader.node is not whole:
        link.reader = Slicer(whole)
    if rest:
        return StorageView(link, link.layout[index], link.reader(index + (None,) * len(rest)))
    return link.reader(index)


def write(link: Link, index: Index, rest: Shape, value: Node) -> bool:
    """Add to a queue that is open already. `value` has the link's dtype."""
    storage = link.storage
    if storage.queue is None or storage.watched or value.shape != rest:
        return False
    if link is not storage and not link.layout.flags.writeable:
        return False
    if storage.birth < journal.start and storage not in journal.older:
        return False
    places = link.places()
    storage.queue.write(
        places[index] if rest else places.item(index), value if state.recording else stop(value)
    )
    storage.version += 1
    return True

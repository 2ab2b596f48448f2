"""The mutable state behind a tensor, which its views share.

    b = a[1:]  # a has a Storage, and b a StorageView of it
    b[0] = 7   # the storage gets a new node, and a new version
    a * 2      # reads that node, and so sees the 7

Each new node copies the array, so a long run of small writes waits in a `WriteQueue` instead.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.core.node import Node, Shape, constant
from autodiff.core.primitive import stop
from autodiff.core.state import setting, state
from autodiff.primitives.identity import identity, stand_in
from autodiff.primitives.indexing import take
from autodiff.primitives.slicing import Slicer
from autodiff.primitives.structure import flat
from autodiff.tensor.journal import journal
from autodiff.tensor.layout import Spacing, find_block, is_permuted, make_layout, offset_in
from autodiff.tensor.write_queue import WriteQueue

_BULK_SHARE = 16
"""Touching at least one entry in this many pays for copying them all."""

_SMALL_WRITES = 4
"""This many small writes copy the array; later ones are queued."""


class Storage:
    """The current node of a whole array, and the writes that have yet to be applied to it.

    It shares `storage`, `layout`, `shape`, `places` and `read` with `StorageView`.
    """

    __slots__ = (
        "_layout", "_positions", "birth", "bypassed", "flushed", "leaf", "node", "on_write",
        "paused", "permuted", "queue", "reader", "spacing", "streak", "version", "watched",
    )  # fmt: skip

    def __init__(self, node: Node, leaf: bool = False, spacing: Spacing = None) -> None:
        self.node = node
        """The contents, apart from what is in the queue."""
        self.leaf = leaf
        """Whether the user made the node live, and so expects it to keep its identity."""
        self.paused: tuple[Node, bool] | None = None
        """The node and `leaf` from before the gradient was stopped."""
        self.queue: WriteQueue | None = None
        self.version = self.streak = 0
        self.bypassed = -1
        """The latest version from which entries were read without passing through its node."""
        self.flushed = False
        """Whether a queue has been joined into the node before."""
        self.reader: Slicer | None = None
        self.watched = False
        """Whether a view of it retains its gradient, so that writes must not wait."""
        self.on_write: Callable[[], None] | None = None
        self._layout: np.ndarray | None = None
        self._positions: np.ndarray | None = None
        self.birth = node.serial
        self.spacing = spacing
        self.permuted = spacing is not None and is_permuted(self.layout)
        """Whether NumPy would hold its axes in another order than C's."""

    @property
    def storage(self) -> Storage:
        return self

    @property
    def shape(self) -> Shape:
        return self.node.shape

    @property
    def layout(self) -> np.ndarray:
        if self._layout is None:
            self._layout = make_layout(self.node.shape, self.spacing)
        return self._layout

    def positions(self, layout: np.ndarray) -> np.ndarray:
        """The flat position of each entry of a layout."""
        if self._positions is None:
            self._positions = np.arange(self.node.size).reshape(self.node.shape)
            if self.spacing is not None:
                spaced = make_layout(self.shape, self.spacing, np.int64)
                spaced[...], self._positions = self._positions, spaced
        if layout is self._layout:
            return self._positions
        width = self._positions.itemsize
        offset = offset_in(self.layout, layout) * width if layout.size else 0
        strides = [stride * width for stride in layout.strides]
        memory = self._positions if self.spacing is None else self._positions.base
        return np.ndarray(layout.shape, np.int64, memory, offset, strides)

    def places(self) -> np.ndarray:
        """The flat position of each entry."""
        return self.positions(self.layout) if self._positions is None else self._positions

    def read(self) -> Node:
        """The node with all the entries, after any waiting writes have been applied."""
        if self.queue is not None:
            self.node, self.queue, self.streak = self.queue.flush(), None, 0
            self.flushed, self.reader = True, None
        return self.node

    def queue_to_read(self, count: int) -> WriteQueue | None:
        """The queue, if `count` entries should be read from it, or None to apply it first.

        Reads from the queue bypass the tensor's node, and so its own gradient. The queue is
        therefore applied the first time, and whenever the writes so far have paid for a copy.
        """
        queue = self.queue
        if queue is None or self.is_bulk(count):
            return None
        if not queue.was_read:
            if not self.flushed or self.is_bulk(int(np.count_nonzero(queue.owners))):
                return None
            queue.was_read = True
        self.bypassed = self.version
        return queue

    def is_bulk(self, count: int) -> bool:
        """Whether so many entries are enough to justify copying the whole array."""
        return count * _BULK_SHARE >= self.layout.size

    def read_layout(self, layout: np.ndarray) -> Node:
        if self.queue_to_read(layout.size) is None:
            block = find_block(self.layout, layout)
            if block is not None:
                return block.read(self.read(), layout.shape)
        return self.read_positions(self.positions(layout))

    def read_positions(self, positions: Any) -> Node:
        if (queue := self.queue_to_read(positions.size)) is not None:
            return queue.read(positions)
        return take(flat(self.read()), constant(np.array(positions)), 0)

    def replace(self, value: Node) -> None:
        """Write all the entries."""
        self.check_writable()
        if self.leaf:
            # The same serial and notes, so that .grad and hooks survive an update.
            remedy = "Assign to a copy of it instead."
            value = self.node.outline(value.require_value("Updating a live leaf", remedy))
        elif _retains(self.node):
            value = _move_retention(self.node, value)
        self.node, self.queue, self.reader = value, None, None
        self._changed()

    def write_layout(self, layout: np.ndarray, value: Node) -> None:
        """Write a value of the layout's shape, which is not empty."""
        self.check_writable()
        few = self.queue is None and self.streak < _SMALL_WRITES
        is_direct = few or self.leaf or self.is_bulk(layout.size)
        block = find_block(self.layout, layout) if is_direct else None
        if block is None:
            self.write_positions(self.positions(layout), value)
            return
        value = as_recorded(value)
        with setting(recording=not self.leaf):
            edited = block.write(self.read(), value)
            edited = identity(edited) if edited is value and edited.live else edited
        self.replace(edited)
        self.streak += not self.is_bulk(layout.size)

    def write_positions(self, positions: Any, value: Node) -> None:
        self.check_writable()
        queue = self.queue or WriteQueue(self.node)
        queue.write(positions, as_recorded(value))
        if self.leaf or self.watched or _retains(self.node):
            self.replace(queue.flush())
        else:
            self.queue = queue
            self._changed()

    def check_writable(self) -> None:
        """Raise for a live leaf, and journal a write from inside a traced body."""
        if self.leaf and state.recording:
            raise ValueError(
                "A leaf with stop_gradient=False cannot be edited in place while recording. "
                "Edit t.copy() instead, or update it under `with autodiff.no_grad():`."
            )
        if self.birth < journal.start and self not in journal.older:
            journal.older[self] = self.read()

    def reset(self, node: Node) -> None:
        """Hold `node`, without that counting as a write of the user's."""
        self.node, self.queue, self.reader = node, None, None
        self.version += 1

    def _changed(self) -> None:
        self.version += 1
        self.paused = None
        if self.on_write is not None:
            self.on_write()

    def set_live(self, live: bool) -> None:
        """Flip `stop_gradient`. Clearing it restores the old history, or else makes a leaf."""
        node = self.read()
        if not live:
            self.paused, self.node, self.leaf = (node, self.leaf), stop(node), False
        elif self.paused is not None:
            (self.node, self.leaf), self.paused = self.paused, None
        else:
            self.node, self.leaf = stand_in(node), node.scope is None


def _retains(node: Node) -> bool:
    return node.notes is not None and node.notes.retains


def _move_retention(old: Node, new: Node) -> Node:
    """Move `retain_grads` from a tensor's old node to its new one, which is returned."""
    before = old.own_notes()
    before.retains = False
    if new.live:
        with setting(recording=True):
            new = identity(new)
        after = new.own_notes()
        after.retains, after.grad = True, before.grad
    return new


def as_recorded(value: Node) -> Node:
    """The value, stopped if recording is off now, since it may be read after that ends."""
    return value if state.recording else stop(value)


class StorageView:
    """The part of a storage that `layout` shows. Its node is remade after each write."""

    __slots__ = (
        "_places", "layout", "node", "permuted", "reader", "recording", "storage", "version",
    )  # fmt: skip

    def __init__(
        self,
        parent: Storage | StorageView,
        layout: np.ndarray,
        node: Node | None,
        places: np.ndarray | None = None,
    ) -> None:
        self._places = places
        self.reader: Slicer | None = None
        self.storage: Storage = parent.storage
        self.layout, self.node = layout, node
        self.permuted = layout.ndim > 1 and is_permuted(layout)
        self.version = self.storage.version
        self.recording: bool = state.recording and (isinstance(parent, Storage) or parent.recording)

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    def places(self) -> np.ndarray:
        if self._places is None:
            self._places = self.storage.positions(self.layout)
        return self._places

    def read(self) -> Node:
        storage = self.storage
        if self.node is None or self.version != storage.version:
            with setting(recording=self.recording):
                queue = storage.queue_to_read(self.layout.size)
                node = queue.read(self.places()) if queue else storage.read_layout(self.layout)
                node = identity(node) if node.live else node
            if self.node is not None and _retains(self.node):
                node = _move_retention(self.node, node)
            self.node, self.reader = node, None
            self.version = storage.version
        return self.node

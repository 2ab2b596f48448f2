"""Views at an unknown position, such as `y[i]` or `y[i : i + 3]` in a traced loop."""

from __future__ import annotations

from typing import Any

import numpy as np

from autodiff.core.handle import Handle, wrap
from autodiff.core.node import Node
from autodiff.numpy_api.indexing import Key, MovingSlice, select
from autodiff.tensor.layout import spacing_of
from autodiff.tensor.storage import Storage, StorageView


def is_moving(given: Any) -> bool:
    """Whether a key, as the user gave it, would be a basic one if its integers were known."""
    return all(
        entry is None
        or type(entry) in (int, slice, type(...))
        or (_is_number(entry) and entry.dtype.kind in "iu")
        for entry in (given if isinstance(given, tuple) else (given,))
    )


def _is_number(entry: Any) -> bool:
    is_tensor = isinstance(entry, Handle)
    return not entry._is_mutable() if is_tensor else isinstance(entry, np.generic)


class MovingView(Storage):
    """It holds a copy of the entries, which it rereads and writes back to stay a view."""

    __slots__ = ("_seen", "_write", "key", "parent")

    def __init__(self, parent: Storage | StorageView, key: Key, node: Node, write: Any) -> None:
        """`write(parent, key, value)` assigns."""
        self.parent, self.key, self._write = parent, key, write
        model = parent.layout[tuple(map(_at_zero, key))]
        super().__init__(node, spacing=spacing_of(model.shape, model.strides, model.itemsize))
        self._seen, self.watched = parent.storage.version, True

    def joined(self, given: Any) -> tuple[Any, ...] | None:
        """For `y[i][key]`, the key `(i, key)`, which shows a loop just what is touched."""
        if not (all(type(entry) in (int, Node) for entry in self.key) and is_moving(given)):
            return None
        own = (wrap(entry) if type(entry) is Node else entry for entry in self.key)
        return *own, *(given if isinstance(given, tuple) else (given,))

    def is_at(self, parent: Storage | StorageView, key: Key) -> bool:
        def parts(key: Key) -> list[Any]:
            return [x for entry in key for x in (entry if type(entry) is MovingSlice else [entry])]

        return parent is self.parent and parts(key) == parts(self.key)

    @property
    def version(self) -> int:
        return self.parent.storage.version

    @version.setter
    def version(self, value: int) -> None:
        """The parent counts the writes."""

    def read(self) -> Node:
        if self._seen != self.version:
            self.node, self._seen = select(self.parent.read(), self.key), self.version
        return self.node

    def check_writable(self) -> None:
        self.parent.storage.check_writable()
        self.read()

    def _changed(self) -> None:
        self._write(self.parent, self.key, self.node)
        self._seen = self.version


def _at_zero(entry: Any) -> Any:
    return (
        0 if type(entry) is Node else slice(entry.length) if type(entry) is MovingSlice else entry
    )


def root_of(storage: Storage) -> Storage:
    while isinstance(storage, MovingView):
        storage = storage.parent.storage
    return storage

"""What a function changed outside itself. Each path must start from the same state."""

from __future__ import annotations

import types
from typing import Any

import numpy as np

from autodiff.core.node import Node
from autodiff.numpy_api.convert import holds_tensors
from autodiff.tensor import Tensor, wrap

_EMPTY = object()


def _read(holder: Any) -> Any:
    if not isinstance(holder, types.CellType):
        return holder.copy()
    try:
        return [holder.cell_contents]
    except ValueError:
        return [_EMPTY]


def _entries(contents: Any) -> list[Any]:
    return list(contents.values() if isinstance(contents, dict) else contents)


def _differs(holder: Any, before: Any) -> bool:
    now = _read(holder)
    if len(now) != len(before) or (isinstance(now, dict) and list(now) != list(before)):
        return True
    if isinstance(now, set):
        return bool(now != before)
    return any(a is not b for a, b in zip(_entries(now), _entries(before), strict=True))


def version(tensor: Tensor | np.ndarray) -> int | bytes:
    """It changes with a write to the array or to any view of it."""
    if isinstance(tensor, np.ndarray):
        return tensor.tobytes()
    return tensor._linked().storage.version if tensor._is_mutable() else 0


class Ledger:
    """The containers, attributes, cells and arrays that one run could reach, as they first were."""

    def __init__(self) -> None:
        self._holders: dict[int, tuple[Any, Any]] = {}
        self.tensors: list[tuple[Tensor, Node, int | bytes]] = []
        """The caller's own tensors, with their first nodes and versions."""
        self.arrays: list[Tensor] = []
        self._plain: list[tuple[np.ndarray, np.ndarray]] = []

    def watch(self, holder: Any) -> None:
        if not isinstance(holder, tuple) and id(holder) not in self._holders:
            self._holders[id(holder)] = holder, _read(holder)

    def watches(self, thing: Any) -> bool:
        return id(getattr(thing, "__dict__", thing)) in self._holders

    def watch_array(self, converted: Any, original: Any) -> Any:
        if isinstance(converted, Tensor) and converted._is_mutable():
            self.arrays.append(converted)
            if converted is original:
                self.tensors.append((converted, converted.node, version(converted)))
        elif isinstance(converted, np.ndarray) and converted.flags.writeable:
            self._plain.append((converted, converted.copy()))
        return converted

    def versions(self) -> list[int | bytes]:
        return list(map(version, self.arrays))

    def changed(self) -> bool:
        """Whether anything but a tensor's entries is not as it was."""
        return any(version(now) != version(before) for now, before in self._plain) or any(
            _differs(*pair) for pair in self._holders.values()
        )

    def stored_tensors(self) -> bool:
        """Whether a container, an attribute or a cell now holds a tensor that it did not."""
        for holder, before in self._holders.values():
            old = set(map(id, _entries(before)))
            if holds_tensors([entry for entry in _entries(_read(holder)) if id(entry) not in old]):
                return True
        return False

    def edited(self) -> list[tuple[Tensor, Node]]:
        """Those of the caller's tensors that were written to, and what they held before."""
        return [(tensor, node) for tensor, node, first in self.tensors if version(tensor) != first]

    def restore(self) -> None:
        for tensor, node in self.edited():
            tensor[...] = wrap(node)
        for array, entries in reversed(self._plain):
            if version(array) != version(entries):
                array[...] = entries
        for holder, before in self._holders.values():
            if not _differs(holder, before):
                continue
            if isinstance(holder, types.CellType):
                holder.cell_contents = before[0]
                if before[0] is _EMPTY:
                    del holder.cell_contents
            elif isinstance(holder, list):
                holder[:] = before
            elif isinstance(holder, set):
                holder.intersection_update(before)
                holder.update(before)
            else:  # never emptied, since it may be a module's globals
                holder.update(before)
                for key in holder.keys() - before.keys():
                    del holder[key]

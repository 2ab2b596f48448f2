"""What a function changed outside itself. Each path must start from the state that the first saw."""

from __future__ import annotations

import types
from typing import Any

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


def version(tensor: Tensor) -> int:
    """It grows with each write to the tensor or to any view of the same array."""
    return tensor._linked().storage.version if tensor._is_mutable() else 0


class Ledger:
    """The containers, attributes, cells and arrays that one run could reach, as they were before."""

    def __init__(self) -> None:
        self._holders: dict[int, tuple[Any, Any]] = {}
        self.tensors: list[tuple[Tensor, Node, int]] = []
        """The caller's own tensors, with their first nodes and versions."""
        self._arrays: list[Tensor] = []

    def watch(self, holder: Any) -> None:
        if not isinstance(holder, tuple) and id(holder) not in self._holders:
            self._holders[id(holder)] = holder, _read(holder)

    def watch_array(self, converted: Any, original: Any) -> Any:
        if isinstance(converted, Tensor) and converted._is_mutable():
            self._arrays.append(converted)
            if converted is original:
                self.tensors.append((converted, converted.node, version(converted)))
        return converted

    def versions(self) -> list[int]:
        return list(map(version, self._arrays))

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
        for holder, before in self._holders.values():
            now = _read(holder)
            if len(now) == len(before) and all(
                a is b for a, b in zip(_entries(now), _entries(before), strict=True)
            ):
                continue
            if isinstance(holder, types.CellType):
                holder.cell_contents = before[0]
            elif isinstance(holder, list):
                holder[:] = before
            elif isinstance(holder, set):
                holder.intersection_update(before)
                holder.update(before)
            else:  # never emptied, since it may be a module's globals
                holder.update(before)
                for key in now.keys() - before.keys():
                    del holder[key]

"""Records the state that a function can reach, so that its changes can be found and undone."""

from __future__ import annotations

import collections
import enum
import queue
import types
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from autodiff.complex_api.tensors import ComplexTensor
from autodiff.core.node import Node
from autodiff.core.user_code import is_users, package_of
from autodiff.numpy_api.convert import holds_tensors
from autodiff.tensor import Tensor, wrap
from autodiff.tracing.paths import holders

_CONTAINERS = (dict, set, *holders.SEQUENCES)


def version(tensor: Tensor | np.ndarray) -> int | bytes:
    """A value that changes with each write to the array or to a view of it."""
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
        self._streams: dict[int, tuple[Any, Any]] = {}
        self._searched: dict[int, Any] = {}

    def watch(self, holder: Any) -> None:
        if not isinstance(holder, tuple) and id(holder) not in self._holders:
            self._holders[id(holder)] = holder, holders.read(holder)

    def watch_object(self, thing: Any) -> Any:
        """Watch what can change in an object that the run uses as it is. Returns the object."""
        if type(thing) in (int, float, str) or id(thing) in self._searched:
            return thing
        self._searched[id(thing)] = thing
        parts: list[Any] = []
        if type(thing) is ComplexTensor:
            parts = [thing.real, thing.imag]
        elif isinstance(thing, Tensor | np.ndarray):
            self.watch_array(thing, thing)
        elif isinstance(thing, types.BuiltinMethodType | types.MethodWrapperType):
            parts = [thing.__self__]
        elif isinstance(thing, tuple):
            parts = list(thing)
        elif holders.is_stream(thing) and not is_users(type(thing)):
            self._streams[id(thing)] = thing, holders.progress(thing)
        elif isinstance(thing, collections.UserDict | collections.UserList | collections.ChainMap):
            parts = [vars(thing)]
        elif isinstance(thing, queue.Queue):
            parts = [thing.queue]
        elif package_of(type(thing)) == "scipy":  # a sparse matrix's `data`, a spline's `c`
            parts = [x for x in getattr(thing, "__dict__", {}).values() if type(x) is np.ndarray]
        elif isinstance(thing, type):
            if is_users(thing) and not issubclass(thing, enum.Enum):
                self.watch(thing)
                parts = [x for x in holders.read(thing).values() if isinstance(x, _CONTAINERS)]
        elif isinstance(thing, _CONTAINERS) or is_users(type(thing)):
            self.watch(thing)
            parts = [*holders.entries(holders.read(thing)), getattr(thing, "__dict__", 0)]
        for part in parts:
            self.watch_object(part)
        return thing

    def draws(self) -> list[Any]:
        """For each iterator and random generator, None until it is drawn from, then its place."""
        found = ((holders.progress(stream), first) for stream, first in self._streams.values())
        return [None if now == first else [now] for now, first in found]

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

    def mark(self) -> Ledger:
        """A ledger of the same containers, attributes and plain arrays, as they are now."""
        marked = Ledger()
        for holder, _ in self._holders.values():
            marked.watch(holder)
        marked._plain = [(array, array.copy()) for array, _ in self._plain]
        return marked

    def changed_since(self, marked: Ledger, ignored: Collection[int]) -> bool:
        """As `changed`, from a mark on. The holders with the `ignored` ids may change."""
        watched = self._holders | marked._holders
        plain = {id(pair[0]): pair for pair in (*self._plain, *marked._plain)}
        return any(version(now) != version(before) for now, before in plain.values()) or any(
            holders.differs(*pair) for key, pair in watched.items() if key not in ignored
        )

    def replaced(self) -> Iterator[tuple[Any, Any, Any]]:
        """(holder, key, old entry) for each entry that was replaced in a cell, a list or a dict."""
        for holder, before in self._holders.values():
            if type(holder) in (list, dict, types.CellType) and holders.differs(holder, before):
                now = holders.read(holder)
                old, new = (list(x if type(x) is dict else range(len(x))) for x in (before, now))
                keys = [key for key in old if now[key] is not before[key]] if old == new else []
                yield from ((holder, key, before[key]) for key in keys)

    def versions(self) -> list[int | bytes]:
        return list(map(version, self.arrays))

    def changed(self) -> bool:
        """Whether anything but a tensor's entries is not as it was."""
        return self.changed_since(Ledger(), ())

    def stored_tensors(self) -> bool:
        """Whether a container, an attribute or a cell now holds a tensor that it did not."""
        for holder, before in self._holders.values():
            old = set(map(id, holders.entries(before)))
            now = holders.entries(holders.read(holder))
            if holds_tensors([entry for entry in now if id(entry) not in old]):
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
            if holders.differs(holder, before):
                holders.restore(holder, before)

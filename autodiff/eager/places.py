"""The places in which `Captures` finds values: a global, an attribute, a list, an array."""

from __future__ import annotations

import operator
import weakref
from typing import Any

import numpy as np


class Place:
    """Something that can be read and written. `keep` saves what it holds now in `before`."""

    __slots__ = ("before", "holder", "name")

    def __init__(self, holder: Any, name: str = "") -> None:
        self.holder, self.name = holder, name

    @property
    def key(self) -> tuple[int, str]:
        return id(self.holder), self.name

    def read(self) -> Any:
        """What it holds, safe from later changes."""
        raise NotImplementedError

    def write(self, value: Any) -> None:
        raise NotImplementedError

    def keep(self) -> None:
        self.before = self.read()

    def agree(self, first: Any, second: Any) -> bool:
        return first is second

    def has_changed(self) -> bool:
        return not self.agree(self.read(), self.before)

    def merge(self, callers: Any) -> None:
        """Restore `callers`, the value from before the rule ran, but keep the rule's writes."""


_MISSING = object()


class Item(Place):
    """A global, or an entry of an object's `__dict__`."""

    __slots__ = ()

    def read(self) -> Any:
        return self.holder.get(self.name, _MISSING)

    def write(self, value: Any) -> None:
        if value is _MISSING:
            del self.holder[self.name]
        else:
            self.holder[self.name] = value


class Attribute(Place):
    """The contents of a closure's cell, a slot, or an attribute of a class."""

    __slots__ = ()

    def read(self) -> Any:
        if isinstance(self.holder, type):
            return vars(self.holder).get(self.name, _MISSING)
        try:
            return object.__getattribute__(self.holder, self.name)
        except (AttributeError, ValueError):  # the latter for an empty cell
            return _MISSING

    def write(self, value: Any) -> None:
        base: Any = type if isinstance(self.holder, type) else object
        if value is _MISSING:
            base.__delattr__(self.holder, self.name)
        else:
            base.__setattr__(self.holder, self.name, value)


class Container(Place):
    """A list, a dict or a set."""

    __slots__ = ()

    def read(self) -> list[Any]:
        holder = self.holder
        return [*holder, *holder.values()] if isinstance(holder, dict) else list(holder)

    def agree(self, first: Any, second: Any) -> bool:
        return len(first) == len(second) and all(map(operator.is_, first, second))

    def write(self, value: list[Any]) -> None:
        if isinstance(self.holder, list):
            self.holder[:] = value
            return
        self.holder.clear()
        half = len(value) // 2
        is_dict = isinstance(self.holder, dict)
        self.holder.update(dict(zip(value[:half], value[half:], strict=True)) if is_dict else value)

    def merge(self, callers: list[Any]) -> None:
        if isinstance(self.holder, list):
            self.write(callers + self.holder[len(self.before) :])
            return
        written = self.holder.copy()
        self.write(callers)
        self.holder.update(written)


_copies: weakref.WeakValueDictionary[int, np.ndarray] = weakref.WeakValueDictionary()
"""By an array's id, its latest copy, so that a loop of calls holds one copy and not one each."""


class ArrayEntries(Place):
    """The entries of a writable array."""

    __slots__ = ()

    def read(self) -> np.ndarray:
        known = _copies.get(id(self.holder))
        if known is None or not self.agree(known, self.holder):
            known = _copies[id(self.holder)] = self.holder.copy("K")
        return known

    def agree(self, first: np.ndarray, second: np.ndarray) -> bool:
        if first is second or (first.shape, first.dtype) != (second.shape, second.dtype):
            return first is second
        if first.dtype.kind != "f" or first.itemsize > 8 or first.size < 4096:
            return first.tobytes() == second.tobytes()
        bits = f"i{first.itemsize}"
        return np.array_equal(first.view(bits), second.view(bits))

    def has_changed(self) -> bool:
        can_restore = self.holder.flags.writeable and self.holder.shape == self.before.shape
        return can_restore and not self.agree(self.holder, self.before)

    def write(self, value: np.ndarray) -> None:
        self.holder[...] = value


class TensorNode(Place):
    """The node of a tensor. Writing swaps it in without touching the storage or its views."""

    __slots__ = ()

    def read(self) -> tuple[Any, Any]:
        return self.holder._node, self.holder._link

    def keep(self) -> None:
        self.before = self.holder.node, None

    def agree(self, first: Any, second: Any) -> bool:
        return first[0] is second[0]

    def has_changed(self) -> bool:
        return self.holder.node is not self.before[0]

    def write(self, value: tuple[Any, Any]) -> None:
        self.holder._node, self.holder._link = value

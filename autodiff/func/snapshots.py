"""`Snapshot`: a static argument as a cache key, which notices every change to it.

`==` is too lax for that. It takes 1, 1.0 and True for the same, and an object for itself after its
attributes have changed, although a function traced with each would differ.
"""

from __future__ import annotations

import collections
import decimal
import enum
import functools
import random
import struct
import types
from collections.abc import Iterable, Iterator, Mapping, MutableSequence
from typing import Any

import numpy as np

from autodiff.core import trees
from autodiff.core.caches import ArrayKey
from autodiff.core.user_code import is_users, package_of
from autodiff.tensor import Tensor

_EXACT = {bool, int, str, bytes, type(None)}
"""For these types, equal values are the same."""
_RECORDS = ("argparse", "collections", "scipy", "types")
"""Libraries whose objects keep their meaning in plain attributes."""
_COLLECTIONS = (tuple, list, set, frozenset, collections.deque)
_bits = struct.Struct("d").pack


class Snapshot:
    """`value` as it is now, with all that it holds: types, signs of zero, orders and attributes.

    If `read` is given, only attributes with those names count in the user's objects.
    """

    __slots__ = ("_hash", "_marks", "_read", "value")

    def __init__(self, value: Any, read: frozenset[str] | None = None) -> None:
        self.value, self._read, kind = value, read, type(value)
        self._marks = (kind, value) if kind in _EXACT else _marks(value, read)
        self._hash = hash(self._marks)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Snapshot) and self._marks == other._marks

    def __reduce__(self) -> tuple[Any, ...]:
        return Snapshot, (self.value, self._read)

    def __str__(self) -> str:
        return str(self.value)

    @property
    def is_current(self) -> bool:
        return self == Snapshot(self.value, self._read)


def dict_keys(structure: trees.Structure) -> tuple[Snapshot, ...]:
    """The keys and fixed fields that a structure's equality would confuse, as 1, 1.0 and True."""
    found, pending = [], [structure]
    for kind, keys, parts in pending:
        if kind is trees.Fixed:
            found.append(Snapshot(keys[0].value))
        elif keys:
            found += [Snapshot(key) for key in keys if type(key) is not str]
        for part in parts:
            if type(part) is tuple:
                pending.append(part)
    return tuple(found)


class _Same:
    """Compares by identity. It keeps the object alive, so that no other can get its id."""

    __slots__ = ("thing",)

    def __init__(self, thing: Any) -> None:
        self.thing = thing

    def __hash__(self) -> int:
        return id(self.thing)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and self.thing is other.thing


def _marks(value: Any, read: frozenset[str] | None) -> tuple[Any, ...]:
    """The value as a flat tuple, breadth first, so that neither depth nor a cycle stops it."""
    marks: list[Any] = []
    seen: dict[int, int] = {}
    pending = [value]
    for thing in pending:
        kind: Any = type(thing)
        if kind in _EXACT:
            marks += (kind, thing)
        elif kind is float:
            marks += (kind, _bits(thing))
        elif kind is tuple:
            marks += (kind, len(thing))
            pending += thing
        elif id(thing) in seen:
            marks.append(seen[id(thing)])
        else:
            if not isinstance(thing, tuple | np.generic):
                seen[id(thing)] = len(seen)
            mark, parts = _split(thing)
            count = len(pending)
            pending += parts
            if not isinstance(thing, type | enum.Enum) and _is_record(kind):
                names = read if read is not None and is_users(kind) else None
                pending += [x for x in _attributes(thing) if names is None or x[0] in names]
                pending.append(kind)
                marks.append(names)
            marks += (kind, mark, len(pending) - count)
    return tuple(marks)


def _split(thing: Any) -> tuple[Any, Iterable[Any]]:
    """An object's own mark, such as a number's value, and the objects that it contains."""
    if isinstance(thing, _COLLECTIONS):
        return None, thing
    if isinstance(thing, dict | types.MappingProxyType):
        return None, thing.items()
    if isinstance(thing, np.ndarray | np.generic):
        array = np.asarray(thing)
        if array.dtype.hasobject:
            return array.shape, array.ravel().tolist()
        return ArrayKey(array), [getattr(thing, "_mask", None)]
    if isinstance(thing, float | complex | decimal.Decimal | range | bytearray):
        return repr(thing), ()
    if isinstance(thing, int | str | bytes):
        return thing, ()
    if isinstance(thing, slice):
        return None, (thing.start, thing.stop, thing.step)
    if isinstance(thing, Tensor):
        node = thing.node
        return (node.live, thing.weak), [node.serial if node.value is None else node.value]
    if isinstance(thing, types.MethodType):
        return None, (thing.__func__, thing.__self__)
    if isinstance(thing, functools.partial):
        return None, (thing.func, thing.args, thing.keywords)
    if isinstance(thing, type):
        return thing, _settings(thing)
    if isinstance(thing, np.random.Generator):
        return None, [thing.bit_generator.state]
    # SciPy's distributions hold the global one, which is captured state like any global.
    if isinstance(thing, np.random.RandomState) and thing is not np.random.mtrand._rand:
        return None, [thing.get_state(legacy=False)]
    if isinstance(thing, random.Random):
        return None, [thing.getstate()]
    if package_of(type(thing)) == "pandas" and hasattr(thing, "to_numpy"):
        return None, [thing.to_numpy(), *(axis.to_numpy() for axis in getattr(thing, "axes", ()))]
    if package_of(type(thing)) == "numba" and isinstance(thing, Mapping | MutableSequence):
        return None, thing.items() if isinstance(thing, Mapping) else thing
    if package_of(type(thing)) == "numba" and hasattr(thing, "_numba_type_"):  # a jitclass
        fields = getattr(thing._numba_type_, "struct", ())
        return _identity(thing), [getattr(thing, name, None) for name in fields]
    return _identity(thing), ()


def _identity(thing: Any) -> Any:
    """The mark of an object of no known kind: itself if its `==` is safe, or else its id."""
    kind: Any = type(thing)
    if kind.__eq__ is object.__eq__:
        return _Same(thing)
    if _is_record(kind) and kind.__new__ is object.__new__:
        return None  # its attributes say all, and its `==` may fail on arrays among them
    try:
        hash(thing)
    except TypeError:
        return _Same(thing)
    return thing


@functools.lru_cache(maxsize=1024)
def _is_record(kind: type) -> bool:
    if issubclass(kind, types.ModuleType):
        return False
    is_polynomial = kind is np.poly1d or kind.__module__.startswith("numpy.polynomial")
    return is_users(kind) or package_of(kind) in _RECORDS or is_polynomial


def _attributes(thing: Any) -> Iterator[tuple[str, Any]]:
    yield from getattr(thing, "__dict__", {}).items()
    for base in type(thing).__mro__[:-1]:
        if "__slots__" in vars(base):
            for name, slot in vars(base).items():
                if isinstance(slot, types.MemberDescriptorType) and hasattr(thing, name):
                    yield name, slot.__get__(thing)


def _settings(kind: type) -> list[Any]:
    """The data that a user's class and its bases hold."""
    return [
        (name, value)
        for base in kind.__mro__[:-1]
        if is_users(base) and not issubclass(base, enum.Enum)
        for name, value in vars(base).items()
        if name[:2] != "__" and not hasattr(value, "__get__")
    ]

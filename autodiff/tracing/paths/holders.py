"""Reading and restoring what a container, a cell or an object's slots hold."""

from __future__ import annotations

import array
import collections
import inspect
import pickle
import random
import types
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

EMPTY = object()
SEQUENCES = (list, collections.deque, bytearray, array.array)
_GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)


def slots(kind: type) -> list[Any]:
    """The descriptors of the `__slots__` of a class and its bases."""
    bases = [vars(base) for base in kind.__mro__ if "__slots__" in vars(base)]
    return [x for base in bases for x in base.values() if isinstance(x, types.MemberDescriptorType)]


def _in_slot(slot: Any, holder: Any) -> Any:
    try:
        return slot.__get__(holder)
    except (AttributeError, ValueError):
        return EMPTY


def _slots_of(holder: Any) -> list[Any]:
    is_cell = isinstance(holder, types.CellType)
    return [vars(types.CellType)["cell_contents"]] if is_cell else slots(type(holder))


def read(holder: Any) -> Any:
    """A shallow copy of the contents."""
    if isinstance(holder, dict):
        return dict(holder.items())
    if isinstance(holder, set):
        return set(holder)
    if isinstance(holder, bytearray | array.array):
        return holder[:]
    if isinstance(holder, SEQUENCES):
        return list(holder)
    if isinstance(holder, type):
        return {name: x for name, x in vars(holder).items() if not name.startswith("__")}
    return [_in_slot(slot, holder) for slot in _slots_of(holder)]


def entries(contents: Any) -> list[Any]:
    """The objects among what `read` gave."""
    if isinstance(contents, bytearray | array.array):
        return []
    return list(contents.values() if isinstance(contents, dict) else contents)


def differs(holder: Any, before: Any) -> bool:
    """Whether it holds other objects than when `read` gave `before`."""
    now = read(holder)
    if isinstance(now, bytearray | array.array):
        return bytes(now) != bytes(before)
    if len(now) != len(before) or (isinstance(now, dict) and list(now) != list(before)):
        return True
    if isinstance(now, set):
        return bool(now != before)
    return any(a is not b for a, b in zip(entries(now), entries(before), strict=True))


def restore(holder: Any, before: Any) -> None:
    """Put back what `read` gave."""
    if isinstance(holder, dict):  # never emptied, since it may be a module's globals
        for key in holder.keys() - before.keys():
            del holder[key]
        is_in_order = list(holder) == list(before)
        for key, value in before.items():
            if not is_in_order:
                holder.pop(key, None)
            holder[key] = value
    elif isinstance(holder, set):
        holder.intersection_update(before)
        holder.update(before)
    elif isinstance(holder, collections.deque):
        holder.clear()
        holder.extend(before)
    elif isinstance(holder, list | bytearray | array.array):
        holder[:] = before
    elif isinstance(holder, type):
        now = read(holder)
        for name in now.keys() - before.keys():
            delattr(holder, name)
        for name, value in before.items():
            if now.get(name, EMPTY) is not value:
                setattr(holder, name, value)
    else:
        for slot, value in zip(_slots_of(holder), before, strict=True):
            slot.__set__(holder, value)
            if value is EMPTY:
                slot.__delete__(holder)


def is_stream(thing: Any) -> bool:
    """Whether it is an iterator or a random generator, which cannot be wound back."""
    return isinstance(thing, (Iterator, *_GENERATORS))


def progress(stream: Any) -> Any:
    """A value that changes as the stream is drawn from, or None if there is no telling."""
    if isinstance(stream, np.random.Generator):
        stream = stream.bit_generator
    if isinstance(stream, np.random.BitGenerator):
        return pickle.dumps(stream.state)
    if isinstance(stream, np.random.RandomState):
        return [np.asarray(part).tobytes() for part in stream.get_state()]
    if inspect.isgenerator(stream):
        frame = stream.gi_frame
        return frame and (frame.f_lasti, [*map(_mark, frame.f_locals.values())])
    try:
        with warnings.catch_warnings(action="ignore"):  # itertools' pickling is deprecated
            return _mark(stream.__reduce__()[1:])
    except (TypeError, NotImplementedError):
        return None


def _mark(part: Any) -> Any:
    if isinstance(part, tuple):
        return [*map(_mark, part)]
    if isinstance(part, int | float | str | range):
        return repr(part)
    if isinstance(part, list | dict):
        return len(part)
    return progress(part) if is_stream(part) else id(part)

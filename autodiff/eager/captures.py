"""What a function can read besides its arguments, kept for when it runs later than it was called.

A derivative's rule runs after the function that it belongs to, and by then a loop's variable has
moved on. Whatever has changed is put back for the length of the rule.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import os
import threading
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from autodiff.core.packages import is_users, package_of
from autodiff.eager.places import Attribute, Container, Entries, Item, Place, TensorNode
from autodiff.tensor import Tensor

_ATOMS = {bool, int, float, complex, str, bytes, type(None), np.ufunc, np.float64}
_CALLED_UNNAMED = frozenset({"__call__", "__getitem__", "__matmul__", "__rmatmul__", "__iter__"})
_WRAPPED = ("__wrapped__", "function", "py_func", "rule")
"""Where our transforms, Numba's dispatchers and other decorators keep the user's functions."""
_GROWING = {"append", "appendleft", "extend", "insert", "add", "update", "setdefault", "pop"}

_restoring = threading.RLock()

if hasattr(os, "register_at_fork"):  # or a child could inherit it from a thread that it lacks
    os.register_at_fork(
        before=_restoring.acquire,
        after_in_parent=_restoring.release,
        after_in_child=_restoring.release,
    )


class _Names(NamedTuple):
    globals: frozenset[str]
    attributes: frozenset[str]
    written: frozenset[str]
    """Those that the code assigns to or adds to: its counters, logs and caches."""


@functools.lru_cache(maxsize=1024)
def _names(code: types.CodeType) -> _Names:
    """The names in some code, and in the functions that it defines."""
    read, attributes, written = set(), set(), set()
    heads: dict[Any, str] = {}  # by where an expression starts, its latest name: b in a.b[i]
    for step in dis.get_instructions(code):
        operation, name = step.opname, step.argval
        start = step.positions and (step.positions.lineno, step.positions.col_offset)
        if operation in ("STORE_GLOBAL", "STORE_ATTR", "STORE_DEREF"):
            written.add(name)
            attributes.update([name] if operation == "STORE_ATTR" else [])
        elif operation in ("STORE_SUBSCR", "STORE_SLICE"):
            written.add(heads.get(start, ""))
        elif operation in ("LOAD_ATTR", "LOAD_METHOD"):
            if name in _GROWING:
                written.add(heads.get(start, ""))
            attributes.add(name)
            heads[start] = name
        elif operation in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF"):
            heads[start] = name
            read.update([] if operation == "LOAD_DEREF" else [name])
        elif isinstance(name, str) and operation == "LOAD_CONST":  # for getattr
            attributes.add(name)
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            for names, more in zip((read, attributes, written), _names(inner), strict=True):
                names |= more
    return _Names(*map(frozenset, (read, attributes, written - {"", *code.co_cellvars})))


class _Search:
    """The places that some functions can read, going by the names in their code."""

    def __init__(self, roots: tuple[Any, ...], skips_written: bool) -> None:
        self._skips_written = skips_written
        self.attributes, self.written = set(_CALLED_UNNAMED), set[str]()
        self.places: dict[Any, tuple[str, Place]] = {}
        """Each with the name that leads to it."""
        self._seen: dict[int, Any] = {}
        self._objects: list[tuple[Any, set[str]]] = []
        self._pending = [("", root) for root in roots]
        while self._pending:
            while self._pending:
                self._visit(*self._pending.pop())
            # A method that was just found may name more attributes.
            for thing, unread in self._objects:
                for name in unread & self.attributes:
                    unread.remove(name)
                    self._note_attribute(thing, name)

    def _note(self, name: str, place: Place) -> None:
        self.places.setdefault(place.key, (name, place))

    def _visit(self, name: str, thing: Any) -> None:
        if type(thing) in _ATOMS or id(thing) in self._seen or name in self.written:
            return
        self._seen[id(thing)] = thing
        parts: Any = ()
        if isinstance(thing, types.FunctionType):
            self._visit_function(thing)
            parts = [getattr(thing, "__wrapped__", None)]
        elif isinstance(thing, np.ndarray):
            if thing.flags.writeable and not isinstance(thing, np.memmap):
                self._note(name, Entries(thing))
        elif isinstance(thing, Tensor):
            self._note(name, TensorNode(thing))
        elif isinstance(thing, list | dict | set):
            self._note(name, Container(thing))
            parts = thing.values() if isinstance(thing, dict) else thing
        elif isinstance(thing, tuple):
            parts = thing
        elif isinstance(thing, types.MethodType):
            parts = thing.__func__, thing.__self__
        elif isinstance(thing, functools.partial):
            parts = thing.func, thing.args, thing.keywords
        elif isinstance(thing, staticmethod | classmethod | property):
            parts = [thing.fget if isinstance(thing, property) else thing.__func__]
        else:
            parts = self._visit_object(thing)
        self._pending += [(name, part) for part in parts if type(part) not in _ATOMS]

    def _visit_function(self, function: types.FunctionType) -> None:
        # By its globals, since a library's wrapper takes the `__module__` of what it wraps.
        if not _is_users_module(function.__globals__.get("__name__")):
            inner = [Attribute(cell, "cell_contents").read() for cell in function.__closure__ or ()]
            self._pending += [("", each) for each in inner if callable(each)]
            return
        names = _names(function.__code__)
        self.attributes |= names.attributes
        if self._skips_written:
            self.written |= names.written
        # A traceable function's globals lie over those of the original.
        for space in (function.__globals__, getattr(function.__globals__, "original", {})):
            for name in names.globals:
                if name in space:
                    if not isinstance(space[name], types.ModuleType):
                        self._note(name, Item(space, name))
                    self._pending.append((name, space[name]))
        cells = function.__closure__ or ()
        for name, cell in zip(function.__code__.co_freevars, cells, strict=True):
            try:
                self._pending.append((name, cell.cell_contents))
            except ValueError:  # not yet assigned
                continue
            self._note(name, Attribute(cell, "cell_contents"))
        if function.__defaults__ or function.__kwdefaults__:
            self._pending += [("", function.__defaults__), ("", function.__kwdefaults__)]

    def _visit_object(self, thing: Any) -> list[Any]:
        """Note an object whose attributes may be read, and give what else it leads to."""
        kind, own = type(thing), getattr(thing, "__dict__", {})
        if isinstance(thing, types.ModuleType):
            if _is_users_module(thing.__name__):
                self._objects.append((thing, own.keys() & self.attributes))
            return []
        if isinstance(thing, type):
            if not is_users(thing):
                return []
            self._objects.append((thing, set(own)))
            return list(thing.__bases__)
        if package_of(kind) in ("autodiff", "numba") and callable(thing):
            return [own.get(name) for name in _WRAPPED]
        if is_users(kind) or package_of(kind) in ("argparse", "autodiff", "scipy", "types"):
            slots = [name for base in kind.__mro__ for name in vars(base).get("__slots__", ())]
            self._objects.append((thing, {*own, *slots}))
            if package_of(kind) == "scipy":  # its own code reads a matrix's or a spline's arrays
                return [x for x in own.values() if isinstance(x, np.ndarray)]
        return [kind]

    def _note_attribute(self, thing: Any, name: str) -> None:
        own = getattr(thing, "__dict__", {})
        if type(own) is dict and name in own:
            place: Place = Item(own, name)
        elif name in own or hasattr(thing, name):
            place = Attribute(thing, name)
        else:
            return
        self._note(name, place)
        self._pending.append((name, place.read()))


@functools.cache
def _is_users_module(name: str | None) -> bool:
    return is_users(types.SimpleNamespace(__module__=name))


class Captures:
    """The variables, attributes, containers and arrays that `roots` can read, as they are now.

    What their code writes to is left out. With `shared_with`, so is what that cannot read too.
    """

    def __init__(self, *roots: Any, shared_with: tuple[Any, ...] = ()) -> None:
        search = _Search(roots, skips_written=True)
        found = {key: x for key, (name, x) in search.places.items() if name not in search.written}
        if found and shared_with:
            shared = _Search(shared_with, skips_written=False).places.keys()
            found = {key: found[key] for key in found.keys() & shared}
        self._places = found
        for place in found.values():
            place.keep()

    def __eq__(self, other: object) -> bool:
        """Whether both found the same values in the same places."""
        if not isinstance(other, Captures) or self._places.keys() != other._places.keys():
            return False
        return all(x.agree(x.before, other._places[at].before) for at, x in self._places.items())

    def __hash__(self) -> int:
        return len(self._places)

    @contextlib.contextmanager
    def restored(self) -> Iterator[None]:
        """Inside, all is as it was. Afterwards it is as the caller left it."""
        with _restoring if self._places else contextlib.nullcontext():
            changed = [place for place in self._places.values() if place.has_changed()]
            if changed:
                # All are read before any is written, since arrays may share entries.
                callers = [place.read() for place in changed]
                try:
                    for place in changed:
                        place.write(place.before)
                    yield
                finally:
                    steps = [x.merge if x.has_changed() else x.write for x in changed]
                    for step, value in zip(steps, callers, strict=True):
                        step(value)
                return
        yield

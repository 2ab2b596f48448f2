"""Remembers what a user's rule closes over, so that it sees the same values when it runs later.

    for scale in (1, 2): ys.append(layer_that_reads_scale(x))
    sum(ys).backward()  # each backward must see its own scale, not 2

Whatever has changed is put back for the length of the rule.
"""

from __future__ import annotations

import contextlib
import functools
import threading
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from autodiff.core.state import fork_safe
from autodiff.core.user_code import closed_over, is_users, is_users_module, package_of
from autodiff.eager.code_names import Names, names_in
from autodiff.eager.context import Context
from autodiff.eager.places import ArrayEntries, Attribute, Container, Item, Place, TensorNode
from autodiff.tensor import Tensor

_ATOMS = {bool, int, float, complex, str, bytes, type(None), np.ufunc, np.float64}
_CALLED_UNNAMED = {".__call__", ".__getitem__", ".__matmul__", ".__rmatmul__", ".__iter__"}
_WRAPPED = ("__wrapped__", "function", "py_func", "rule")
"""Where our transforms, Numba's dispatchers and other decorators keep the user's functions."""
_CONTEXTS_OWN = len(vars(Context()))

_restoring = fork_safe(threading.RLock())


class _Search:
    """Finds the places that some functions can read, by following the names in their code."""

    def __init__(self, roots: tuple[Any, ...], skips_written: bool) -> None:
        self._skips_written, self._names = skips_written, Names.none()
        self._names.attributes.update(_CALLED_UNNAMED)
        self._places: dict[Any, tuple[str, Place]] = {}
        """Each with the name that leads to it."""
        self._seen: dict[int, Any] = {}
        self._objects: list[tuple[Any, set[str]]] = []
        self._pending = [("", root) for root in roots]
        while self._pending:
            while self._pending:
                self._visit(*self._pending.pop())
            # A method that was just found may name more attributes.
            for thing, unread in self._objects:
                for name in unread & self._names.attributes:
                    unread.remove(name)
                    self._note_attribute(thing, name)

    @property
    def places(self) -> dict[Any, Place]:
        """A function that was found late may write to what was found early."""
        return {key: x for key, (name, x) in self._places.items() if not self._writes(name, x)}

    def _writes(self, name: str, place: Place) -> bool:
        if isinstance(place, Item | Attribute):
            return self._owns(name, place.read())
        return self._owns(name, place.holder) or (
            self._skips_written and name in self._names.edited
        )

    def _owns(self, name: str, thing: Any) -> bool:
        """Whether it is a counter or a log of the functions' own."""
        is_log = name in self._names.grown and isinstance(thing, list | dict | set)
        return self._skips_written and (is_log or name in self._names.assigned)

    def _note(self, name: str, place: Place) -> None:
        self._places.setdefault(place.key, (name, place))

    def _visit(self, name: str, thing: Any) -> None:
        if type(thing) in _ATOMS or id(thing) in self._seen or self._owns(name, thing):
            return
        self._seen[id(thing)] = thing
        parts: Any = ()
        if isinstance(thing, types.FunctionType):
            self._visit_function(thing)
            parts = [getattr(thing, "__wrapped__", None)]
        elif isinstance(thing, np.ndarray):
            if thing.flags.writeable and not isinstance(thing, np.memmap):
                self._note(name, ArrayEntries(thing))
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
        if not is_users_module(function.__globals__.get("__name__") or ""):
            self._pending += [("", x) for x in closed_over(function).values() if callable(x)]
            return
        names = names_in(function.__code__)
        self._names.include(names)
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
            if is_users_module(thing.__name__):
                self._objects.append((thing, {x for x in self._names.attributes if x[1:] in own}))
            return []
        if isinstance(thing, type):
            if not is_users(thing):
                return []
            self._objects.append((thing, {f".{name}" for name in own}))
            return list(thing.__bases__)
        if package_of(kind) in ("autodiff", "numba") and callable(thing):
            return [own.get(name) for name in _WRAPPED]
        if kind is Context:
            self._objects.append((thing, {f".{name}" for name in own}))
            return []
        if is_users(kind) or package_of(kind) in ("argparse", "scipy", "types"):
            slots = [name for base in kind.__mro__ for name in vars(base).get("__slots__", ())]
            self._objects.append((thing, {f".{name}" for name in (*own, *slots)}))
            if package_of(kind) == "scipy":  # its own code reads a matrix's or a spline's arrays
                return [x for x in own.values() if isinstance(x, np.ndarray)]
        return [kind]

    def _note_attribute(self, thing: Any, dotted: str) -> None:
        own, name = getattr(thing, "__dict__", {}), dotted[1:]
        if type(own) is dict and name in own:
            place: Place = Item(own, name)
        elif name in own or hasattr(thing, name):
            place = Attribute(thing, name)
        else:
            return
        self._note(dotted, place)
        self._pending.append((dotted, place.read()))


def _may_capture(root: Any) -> bool:
    """A quick test, false for most layers and contexts, which spares them the search."""
    if type(root) is Context:
        return len(vars(root)) > _CONTEXTS_OWN
    if type(root) is not types.FunctionType or type(root.__globals__) is not dict:
        return type(root) not in _ATOMS
    if root.__closure__ or root.__defaults__ or root.__kwdefaults__:
        return True
    for name in names_in(root.__code__).globals:
        found = root.__globals__.get(name, np)  # a builtin is a library's too
        if type(found) is not types.ModuleType or is_users_module(found.__name__):
            return True
    return False


class Captures:
    """The variables, attributes, containers and arrays that `roots` can read, as they are now.

    What their own code writes to, such as a counter, is left out. With `shared_with`, only what
    those functions can read too is kept.
    """

    def __init__(self, *roots: Any, shared_with: tuple[Any, ...] = ()) -> None:
        found = _Search(roots, skips_written=True).places if any(map(_may_capture, roots)) else {}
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
        """Put the remembered values back for the length of a `with`."""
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

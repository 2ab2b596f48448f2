"""Copies of the user's functions that see tensor-aware names. Nothing of theirs is patched.

One `Converter` serves one run of a traceable function, so threads share nothing.
"""

from __future__ import annotations

import abc
import builtins
import copy
import functools
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.tensor import Tensor
from autodiff.tracing.elementwise import over_entries
from autodiff.tracing.paths import Explorer
from autodiff.tracing.state import Ledger
from autodiff.tracing.substitutes import BUILTINS, as_tensor, substitute

_LIBRARIES = {"autodiff", "kernels_numba", "matplotlib", "numba", "numpy", "pandas", "scipy"}
_ATOMS = {bool, int, float, complex, str, bytes, range, slice, type(None)}


def _package(thing: Any) -> str:
    return str(getattr(thing, "__module__", None) or "").partition(".")[0]


def _is_users(thing: Any) -> bool:
    """A user's own `code.py` or `profile.py` is not the standard library's."""
    package = _package(thing)
    if package not in sys.stdlib_module_names:
        return package not in _LIBRARIES
    path = getattr(sys.modules.get(package), "__file__", None)
    return bool(path) and not str(path).startswith(sys.base_prefix)


def numba_source(function: Any) -> tuple[Any, bool] | None:
    """The Python function behind `@njit` or `@vectorize`, and whether it is for each entry."""
    if _package(type(function)) != "numba":
        return None
    if hasattr(function, "py_func"):
        return function.py_func, False
    return (function.__wrapped__, True) if type(function).__name__ == "DUFunc" else None


class _Globals(dict[str, Any]):
    """A function's globals, converted as they are read."""

    def __init__(self, converter: Converter, original: dict[str, Any]) -> None:
        super().__init__(__builtins__=converter.builtins, __name__=original.get("__name__"))
        self.update(
            {name: original[name] for name in ("__package__", "__spec__") if name in original}
        )
        self.converter, self.original, self.own = converter, original, set(self)

    def __missing__(self, name: str) -> Any:
        return self.converter(self.original[name])


class _Module:
    def __init__(self, converter: Converter, original: types.ModuleType) -> None:
        vars(self).update(_converter=converter, _original=original)

    def __getattr__(self, name: str) -> Any:
        return self._converter(getattr(self._original, name))

    def __setattr__(self, name: str, value: Any) -> None:
        self._converter.ledger.watch(vars(self._original))
        setattr(self._original, name, value)


class Converter:
    """Maps an object to what stands for it in this run, which is often the object itself."""

    def __init__(self, ledger: Ledger, explorer: Explorer) -> None:
        self.ledger, self._explorer = ledger, explorer
        self._known: dict[int, tuple[Any, Any]] = {}
        self._globals: dict[int, _Globals] = {}
        self.builtins = BUILTINS | {
            "__import__": lambda *a, **k: self(builtins.__import__(*a, **k))
        }

    def __call__(self, thing: Any) -> Any:
        if type(thing) in _ATOMS:
            return thing
        known = self._known.get(id(thing))
        return self._remember(thing, self._convert(thing)) if known is None else known[1]

    def publish(self) -> None:
        """Assignments to globals went to our copies of them."""
        for names in self._globals.values():
            stored = {name: names[name] for name in names.keys() - names.own}
            if stored:
                self.ledger.watch(names.original)
                names.original.update(stored)

    def _remember(self, thing: Any, converted: Any) -> Any:
        self._known[id(thing)] = self._known[id(converted)] = thing, converted
        return converted

    def _convert(self, thing: Any) -> Any:
        if isinstance(thing, Tensor | np.ndarray):
            return self.ledger.watch_array(as_tensor(thing), thing)
        if isinstance(thing, types.ModuleType):
            return _Module(self, thing)
        if (source := numba_source(thing)) or isinstance(thing, np.vectorize):
            function, each_entry = source or (thing.pyfunc, True)
            return over_entries(self(function), self._explorer) if each_entry else self(function)
        if isinstance(thing, types.FunctionType) and (_is_users(thing) or _is_transform(thing)):
            return self._function(thing)
        if isinstance(thing, types.MethodType):
            return types.MethodType(self(thing.__func__), self(thing.__self__))
        if isinstance(thing, functools.partial):
            return functools.partial(self(thing.func), *self(thing.args), **self(thing.keywords))
        if isinstance(thing, tuple | list | dict | set | types.SimpleNamespace):
            return self._container(thing)
        if isinstance(thing, type) and _can_extend(thing):
            return self._class(thing)
        if _can_extend(type(thing)):
            return self._instance(thing)
        if _package(type(thing)) == "autodiff" and callable(getattr(thing, "function", None)):
            twin = object.__new__(type(thing))
            vars(twin).update(vars(thing), function=self(thing.function))
            return twin
        return substitute(thing)

    def _function(self, function: types.FunctionType) -> Callable[..., Any]:
        names = function.__globals__
        if isinstance(names, _Globals):  # it was defined inside another traceable function
            names = names.original
        if not _is_transform(function):
            if id(names) not in self._globals:
                self._globals[id(names)] = _Globals(self, names)
            names = self._globals[id(names)]
        originals = function.__closure__ or ()
        cells = [
            self._cell(*pair, function)
            for pair in zip(originals, function.__code__.co_freevars, strict=True)
        ]
        twin = types.FunctionType(function.__code__, names, function.__name__, None, tuple(cells))
        vars(twin).update(vars(function))
        result = self._remember(function, self._explorer.merging_calls(twin))
        # Filled last, since a function can be in its own closure.
        for cell, original in zip(cells, originals, strict=True):
            if cell is not original:
                cell.cell_contents = self(original.cell_contents)
        twin.__defaults__, twin.__kwdefaults__ = (
            self(function.__defaults__),
            self(function.__kwdefaults__),
        )
        return result

    def _cell(
        self, cell: types.CellType, name: str, function: types.FunctionType
    ) -> types.CellType:
        """The cell itself where that will do, so that `nonlocal` reaches the original."""
        if id(cell) not in self._known:
            self.ledger.watch(cell)
            try:
                content = cell.cell_contents
            except ValueError:  # not yet assigned
                content = None
            same = type(content) in _ATOMS or name == "__class__"
            same = same or (_is_transform(function) and not callable(content))
            self._remember(cell, cell if same else types.CellType())
        return self._known[id(cell)][1]

    def _container(self, thing: Any) -> Any:
        if isinstance(thing, types.SimpleNamespace):
            return (
                type(thing)(**self(vars(thing))) if self(vars(thing)) is not vars(thing) else thing
            )
        self._remember(thing, thing)  # it may hold itself
        self.ledger.watch(thing)
        entries = list(thing.values() if isinstance(thing, dict) else thing)
        converted = entries if isinstance(thing, set) else list(map(self, entries))
        kind = self(type(thing)) if hasattr(thing, "_fields") else type(thing)
        if kind is type(thing) and all(a is b for a, b in zip(entries, converted, strict=True)):
            return thing
        if isinstance(thing, tuple):
            return tuple.__new__(kind, converted)
        twin = copy.copy(thing)
        for key, entry in zip(
            thing if isinstance(thing, dict) else range(len(thing)), converted, strict=True
        ):
            twin[key] = entry
        return twin

    def _class(self, original: Any) -> type:
        """A subclass with converted methods. Its other bases are converted too, for `super()`."""
        members: dict[str, Any] = {"__slots__": (), "__traceable_original__": original}
        members["__module__"], members["__qualname__"] = original.__module__, original.__qualname__
        members["__getattribute__"] = lambda twin, name: self._attribute(original, twin, name)
        parents = [self(base) for base in original.__bases__ if _can_extend(base)]
        twin = self._remember(
            original, type(original)(original.__name__, (original, *parents), members)
        )
        for name, member in vars(original).items():
            if isinstance(member, staticmethod | classmethod):
                setattr(twin, name, type(member)(self(member.__func__)))
            elif isinstance(member, property):
                setattr(twin, name, property(*map(self, (member.fget, member.fset, member.fdel))))
            elif isinstance(member, types.FunctionType | np.ndarray) and name != "__getattribute__":
                setattr(twin, name, self(member))
        return twin

    def _attribute(self, original: type, twin: Any, name: str) -> Any:
        found = original.__getattribute__(twin, name)
        # A tensor or a container may have been made during the run, and is no state from before it.
        is_done = name.startswith("__") or isinstance(found, Tensor | types.MethodType)
        return found if is_done or id(twin) not in self._known else self(found)

    def _instance(self, thing: Any) -> Any:
        if "__traceable_original__" in vars(type(thing)):
            return thing
        try:
            twin = object.__new__(self(type(thing)))
        except TypeError:  # it extends a class that is written in C
            return thing
        if hasattr(thing, "__dict__"):
            self.ledger.watch(vars(thing))
            object.__setattr__(twin, "__dict__", vars(thing))
        for kind in type(thing).__mro__:
            for name, slot in vars(kind).items():
                if isinstance(slot, types.MemberDescriptorType) and hasattr(thing, name):
                    slot.__set__(twin, slot.__get__(thing))
        self._remember(thing, twin)
        for value in list(getattr(thing, "__dict__", {}).values()):
            if isinstance(value, Tensor):
                self(value)
        return twin


def _is_transform(function: types.FunctionType) -> bool:
    """Whether it is what `grad` or its kin returned, and holds a user's function in its closure."""
    return str(function.__globals__.get("__name__")).startswith("autodiff.func")


def _can_extend(kind: type) -> bool:
    """Whether it is a user's class that does not notice a subclass."""
    hooked = any("__init_subclass__" in vars(base) and _is_users(base) for base in kind.__mro__)
    ordinary = type(kind) in (type, abc.ABCMeta) and not issubclass(kind, BaseException)
    is_twin = "__traceable_original__" in vars(kind)
    return (
        ordinary and _is_users(kind) and not (hooked or is_twin) and bool(kind.__flags__ & 1 << 10)
    )

"""Copies of the user's functions that see tensor-aware names. Nothing of theirs is patched.

One `Converter` serves one run of a traceable function, so threads share nothing.
"""

from __future__ import annotations

import builtins
import copy
import functools
import sys
import types
from collections.abc import Callable, Mapping, MutableSequence
from typing import Any

import numpy as np

from autodiff.complex_api.tensors import ComplexTensor, joined
from autodiff.core import trees
from autodiff.core.complex_parts import split
from autodiff.core.errors import TraceError, frame_outside, module_of
from autodiff.core.node import next_serial
from autodiff.core.user_code import cells_of, is_users, package_of
from autodiff.tensor import Tensor
from autodiff.tensor.journal import journal
from autodiff.tracing.capture.attempts import Attempts
from autodiff.tracing.capture.rewriting import captured
from autodiff.tracing.capture.unwritten import watching_loops
from autodiff.tracing.constants import as_tensor, is_constant
from autodiff.tracing.elementwise import like_numpy
from autodiff.tracing.namespaces import Globals, Module, own_globals
from autodiff.tracing.njit.dialect import Dialect
from autodiff.tracing.origins import can_extend, is_dispatcher, is_transform
from autodiff.tracing.paths import holders
from autodiff.tracing.paths.ledger import Ledger, version
from autodiff.tracing.reach import named_by
from autodiff.tracing.substitutes import BUILTINS, substitute

_DECORATORS = ("jit", "njit", "vectorize")
_ATOMS = {bool, int, float, complex, str, bytes, range, slice, type(None)}


class _AdoptingNamespace:
    """A `SimpleNamespace` that can be given its dictionary."""


class Converter:
    """Maps an object to what stands for it in this run, which is often the object itself."""

    def __init__(self, ledger: Ledger, attempts: Attempts) -> None:
        self.ledger, self.attempts, self.explorer = ledger, attempts, attempts.explorer
        self._birth = next_serial()
        self._known: dict[int, tuple[Any, Any]] = {}
        self._globals: dict[int, Globals] = {}
        self._write_backs: list[Callable[[], None]] = []
        self._arrays: list[tuple[np.ndarray, Tensor]] = []
        self.builtins = BUILTINS | {
            "__import__": lambda *a, **k: self(builtins.__import__(*a, **k))
        }

    @functools.cached_property
    def _numba(self) -> Dialect:
        return Dialect(self)

    def __call__(self, thing: Any) -> Any:
        if type(thing) in _ATOMS:
            return thing
        known = self._known.get(id(thing))
        return self._remember(thing, self._convert(thing)) if known is None else known[1]

    def publish(self) -> None:
        """Copy to the originals what the run assigned to our copies, except to float arrays."""
        for names in self._globals.values():
            stored = {name: self.original(names[name]) for name in names.keys() - names.own}
            if stored:
                self.ledger.watch(names.original)
                names.original.update(stored)
        for write_back in self._write_backs:
            write_back()
        for array, tensor in self._arrays:
            if version(tensor) and any(
                other is not array and np.shares_memory(array, other) for other, _ in self._arrays
            ):
                raise TraceError(
                    f"A traceable function wrote to an array of shape {array.shape} that shares "
                    "memory with another, but it has a copy of each. Take the views inside it."
                )

    def require_delivered(self, arguments: Any, result: Any) -> None:
        """Raise if the caller will look for the result in a plain array, which stays as it was."""
        results, passed = trees.flatten(result)[0], set(map(id, trees.flatten(arguments)[0]))
        for array, tensor in self._arrays:
            if not version(tensor) or any(each is tensor for each in results):
                continue
            if not results or (id(array) in passed and not called_by_transform()):
                raise TraceError(
                    f"A traceable function wrote to a plain array of shape {array.shape} of its "
                    "caller's, which cannot hold a derivative. Return the array, or wrap the "
                    "function that makes it in autodiff.func.traceable too."
                )

    def original(self, value: Any) -> Any:
        """What to leave in the user's own state in place of `value`."""
        if id(value) in self._known:
            return self._known[id(value)][0]
        is_array = isinstance(value, Tensor) and is_constant(value)
        return value.numpy()[()] if is_array else value

    def _remember(self, thing: Any, converted: Any) -> Any:
        self._known[id(thing)] = self._known[id(converted)] = thing, converted
        return converted

    def _convert(self, thing: Any) -> Any:
        if type(thing) is ComplexTensor:
            self(thing.real), self(thing.imag)
            return thing
        if type(thing) is np.ndarray and thing.dtype in (np.complex64, np.complex128):
            return joined(*map(self, split(thing)))
        if isinstance(thing, Tensor | np.ndarray):
            tensor = as_tensor(thing)
            if isinstance(thing, np.ndarray) and tensor is not thing:
                # It may be met inside a loop. A scan carries it, as one tensor for all its traces.
                tensor._linked().storage.birth, copies = journal.copies or (self._birth, {})
                tensor = copies.setdefault(id(thing), (thing, tensor))[1]
                self._arrays.append((thing, tensor))
                thing = thing if journal.copies is None else tensor
            return self.ledger.watch_array(tensor, thing)
        if isinstance(thing, types.ModuleType):
            return Module(self, thing)
        if is_dispatcher(thing):
            return self._numba.dispatcher(thing)
        if isinstance(thing, np.vectorize):
            return like_numpy(self(thing.pyfunc), thing, self.explorer)
        if thing is np.vectorize:
            return self._numpy_vectorize
        if package_of(thing) == "numba" and getattr(thing, "__name__", "") in _DECORATORS:
            return functools.partial(self._numba.decorate, thing.__name__ == "vectorize")
        if package_of(type(thing)) == "numba" and isinstance(thing, MutableSequence | Mapping):
            return self(dict(thing) if isinstance(thing, Mapping) else list(thing))
        if isinstance(thing, types.FunctionType) and (is_users(thing) or is_transform(thing)):
            return self._function(thing)
        if isinstance(thing, types.MethodType):
            return types.MethodType(self(thing.__func__), self(thing.__self__))
        if isinstance(thing, functools.partial):
            return functools.partial(self(thing.func), *self(thing.args), **self(thing.keywords))
        if isinstance(thing, tuple | list | dict | set):
            return self._container(thing)
        if isinstance(thing, type) and can_extend(thing):
            return self._class(thing)
        if isinstance(thing, types.SimpleNamespace):
            return self._namespace(thing)
        if can_extend(type(thing)):
            return self._instance(thing)
        if package_of(type(thing)) == "autodiff" and callable(getattr(thing, "function", None)):
            twin = object.__new__(type(thing))
            vars(twin).update(vars(thing), function=self(thing.function))
            if getattr(thing, "rule", None):
                twin.rule = self._rule(thing.rule)
            return twin
        return substitute(self.ledger.watch_object(thing))

    def _rule(self, rule: Callable[..., Any]) -> Callable[..., Any]:
        """A `custom_jvp` rule runs as it is, and so reads the plain arrays, which never change."""
        arrays = self._arrays

        def checked(*args: Any) -> Any:
            written = [array for array, tensor in arrays if version(tensor)]
            if written and any(x is array for x, _ in named_by(rule) for array in written):
                raise TraceError(
                    f"{rule.__code__.co_filename}:{rule.__code__.co_firstlineno}: this custom_jvp "
                    "rule uses an array that a traceable function wrote to, and would not see the "
                    "write. Pass the array as an argument."
                )
            return rule(*args)

        return checked

    def _numpy_vectorize(self, pyfunc: Any = None, *args: Any, **options: Any) -> Any:
        if pyfunc is None:
            return functools.partial(self._numpy_vectorize, **options)
        return like_numpy(pyfunc, np.vectorize(pyfunc, *args, **options), self.explorer)

    def _function(self, function: types.FunctionType) -> Callable[..., Any]:
        """A copy with converted globals, closure and defaults, and rewritten loops if traced."""
        names = own_globals(function)
        if not is_transform(function):
            if id(names) not in self._globals:
                self._globals[id(names)] = Globals(self, names)
            names = self._globals[id(names)]
        originals = cells_of(function)
        cells = [self._cell(cell, name, function) for name, cell in originals.items()]
        code = function.__code__
        is_captured = self.attempts.is_traced and self.attempts.rewrites and is_users(function)
        code = captured(code) if is_captured else code
        twin = types.FunctionType(code, names, function.__name__, None, tuple(cells))
        vars(twin).update(vars(function))
        result = self.explorer.merging_calls(twin)
        if is_captured and code is function.__code__:
            result = watching_loops(self.attempts, code, result)
        self._remember(function, result)
        # Filled last, since a function can be in its own closure.
        for cell, original in zip(cells, originals.values(), strict=True):
            if cell is not original:
                self._mirror(original, cell, "cell_contents", self(original.cell_contents))
        twin.__defaults__ = self(function.__defaults__)
        twin.__kwdefaults__ = self(function.__kwdefaults__)
        return result

    def _mirror(self, original: Any, twin: Any, name: str, value: Any) -> None:
        """Set an attribute of `twin`. If the run assigns to it, `original` follows afterwards."""
        object.__setattr__(twin, name, value)

        def write_back() -> None:
            now = object.__getattribute__(twin, name)
            if now is not value:
                object.__setattr__(original, name, self.original(now))

        self._write_backs.append(write_back)

    def _cell(
        self, cell: types.CellType, name: str, function: types.FunctionType
    ) -> types.CellType:
        """The cell itself where that will do, so that `nonlocal` reaches the original."""
        if id(cell) not in self._known:
            self.ledger.watch(cell)
            (content,) = holders.read(cell)
            same = type(content) in _ATOMS or content is holders.EMPTY or name == "__class__"
            same = same or (is_transform(function) and not callable(content))
            self._remember(cell, cell if same else types.CellType())
        return self._known[id(cell)][1]

    def _container(self, thing: Any) -> Any:
        """The container itself if no entry needs converting, and otherwise a copy."""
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
        keys = list(thing if isinstance(thing, dict) else range(len(thing)))
        for key, entry in zip(keys, converted, strict=True):
            twin[key] = entry
        self.ledger.watch(twin)
        before = holders.read(twin)

        def write_back() -> None:
            if not holders.differs(twin, before):
                return
            if isinstance(twin, list):
                thing[:] = map(self.original, twin)
                return
            thing.update({key: self.original(entry) for key, entry in twin.items()})
            for key in keys - twin.keys():
                del thing[key]

        self._write_backs.append(write_back)
        return twin

    def _namespace(self, thing: types.SimpleNamespace) -> Any:
        twin = self._remember(thing, _AdoptingNamespace())
        twin.__dict__ = self(vars(thing))
        return twin

    def _class(self, original: Any) -> type:
        """A subclass with converted methods. Its other bases are converted too, for `super()`."""
        members: dict[str, Any] = {"__slots__": (), "__traceable_original__": original}
        members["__module__"], members["__qualname__"] = original.__module__, original.__qualname__
        members["__getattribute__"] = lambda twin, name: self._attribute(original, twin, name)
        parents = [self(base) for base in original.__bases__ if can_extend(base)]
        twin = self._remember(
            original, type(original)(original.__name__, (original, *parents), members)
        )
        for name, member in vars(original).items():
            if isinstance(member, staticmethod | classmethod):
                setattr(twin, name, type(member)(self(member.__func__)))
            elif isinstance(member, property):
                setattr(twin, name, property(*map(self, (member.fget, member.fset, member.fdel))))
            elif isinstance(member, functools.cached_property):
                cached = functools.cached_property(self(member.func))
                cached.__set_name__(twin, name)
                setattr(twin, name, cached)
            elif isinstance(member, types.FunctionType) or is_dispatcher(member):
                if name != "__getattribute__":
                    setattr(twin, name, self(member))
            elif not (name.startswith("__") or name == "_abc_impl" or hasattr(member, "__get__")):
                setattr(twin, name, staticmethod(self(member)))  # it must not bind, as before
        before = dict(vars(twin))

        def write_back() -> None:
            for name, value in vars(twin).items():
                if not name.startswith("__") and before.get(name, before) is not value:
                    self.ledger.watch(original)
                    setattr(original, name, self.original(value))

        self._write_backs.append(write_back)
        return twin

    def _attribute(self, original: Any, twin: Any, name: str) -> Any:
        found = original.__getattribute__(twin, name)
        # A tensor or a container may have been made during the run, and is no state from before it.
        is_done = name.startswith("__") or isinstance(found, Tensor | types.MethodType)
        return found if is_done or id(twin) not in self._known else self(found)

    def _instance(self, thing: Any) -> Any:
        """An object of the converted class, which shares the original's attributes."""
        if "__traceable_original__" in vars(type(thing)):
            return thing
        try:
            twin = object.__new__(self(type(thing)))
        except TypeError:  # it extends a class that is written in C
            return self.ledger.watch_object(thing)
        self.ledger.watch(thing)
        if hasattr(thing, "__dict__"):
            self.ledger.watch(vars(thing))
            object.__setattr__(twin, "__dict__", vars(thing))
            self._write_backs.append(functools.partial(self._tidy, vars(thing), dict(vars(thing))))
        for slot in holders.slots(type(thing)):
            if hasattr(thing, slot.__name__):
                self._mirror(thing, twin, slot.__name__, slot.__get__(thing))
        self._remember(thing, twin)
        for value in list(getattr(thing, "__dict__", {}).values()):
            if isinstance(value, Tensor):
                self(value)
        return twin

    def _tidy(self, attributes: dict[str, Any], before: dict[str, Any]) -> None:
        """Turn back the constant tensors left in attributes, as by `self.work += x`."""
        for name, value in list(attributes.items()):
            if value is not before.get(name):
                attributes[name] = self.original(value)


def called_by_transform() -> bool:
    """Whether the traceable function's caller is ours, and so reads only what it returns."""
    own = (__package__, f"{__package__}.paths", "autodiff.core")
    frame = frame_outside(lambda x: x.f_globals.get("__package__") in own, sys._getframe(1))
    return module_of(frame).startswith("autodiff.")

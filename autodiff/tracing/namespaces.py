"""Globals and modules whose entries are converted as they are read."""

from __future__ import annotations

import types
from typing import Any, Protocol

from autodiff.tracing.paths.ledger import Ledger

_READ_DIRECTLY = ("__import__", "getattr", "iter", "reversed")  # by the interpreter, from C


class Meaning(Protocol):
    """Maps an object to what stands for it in one run."""

    builtins: dict[str, Any]
    ledger: Ledger

    def __call__(self, thing: Any) -> Any: ...


class Globals(dict[str, Any]):
    """The globals of a function's copy. A read converts the original, and a write stays here."""

    def __init__(self, convert: Meaning, original: dict[str, Any]) -> None:
        fallback = _Builtins(self, convert.builtins)
        super().__init__(__builtins__=fallback, __name__=original.get("__name__"))
        self.update(
            {name: original[name] for name in ("__package__", "__spec__") if name in original}
        )
        self.convert, self.original, self.own = convert, original, set(self)

    def __missing__(self, name: str) -> Any:
        return self.convert(self.original[name])


class _Builtins(dict[str, Any]):
    """A class body skips `Globals.__missing__`, and so looks for the globals here."""

    def __init__(self, names: Globals, builtins: dict[str, Any]) -> None:
        super().__init__({name: builtins[name] for name in _READ_DIRECTLY})
        self._names, self._builtins = names, builtins

    def __missing__(self, name: str) -> Any:
        return self._names[name] if name in self._names.original else self._builtins[name]


class Module:
    """Stands for a module. A read converts its attribute, and a write goes to the module."""

    def __init__(self, convert: Meaning, original: types.ModuleType) -> None:
        vars(self).update(_convert=convert, _original=original)

    def __getattr__(self, name: str) -> Any:
        return self._convert(getattr(self._original, name))

    def __setattr__(self, name: str, value: Any) -> None:
        self._convert.ledger.watch(vars(self._original))
        setattr(self._original, name, value)


def own_globals(function: types.FunctionType) -> dict[str, Any]:
    """The globals of the function's module, even if a traceable function defined it."""
    names = function.__globals__
    return names.original if isinstance(names, Globals) else names

"""Questions about a function or a class: whose it is, what it takes, and what it closes over."""

from __future__ import annotations

import contextlib
import inspect
import sys
import types
from typing import Any

_LIBRARIES = {
    "autodiff",
    "kernels_numba",
    "_pytest",
    "matplotlib",
    "numba",
    "numpy",
    "pandas",
    "scipy",
}


def package_of(thing: Any) -> str:
    return str(getattr(thing, "__module__", None) or "").partition(".")[0]


def is_users(thing: Any) -> bool:
    """Whether a function or a class is defined outside Python's library and the known packages.

    A user's own `code.py` or `profile.py` is not taken for the standard library's.
    """
    return is_users_module(package_of(thing))


def is_users_module(name: str) -> bool:
    package = name.partition(".")[0]
    if package not in sys.stdlib_module_names:
        return package not in _LIBRARIES
    path = getattr(sys.modules.get(package), "__file__", None)
    return bool(path) and not str(path).startswith(sys.base_prefix)


class Bindable:
    """A base for objects that wrap a function, so that they can decorate a method."""

    def __get__(self: Any, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)


def cells_of(function: Any) -> dict[str, types.CellType]:
    """The cells of a function's closure, by name."""
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def closed_over(function: Any) -> dict[str, Any]:
    """The variables in a function's closure that have been assigned, by name."""
    found = {}
    for name, cell in cells_of(function).items():
        with contextlib.suppress(ValueError):  # the cell is empty
            found[name] = cell.cell_contents
    return found


def parameters_of(function: Any) -> list[inspect.Parameter]:
    """Its parameters, or none if it has no signature, as some functions written in C do not."""
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return []

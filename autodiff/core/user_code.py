"""Whose a function or a class is: the user's, or a library's."""

from __future__ import annotations

import sys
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
    """A user's own `code.py` or `profile.py` is not the standard library's."""
    package = package_of(thing)
    if package not in sys.stdlib_module_names:
        return package not in _LIBRARIES
    path = getattr(sys.modules.get(package), "__file__", None)
    return bool(path) and not str(path).startswith(sys.base_prefix)

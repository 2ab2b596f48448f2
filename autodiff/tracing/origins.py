"""Tests of whether an object is the user's or a library's. Only the user's are copied."""

from __future__ import annotations

import abc
import types
from typing import Any

from autodiff.core.user_code import is_users, package_of

_BASE_TYPE_FLAG = 1 << 10


def is_dispatcher(function: Any) -> bool:
    """Whether `@njit` or `@vectorize` made it."""
    kind = type(function)
    is_numbas = package_of(kind) == "numba"
    return is_numbas and (hasattr(function, "py_func") or kind.__name__ == "DUFunc")


def is_transform(function: types.FunctionType) -> bool:
    """Whether it is what `grad` or its kin returned, and holds a user's function in its closure."""
    return str(function.__globals__.get("__name__")).startswith("autodiff.func")


def _has_methods(kind: type) -> bool:
    members = [x for base in kind.__mro__ for name, x in vars(base).items() if name != "__new__"]
    functions = [getattr(x, "fget", getattr(x, "__func__", x)) for x in members]
    return any(isinstance(x, types.FunctionType) and is_users(x) for x in functions)


def can_extend(kind: type) -> bool:
    """Whether it is a user's class that needs a converted subclass, and does not notice one."""
    if type(kind) not in (type, abc.ABCMeta) or issubclass(kind, BaseException):
        return False
    if not is_users(kind) or "__traceable_original__" in vars(kind):
        return False
    if any("__init_subclass__" in vars(base) and is_users(base) for base in kind.__mro__):
        return False
    # A bare namedtuple keeps its class, so that all paths return the same one.
    is_bare = issubclass(kind, tuple) and not _has_methods(kind)
    return not is_bare and bool(kind.__flags__ & _BASE_TYPE_FLAG)

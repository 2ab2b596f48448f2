"""Finds the globals and closure values that a function uses, to see whether they changed."""

from __future__ import annotations

import types
from collections.abc import Iterator
from typing import Any

from autodiff.core.user_code import closed_over, is_users, is_users_module
from autodiff.tracing.bytecode import inner_codes
from autodiff.tracing.namespaces import own_globals


def _names(code: types.CodeType) -> list[str]:
    return [*code.co_names, *(name for each in inner_codes(code) for name in _names(each))]


def named_by(function: Any, seen: set[int] | None = None) -> Iterator[tuple[Any, Any]]:
    """Its globals and closure values, and those of its plain helpers, each with its holder.

    A holder is a function, or else a module or a tuple that one of them names.
    """
    seen = set() if seen is None else seen
    if not (isinstance(function, types.FunctionType) and is_users(function)):
        return
    names, space = _names(function.__code__), own_globals(function)
    pending: list[tuple[Any, Any]] = [(space[name], function) for name in names if name in space]
    pending += [(value, function) for value in closed_over(function).values()]
    for value, holder in pending:
        yield value, holder
        if id(value) not in seen:
            seen.add(id(value))
            yield from named_by(value, seen)
            if isinstance(value, tuple):
                pending += [(entry, value) for entry in value]
            elif isinstance(value, types.ModuleType) and is_users_module(value.__name__):
                pending += [(vars(value)[name], value) for name in names if name in vars(value)]

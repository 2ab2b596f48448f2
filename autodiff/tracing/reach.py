"""The values that a function's code names."""

from __future__ import annotations

import contextlib
import types
from collections.abc import Iterator
from typing import Any

from autodiff.core.user_code import is_users
from autodiff.tracing.namespaces import own_globals


def _names(code: types.CodeType) -> list[str]:
    inner = [_names(each) for each in code.co_consts if isinstance(each, types.CodeType)]
    return [name for names in (code.co_names, *inner) for name in names]


def _in(module: types.ModuleType) -> Any:
    return types.SimpleNamespace(__module__=module.__name__)


def named_by(function: Any, seen: set[int] | None = None) -> Iterator[tuple[Any, Any]]:
    """Its globals and closure values, and those of its plain helpers, each with its holder.

    A holder is a function, or else a module or a tuple that one of them names.
    """
    seen = set() if seen is None else seen
    if not (isinstance(function, types.FunctionType) and is_users(function)):
        return
    names, space = _names(function.__code__), own_globals(function)
    pending: list[tuple[Any, Any]] = [(space[name], function) for name in names if name in space]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # not yet assigned
            pending.append((cell.cell_contents, function))
    for value, holder in pending:
        yield value, holder
        if id(value) not in seen:
            seen.add(id(value))
            yield from named_by(value, seen)
            if isinstance(value, tuple):
                pending += [(entry, value) for entry in value]
            elif isinstance(value, types.ModuleType) and is_users(_in(value)):
                pending += [(vars(value)[name], value) for name in names if name in vars(value)]

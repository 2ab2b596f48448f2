"""The names that a function's code reads and writes. An attribute's name begins with a dot."""

from __future__ import annotations

import dis
import functools
import types
from typing import Any, NamedTuple

_GROWING = {"add", "append", "clear", "extend", "insert", "pop", "setdefault", "update"}


class Names(NamedTuple):
    globals: set[str]
    attributes: set[str]
    assigned: set[str]
    """As in `nonlocal count; count += 1`."""
    edited: set[str]
    """As in `counts[key] += 1`."""
    grown: set[str]
    """As in `log.append(entry)`."""

    @classmethod
    def none(cls) -> Names:
        return cls(set(), set(), set(), set(), set())

    def include(self, other: Names) -> None:
        for own, more in zip(self, other, strict=True):
            own.update(more)


@functools.lru_cache(maxsize=1024)
def names_in(code: types.CodeType) -> Names:
    """The names in the code and its inner functions. The result is cached: do not change it."""
    names = Names.none()
    heads: dict[Any, str] = {}  # by where an expression starts, its latest name: .b in a.b[i]
    for step in dis.get_instructions(code):
        operation, name = step.opname, step.argval
        start = step.positions and (step.positions.lineno, step.positions.col_offset)
        if operation in ("STORE_GLOBAL", "STORE_DEREF"):
            names.assigned.add(name)
        elif operation == "STORE_ATTR":
            names.assigned.add(f".{name}")
            names.attributes.add(f".{name}")
        elif operation in ("STORE_SUBSCR", "STORE_SLICE") and start in heads:
            names.edited.add(heads[start])
        elif operation in ("LOAD_ATTR", "LOAD_METHOD"):
            if name in _GROWING and start in heads:
                names.grown.add(heads[start])
            heads[start] = f".{name}"
            names.attributes.add(f".{name}")
        elif operation in ("LOAD_GLOBAL", "LOAD_NAME"):
            heads[start] = name
            names.globals.add(name)
        elif operation == "LOAD_DEREF":
            heads[start] = name
        elif operation == "LOAD_CONST" and isinstance(name, str):  # for getattr
            names.attributes.add(f".{name}")
        elif operation == "LOAD_CONST" and isinstance(name, types.CodeType):
            names.include(names_in(name))
    for written in (names.assigned, names.edited, names.grown):
        written.difference_update(code.co_cellvars)  # these are its own
    return names

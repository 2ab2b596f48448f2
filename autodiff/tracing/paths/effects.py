"""What a function's bytecode shows of its side effects."""

from __future__ import annotations

import dis
import functools
import types
from typing import NamedTuple

from autodiff.tracing.bytecode import BLOCK, inner_codes


class Traits(NamedTuple):
    """`catches` says that it holds a `try` or a `with`."""

    has_effects: bool
    """It yields, or assigns to more than its own variables and items."""
    has_unseen_effects: bool
    """Not all of those effects show in its closure."""
    catches: bool


@functools.lru_cache(maxsize=4096)
def traits(code: types.CodeType) -> Traits:
    inner = inner_codes(code)
    is_unseen = any(
        each.opname in ("STORE_GLOBAL", "STORE_ATTR", "DELETE_ATTR", "YIELD_VALUE")
        or (each.opname == "LOAD_GLOBAL" and each.argval in ("setattr", "delattr"))
        for each in dis.get_instructions(code)
    ) or any(traits(each).has_unseen_effects for each in inner if each.co_name == BLOCK)
    return Traits(
        is_unseen or not stored_cells(code).isdisjoint(code.co_freevars),
        is_unseen,
        has_handler(code) or any(traits(each).catches for each in inner),
    )


def has_handler(code: types.CodeType) -> bool:
    """Whether the code itself holds a `try` or a `with`."""
    return dis.opmap["PUSH_EXC_INFO"] in code.co_code[::2]


@functools.lru_cache(maxsize=4096)
def stored_cells(code: types.CodeType) -> set[str]:
    """The names of the cells that the code, or a block inside it, assigns."""
    found = {
        x.argval for x in dis.get_instructions(code) if x.opname in ("STORE_DEREF", "DELETE_DEREF")
    }
    return found.union(*(stored_cells(x) for x in inner_codes(code) if x.co_name == BLOCK))

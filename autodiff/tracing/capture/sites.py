"""The facts about a statement that its driver gets, and the exits that a block gives back."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import Any, NamedTuple

from autodiff.core.node import Node

Flag = Node | bool


@dataclass(frozen=True, eq=False)
class CodeSite:
    """A loop or a branch in the user's source."""

    filename: str
    line: int
    changed: frozenset[str] = frozenset()
    """The variables that it may assign, and that may be read afterwards or in a later step."""
    entering: frozenset[str] = frozenset()
    """Those of them that a step may read before it assigns them."""
    obstacle: str = ""
    """Why it cannot be captured, if its source shows that."""
    lasting: frozenset[str] = frozenset()
    """The variables that may be read even after a `return`."""
    broken: frozenset[str] | None = None
    """Those that may be read after a `break`, if that is known."""
    optional: frozenset[str] = frozenset()
    """The variables that may hold a `Maybe`."""
    probed: frozenset[str] = frozenset()
    """The variables that are read where an `except` would catch their being unset."""

    def __str__(self) -> str:
        return f"{self.filename}:{self.line}"


class WayOut(enum.Enum):
    """A way to leave a block before its end."""

    CONTINUE = enum.auto()
    BREAK = enum.auto()
    END = enum.auto()
    """The test of a `while` has failed."""
    RETURN = enum.auto()
    RETURN_NONE = enum.auto()


class Exit(NamedTuple):
    """How a block was left. A block that ran to its end gives None instead."""

    ways: dict[WayOut, Flag]
    """For each, where it was taken. No flag is False."""
    value: Any = None
    """What is returned."""

    def without(self, way: WayOut) -> Exit | None:
        others = {each: flag for each, flag in self.ways.items() if each is not way}
        return Exit(others, self.value) if others else None

    @property
    def is_taken(self) -> Flag:
        first, *others = self.ways.values()
        for flag in others:
            first = True if first is True or flag is True else first | flag  # type: ignore[operator]
        return first

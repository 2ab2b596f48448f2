"""The values of a kernel, interned: asking twice for the same operation gives the same number."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

ROW, NEST = 1, 2
"""Bits for the loops that a value varies with: over samples, and over an array's entries.

Each `scan` takes the next bit after that of the one around it.
"""


class Value(NamedTuple):
    """A number for each sample, a buffer of such numbers, or a statement."""

    kind: Any
    """An elementwise primitive, or a word that `emitter.Emitter` has a method for."""
    operands: tuple[int, ...]
    detail: Any
    dtype: np.dtype


class Values:
    """A table in which each value is known by its position."""

    def __init__(self) -> None:
        self.table: list[Value] = []
        self.loops: list[int] = []
        self._numbers: dict[Any, int] = {}
        self.constants: dict[int, Any] = {}
        self.present: set[int] = set()
        """The values that are never -0.0, which in a tangent means absent."""
        self.anywhere: set[int] = set()
        """The values that cost less to make again, wherever they are used, than to keep."""
        self.fresh("reserved", (), None, np.dtype(bool))  # a cell needs a buffer's number above 0

    def fresh(
        self, kind: Any, operands: tuple[int, ...], detail: Any, dtype: np.dtype, loops: int = 0
    ) -> int:
        for operand in operands:
            loops |= self.loops[operand]
        self.table.append(Value(kind, operands, detail, dtype))
        self.loops.append(loops)
        return len(self.loops) - 1

    def intern(self, kind: Any, operands: tuple[int, ...], detail: Any, dtype: np.dtype) -> int:
        key = (kind, operands, detail, dtype)
        number = self._numbers.get(key)
        if number is None:
            number = self._numbers[key] = self.fresh(kind, operands, detail, dtype)
        return number

    def constant(self, entry: Any, dtype: np.dtype) -> int:
        entry = dtype.type(entry)
        number = self.intern("constant", (), entry.tobytes(), dtype)
        if number not in self.constants:
            self.constants[number] = entry
            self.anywhere.add(number)
            if entry != 0 or not np.signbit(entry):
                self.present.add(number)
        return number

    def schedule(
        self, roots: Iterable[int], loop: int | None = None
    ) -> tuple[list[int], list[int]]:
        """What the roots need inside a loop, in order, and what those need from outside it.

        Going depth first finishes one result before the next, which keeps few values alive.
        """
        inside: list[int] = []
        outside: list[int] = []
        seen: set[int] = set()
        stack = list(roots)[::-1]
        while stack:
            number = stack.pop()
            if number < 0:
                inside.append(~number)
            elif number not in seen:
                seen.add(number)
                if loop is None or self.loops[number] & loop or number in self.anywhere:
                    stack.append(~number)
                    stack += self.table[number].operands[::-1]
                else:
                    outside.append(number)
        return inside, outside

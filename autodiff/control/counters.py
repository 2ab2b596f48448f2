"""The counter of a loop over a range, and the values that follow from counters alone.

Such a value, as most indices are, can be tabulated for every step of the loops around it. A table
has a leading axis for each depth of nesting, which has length 1 if the value does not vary there.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from autodiff.core.arrays import INT64
from autodiff.core.node import Node, Scope, constant
from autodiff.core.state import setting, state
from autodiff.primitives.checks import check, required
from autodiff.primitives.extrema import maximum
from autodiff.primitives.identity import after_p
from autodiff.primitives.logic import where
from autodiff.primitives.rounding import floor_divide

DEPTHS = 6
_LARGEST_TABLE = 1 << 25
_LONGEST_CHAIN = 100
_MOST_IDLE = 8
"""A range that differs between an outer loop's steps is padded, up to this many times its mean."""


def _lifted(value: Any) -> np.ndarray:
    return np.asarray(value)[(None,) * DEPTHS]


def _on_tables(node: Node, tables: list[Any]) -> np.ndarray | None:
    grid = np.broadcast_shapes(*(table.shape[:DEPTHS] for table in tables))
    rows = math.prod(grid)
    if rows * node.size > _LARGEST_TABLE:
        return None
    varies = [math.prod(table.shape[:DEPTHS]) != 1 for table in tables]
    operands = [
        constant(
            np.broadcast_to(table, grid + x.shape).reshape(rows, *x.shape)
            if flag
            else table.reshape(x.shape)
        )
        for x, table, flag in zip(node.operands, tables, varies, strict=True)
    ]
    with setting(recording=False), np.errstate(all="ignore"):
        if any(varies):
            found = node.primitive.batch(node, operands, varies)
        else:
            found = node.primitive(*operands, **node.params)
    return found.value.reshape(grid + node.shape)


class Counting(Scope):
    """The scope of a loop's body. Its `index` stands for each of `range(start, stop, step)`.

    The `counter` runs from `first` to `last`. If those have tables, it stays below `length`, and
    `taken` says which of those steps count, or is None if all do.
    """

    def __init__(self, name: str, start: Node, stop: Node, step: Node) -> None:
        self.outer: Counting | None = state.counting
        self.depth: int = self.outer.depth + 1 if self.outer else 0
        self.tables: dict[Node, Any] = self.outer.tables if self.outer else {}
        step = required(step.differs(0), step, ValueError, "The step of a range must not be zero.")
        self.first, self.last = constant(np.int64(0)), _count(start, stop, step)
        self.length: int | None = None
        start = self._bound(start, step)
        super().__init__(name)
        self.counter = self.index = self.input((), INT64)
        if step.value is None or step.value != 1:
            self.index = self.index * step
        if start.value is None or start.value != 0:
            self.index = self.index + start
        self.taken: Node | None = None
        if self.length is not None and (self.first.scope or self.last.scope):
            self.taken = (self.counter >= self.first) & (self.counter < self.last)

    def _bound(self, start: Node, step: Node) -> Node:
        """Set the length, if there is one. Gives the index for a counter of 0."""
        counts, starts = self.table(self.last), self.table(start)
        if counts is None:
            return start
        longest, most = int(counts.max()), _MOST_IDLE * (counts.mean() + 1)
        if start.scope and starts is not None and step.value in (1, -1):
            # One index for all the outer steps makes slices, where an offset would make gathers.
            ahead = starts * step.value
            base = int(ahead.min())
            if (span := int((ahead + counts).max()) - base) <= min(most, 2 * longest):
                self.first, self.length = start * step - base, span
                self.last = self.first + self.last
                return constant(np.int64(base * step.value))
        self.length = longest if longest <= most else None
        return start

    def __enter__(self) -> Counting:
        state.counting = self
        super().__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        state.counting = self.outer
        super().__exit__(*exception)

    def decides(self, condition: Node) -> bool | None:
        return None if (table := self.table(condition)) is None else bool(table.all())

    def table(self, node: Node, chain: int = 0) -> np.ndarray | None:
        """The node's value in every step. None if it depends on data, or a check may fail."""
        if node.scope is None:
            return None if node.value is None else _lifted(node.value)
        if node not in self.tables:
            self.tables[node] = self._tabulate(node, chain)
        return self.tables[node]

    def _tabulate(self, node: Node, chain: int) -> np.ndarray | None:
        scope = node.scope
        if isinstance(scope, Counting) and node is scope.counter:
            if not 0 < (scope.length or 0) <= _LARGEST_TABLE or scope.depth >= DEPTHS:
                return None
            return np.moveaxis(
                np.arange(scope.length or 0)[(None,) * (DEPTHS - 1)], -1, scope.depth
            )
        if node.primitive is None or node.dtype is None or chain > _LONGEST_CHAIN:
            return None
        tables = []
        for operand in node.operands[: 1 if node.primitive is after_p else None]:
            tables.append(self.table(operand, chain + 1))
            if tables[-1] is None:
                return None
        if node.primitive is after_p:
            return tables[0]
        if node.primitive is check and not np.all(tables[0]):
            return None
        try:
            return _on_tables(node, tables)
        except (ArithmeticError, ValueError):  # in a step that may never be taken
            return None


def _count(start: Node, stop: Node, step: Node) -> Node:
    """len(range(start, stop, step))."""
    if step.value is not None and step.value == 1:
        found = stop - start
    else:
        found = -floor_divide(start - stop, where(step.equals(0), constant(np.int64(1)), step))
    return maximum(found, constant(np.int64(0)))

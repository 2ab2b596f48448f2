"""Factorisations of small matrices, unrolled without branches for the fused kernel.

These are only evaluated, never differentiated. A row has shape (..., 1, m).
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

import numpy as np

from autodiff.core.node import Node, constant, full
from autodiff.primitives.arithmetic import sign, sqrt
from autodiff.primitives.checks import check
from autodiff.primitives.elementwise import scale, summed
from autodiff.primitives.logic import where
from autodiff.primitives.slicing import but_first, concat, entries_along, entry_along, take_range
from autodiff.primitives.structure import broadcast, reshape
from autodiff.primitives.transcendental import log

SINGULAR = "Singular matrix"
INDEFINITE = "Matrix is not positive definite"


def _entry(row: Node, at: int) -> Node:
    return entry_along(row, -1, at)


def _exchange(rows: list[Node], first: int, second: int, swap: Node) -> None:
    x, y = rows[first], rows[second]
    rows[first], rows[second] = where(swap, y, x), where(swap, x, y)


def _minus(row: Node, other: Node, factor: Node, absent: bool) -> Node:
    return row + scale(other, -factor) if absent else row - other * factor


def _require(condition: Node, x: Node, message: str) -> Node:
    return check(condition, x, error=np.linalg.LinAlgError, message=message)


def _eliminate(
    a: Node, right: list[Node] | None = None, absent: bool = False
) -> tuple[list[Node], Node]:
    """The rows of U from the diagonal on, and the permutation's sign. `right` is updated alike.

    A NaN anywhere reaches the last pivot.
    """
    rows, parity = entries_along(a, -2), full((), 1, a.dtype)
    for step in range(len(rows) - 1):
        below = range(step + 1, len(rows))
        for at in below:
            swap = abs(_entry(rows[step], 0)) < abs(_entry(rows[at], 0))
            parity = where(swap, -parity, parity)
            _exchange(rows, step, at, swap)
            if right:
                _exchange(right, step, at, swap)
        pivot = _entry(rows[step], 0)
        divisor = where(pivot.equals(0), 1, pivot)  # the column is all zero then
        for at in below:
            factor = _entry(rows[at], 0) / divisor
            rows[at] = but_first(rows[at], -1) - but_first(rows[step], -1) * factor
            if right:
                right[at] = _minus(right[at], right[step], factor, absent)
    return rows, parity


def _pivots(rows: Sequence[Node]) -> list[Node]:
    return [_entry(row, 0) for row in rows]


def determinant(a: Node) -> Node:
    if a.shape[-1] == 2:
        top, bottom = entries_along(a, -2)
        result = _entry(top, 0) * _entry(bottom, 1) - _entry(top, 1) * _entry(bottom, 0)
    else:
        rows, parity = _eliminate(a)
        result = functools.reduce(operator.mul, _pivots(rows), parity)
    return reshape(result + 0, a.shape[:-2])


def sign_and_log(a: Node) -> Node:
    rows, parity = _eliminate(a)
    pivots = _pivots(rows)
    signs = functools.reduce(operator.mul, map(sign, pivots), parity) + 0
    return concat([signs, summed(log(abs(pivot)) for pivot in pivots)], -1)


def _substitute(rows: list[Node], right: list[Node], absent: bool, checked: bool) -> list[Node]:
    """Solve with an upper triangle, whose rows start at the diagonal."""
    pivots = _pivots(rows)
    last = pivots[-1]
    regular = functools.reduce(operator.and_, [pivot.differs(0) for pivot in pivots])
    if checked:
        pivots[-1] = _require(regular | last.differs(last), last, SINGULAR)
    else:
        pivots[-1] = where(regular, last, np.nan)
    solved: list[Node] = []
    for row, pivot, total in reversed(list(zip(rows, pivots, right, strict=True))):
        for offset, known in enumerate(solved, 1):
            total = _minus(total, known, _entry(row, offset), absent)
        if absent:
            solved.insert(0, scale(total, 1 / pivot))
        else:
            solved.insert(0, total / pivot if total.shape[-1] == 1 else total * (1 / pivot))
    return solved


def solution(a: Node, b: Node, absent: bool, checked: bool) -> Node:
    right = entries_along(b, -2)
    rows, _ = _eliminate(a, right, absent)
    return concat(_substitute(rows, right, absent, checked), -2)


def inverse(a: Node, checked: bool) -> Node:
    return solution(a, constant(np.eye(a.shape[-1], dtype=a.dtype)), False, checked)


def triangular_solution(a: Node, b: Node, lower: bool, absent: bool, checked: bool) -> Node:
    """A lower triangle is an upper one, read backwards."""
    step, end = (-1, -1) if lower else (1, a.shape[-1])
    rows = [take_range(row, -1, at, end, step) for at, row in enumerate(entries_along(a, -2))]
    return concat(
        _substitute(rows[::step], entries_along(b, -2)[::step], absent, checked)[::step], -2
    )


def cholesky_factor(a: Node) -> Node:
    size, zero = a.shape[-1], broadcast(full((), 0, a.dtype), (*a.shape[:-2], 1, 1))
    factor: list[list[Node]] = []
    for at, row in enumerate(entries_along(a, -2)):
        entries: list[Node] = []
        factor.append(entries)
        for column in range(at + 1):
            total = _entry(row, column)
            for x, y in zip(entries, factor[column], strict=False):
                total = total - x * y
            if column < at:
                entries.append(total / factor[column][column])
            else:
                entries.append(sqrt(_require(~(total <= 0), total, INDEFINITE)))
    return concat([concat(row + [zero] * (size - len(row)), -1) for row in factor], -2)

"""Eigenvalues or singular values, and what their derivatives make of the gaps between them.

A decomposition has no derivative. It is packed into one matrix, the vectors above a row of values,
as only a single result can have an `axes` rule. The parts that are taken from it have the rules.
Entry (i, j) of a matrix of pairs belongs to the gap values[j] - values[i].
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.core.node import Node, constant, full
from autodiff.core.primitive import Primitive, stop
from autodiff.core.state import state
from autodiff.primitives.cumulative import accumulate, cumsum_p
from autodiff.primitives.elementwise import negated, scale
from autodiff.primitives.extrema import maximum, minimum
from autodiff.primitives.kinks import bend, unknown_beyond
from autodiff.primitives.linalg.stacks import (
    column_sums,
    is_small,
    largest_entry,
    on_matrices,
    only,
    product,
    rounding_of,
    transposed,
)
from autodiff.primitives.logic import cast, where
from autodiff.primitives.quotients import nowhere
from autodiff.primitives.slicing import but_last, concat, entry_along, flipped, take_range
from kernels_numba.absence import ABSENT

_TIE_ROUNDINGS = 16
_MOST_ERROR = {4: (1e-3, 1e-3), 8: (1e-9, 1e-8)}
"""By the size of a float, for first and second derivatives of vectors. Beyond it they are NaN."""


def least_gaps(dtype: np.dtype) -> tuple[float, float]:
    """For first and second derivatives of vectors, as shares of the values' size."""
    rounding, (first, second) = float(np.finfo(dtype).eps), _MOST_ERROR[dtype.itemsize]
    return rounding / first, (rounding / second) ** 0.5


def vectors_of(packed: Node) -> Node:
    return but_last(packed, -2)


def values_of(packed: Node) -> Node:
    return entry_along(packed, -2, -1)


def part(name: str, of: Callable[[Node], Node], **rules: Any) -> Primitive:
    """Declare the primitive (a, its packed decomposition) -> the vectors or the values of a."""
    return on_matrices(
        name,
        None,
        shape=lambda rows, columns: (rows - 1 if of is vectors_of else 1, columns),
        unrolled=lambda a, packed, **params: of(packed),
        **rules,
    )


class Spectrum:
    """The gaps and ties among sorted values, for which a @ right = left * values.

    Values tie if rounding could explain their gap. If `singular`, they can also tie with 0.
    """

    def __init__(self, a: Node, left: Node, values: Node, right: Node, singular: bool) -> None:
        self._factors, self._singular = (stop(a), left, right), singular
        self.values, self.gaps = values, values - transposed(values)
        self.diagonal = np.eye(values.shape[-1], dtype=bool)
        self._rounding, self._largest = rounding_of(a), largest_entry(values)
        self._tie = _TIE_ROUNDINGS * self._rounding
        self._least_gaps = least_gaps(a.dtype)
        self.close = self._within(
            self._rounding ** (1 / 3) * where(self._largest < 1, 1, self._largest)
        )
        """Where a limit may beat a quotient: a function of tiny values may vary on a scale of 1."""
        near = self._within(self._least_gaps[1] * self._largest)
        small = values <= self._least_gaps[1] * self._largest
        self.is_plain = nowhere(near | self.close) and (not singular or nowhere(small))
        """Whether all gaps are known to be wide."""

    def _within(self, distance: Node) -> Node:
        return (abs(self.gaps) <= distance) & constant(~self.diagonal)

    @functools.cached_property
    def _sizes(self) -> Node:
        """The scale of each value's error. In a graded matrix it is far below the largest value."""
        a, left, right = self._factors
        residuals = column_sums(abs(product(a, right) - left * self.values)) / self._rounding
        return residuals + column_sums(abs(left) * product(abs(a), abs(right)))

    def _is_below(self, share: float) -> Node:
        sizes = maximum(self._sizes, transposed(self._sizes))
        return self._within(share * minimum(sizes, self._largest))

    @functools.cached_property
    def _groups(self) -> Node:
        """A number for each value, equal for ties. It is 0 for singular values that tie with 0."""
        values, sizes = self.values, self._sizes
        count, stack, axis = values.shape[-1], values.shape[:-1], values.ndim - 1

        def following(row: Node, last: float) -> Node:
            return concat([take_range(row, -1, 1, count), full((*stack, 1), last, row.dtype)], -1)

        most = self._largest * max(self._factors[0].shape[-2:]) ** 0.5
        noise = self._tie * minimum(maximum(sizes, following(sizes, 0)), most)
        tied = abs(following(values, 0 if self._singular else np.inf) - values) <= noise
        steps = flipped(cast(~tied, values.dtype), axis)
        return flipped(accumulate(cumsum_p, steps, axis), axis)

    @functools.cached_property
    def is_zero(self) -> Node:
        return constant(np.False_) if self.is_plain else self._groups.equals(0)

    @functools.cached_property
    def _tied(self) -> Node:
        return self._groups.equals(transposed(self._groups)) | constant(self.diagonal)

    @functools.cached_property
    def _share(self) -> Node:
        return 1 / column_sums(cast(self._tied, self.values.dtype))

    def diagonal_row(self, x: Node) -> Node:
        return column_sums(only(self.diagonal, x))

    def shared(self, row: Node) -> Node:
        """Each entry becomes the mean of those it ties with, which no choice of basis affects."""
        if self.is_plain:
            return row
        return scale(column_sums(where(self._tied, transposed(row), ABSENT)), self._share)

    @functools.cached_property
    def _is_unresolved(self) -> Node:
        return (self._tied & constant(~self.diagonal)) | self._is_below(self._least_gaps[0])

    def _unresolved(self, inverse: Node) -> Node:
        return where(self._is_unresolved, np.nan, inverse)

    def turns(self, a: Node) -> bool:
        """Whether the vectors of ties get a limit, which serves for first derivatives only.

        A kernel pays for it whether or not its values tie, so there only small matrices do.
        """
        return self.needs_bends(a) and state.order <= 1 and (not a.scope or is_small(a))

    def turning(self, values: Node, offset: Node) -> Node:
        """Marks what `over_gaps` and `shared` leave out. `offset` is `a` in the vectors' basis."""
        inverse = self._unresolved(constant(values.dtype.type(0)))
        averaged = only(self.diagonal, self.shared(self.diagonal_row(offset)))
        one = full(offset.shape, 1, offset.dtype)
        return bend(one, offset + negated(averaged), values, inverse, kind="turn", reverse=False)

    def over_gaps(self, tangent: Node, values: Node, held: bool, turns: bool) -> Node:
        """tangent / gaps, off the diagonal. It is NaN where rounding would spoil it.

        Instead, those pairs give nothing if `turns`, and all close ones if `held`: `turning` and
        `bends` account for them.
        """
        inverse = 1 / (values - transposed(values))
        tangent = only(~self.diagonal, tangent)
        if self.is_plain:
            return scale(tangent, inverse)
        inverse, delicate = self._unresolved(inverse), self._is_below(self._least_gaps[1])
        if held or turns:
            is_left_out = self.close if held else self._is_unresolved
            inverse, delicate = where(is_left_out, 0, inverse), delicate | is_left_out
        unknown = unknown_beyond(values, order=0)
        return scale(tangent, inverse + where(delicate, unknown + transposed(unknown), 0))

    def needs_bends(self, a: Node) -> bool:
        return state.recording and a.live and not self.is_plain

    def bends(self, values: Node, turned: Node, offset: Node) -> Node:
        """For the values' tangent, given the symmetric tangent and matrix in the vectors' basis.

        Close pairs repel each other, and ties drift apart by what `shared` averaged away.
        """
        inverse = where(self.close, self._unresolved(1 / self.gaps), 0)
        row, offsets = self.diagonal_row(turned), self.diagonal_row(offset)
        apart = where(self._tied, scale(row + negated(transposed(row)), self._share), ABSENT)
        terms: Sequence[tuple[Node, Node]] = [
            (turned + turned, offset),
            (apart, offsets - transposed(offsets)),
        ]
        marks = [bend(*term, values, inverse, kind="pair", reverse=False) for term in terms]
        return column_sums(marks[0] + marks[1])

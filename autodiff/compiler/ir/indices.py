"""Indices: integer sums of multiples of symbols, whose bounds are known.

An index without symbols is a plain int, so unrolled code pays nothing for them.
"""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

_next_serial = itertools.count().__next__


class Division(NamedTuple):
    """The quotient or the remainder of an index that is never negative."""

    dividend: Affine
    divisor: int
    remainder: bool


class Symbol:
    """An integer from `low` to `high`: a loop's counter, or else what its `source` computes.

    A source is a `Division`, or the number of a value. `loops` has a bit for each loop that the
    symbol varies with.
    """

    __slots__ = ("divisions", "high", "index", "loops", "low", "serial", "source")

    def __init__(self, low: int, high: int, loops: int, source: Division | int | None = None):
        self.low, self.high, self.loops, self.source = low, high, loops, source
        self.serial = _next_serial()
        self.divisions: dict[Division, Symbol] = {}
        self.index = Affine(((self, 1),), 0)


Terms = tuple[tuple[Symbol, int], ...]


class Affine:
    """`constant` plus each symbol times its coefficient. The terms are in order of age."""

    __slots__ = ("_hash", "constant", "terms")

    def __init__(self, terms: Terms, constant: int) -> None:
        self.terms, self.constant = terms, constant
        self._hash = hash((terms, constant))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return (
            type(other) is Affine and self.constant == other.constant and self.terms == other.terms
        )

    def __add__(self, other: Index) -> Index:
        if not isinstance(other, Affine):
            return Affine(self.terms, self.constant + other) if other else self
        sums = dict(self.terms)
        for symbol, coefficient in other.terms:
            sums[symbol] = sums.get(symbol, 0) + coefficient
        terms = sorted((term for term in sums.items() if term[1]), key=lambda term: term[0].serial)
        return index_of(tuple(terms), self.constant + other.constant)

    def __mul__(self, factor: int) -> Index:
        if factor in (0, 1):
            return self if factor else 0
        return Affine(tuple([(x, n * factor) for x, n in self.terms]), self.constant * factor)

    def __sub__(self, other: Index) -> Index:
        return self + other * -1

    def __rsub__(self, other: int) -> Index:
        return self * -1 + other

    def __floordiv__(self, divisor: int) -> Index:
        whole, rest = self._divide(divisor)
        return whole if _is_below(rest, divisor) else whole + _division(rest, divisor, False)

    def __mod__(self, divisor: int) -> Index:
        rest = self._divide(divisor)[1]
        return rest if _is_below(rest, divisor) else _division(rest, divisor, True)

    __radd__, __rmul__ = __add__, __mul__

    def _divide(self, divisor: int) -> tuple[Index, Any]:
        """`whole * divisor + rest`, where the least value of `rest` is a remainder."""
        rest = index_of(tuple(term for term in self.terms if term[1] % divisor), self.constant)
        carried = bounds(rest)[0] // divisor
        whole = tuple((x, n // divisor) for x, n in self.terms if not n % divisor)
        return index_of(whole, carried), rest - carried * divisor


Index = int | Affine


def index_of(terms: Terms, constant: int) -> Index:
    return Affine(terms, constant) if terms else constant


def parts_of(index: Index) -> tuple[Terms, int]:
    return (index.terms, index.constant) if isinstance(index, Affine) else ((), index)


def _is_below(index: Index, limit: int) -> bool:
    return bounds(index)[1] < limit


def _division(dividend: Affine, divisor: int, remainder: bool) -> Affine:
    key, known = Division(dividend, divisor, remainder), dividend.terms[0][0].divisions
    if key not in known:
        high = divisor - 1 if remainder else bounds(dividend)[1] // divisor
        known[key] = Symbol(0, high, loops_of(dividend), key)
    return known[key].index


def bounds(index: Index) -> tuple[int, int]:
    """The least and the greatest value."""
    terms, low = parts_of(index)
    high = low
    for symbol, coefficient in terms:
        ends = symbol.low * coefficient, symbol.high * coefficient
        low, high = low + min(ends), high + max(ends)
    return low, high


def lies_within(index: Index, start: int, stop: int) -> bool | None:
    """Whether `start <= index < stop`, or None if that depends on its symbols."""
    if isinstance(index, int):
        return start <= index < stop
    low, high = bounds(index)
    if high < start or low >= stop:
        return False
    return True if start <= low and high < stop else None


def loops_of(index: Index) -> int:
    loops = 0
    for symbol, _ in parts_of(index)[0]:
        loops |= symbol.loops
    return loops


def sources_of(index: Index) -> list[int]:
    """The numbers of the values that an index is computed from, such as loaded ones."""
    found = []
    for symbol, _ in parts_of(index)[0]:
        if isinstance(symbol.source, Division):
            found += sources_of(symbol.source.dividend)
        elif symbol.source is not None:
            found.append(symbol.source)
    return found


def stride_along(index: Index, loops: int) -> int | None:
    """How much an index grows in each turn of the loop `loops`. None if that is not fixed."""
    stride = 0
    for symbol, coefficient in parts_of(index)[0]:
        if symbol.loops & loops:
            if symbol.source is not None:
                return None
            stride = coefficient
    return stride


def split(index: Index, loops: int) -> tuple[Index, Index]:
    """The terms that do not vary with `loops`, and the others with the constant."""
    terms, constant = parts_of(index)
    return (
        index_of(tuple(term for term in terms if not term[0].loops & loops), 0),
        index_of(tuple(term for term in terms if term[0].loops & loops), constant),
    )

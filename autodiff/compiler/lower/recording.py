"""Which entries a step reads, found by computing one of its own at a symbolic position."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from autodiff.compiler.ir.indices import (
    Affine,
    Division,
    Index,
    Symbol,
    bounds,
    lies_within,
    loops_of,
    parts_of,
    split,
)
from autodiff.compiler.lower.entries import Entries
from autodiff.compiler.lower.plan import Loop, Step, Unrolling
from autodiff.compiler.passes.constants import is_built_in
from autodiff.core.forms import Position
from autodiff.core.node import Node, Shape
from autodiff.core.primitive import Primitive

DATA = 1
"""Among the bits of loops, this marks an index that is known only when the kernel runs."""

_LARGEST_GROUP = 8
_EVERY_LOOP = -1


class Access(NamedTuple):
    step: Step
    position: Position | None
    """None if the step may read any entry, at any time."""


class Recorder(Entries):
    """Collects `accesses`, and computes nothing. One symbol stands for a whole unrolled axis."""

    def __init__(self, root: Loop, unrolling: Unrolling) -> None:
        self.root, self.unrolling = root, unrolling
        self.accesses: dict[Node, dict[Any, Access]] = {}
        self.step: Step
        """The one that is reading."""
        self._loops: dict[Symbol, Loop] = {}
        self._spans: dict[tuple[int, int, int], Symbol] = {}
        self._chosen: dict[Any, Symbol] = {}

    def new_loop(self, extent: int, parent: Loop) -> Loop:
        symbol = Symbol(0, extent - 1, 2 << len(self._loops))
        loop = self._loops[symbol] = Loop(extent, symbol, parent.inside)
        return loop

    def position_in(self, step: Step) -> Position:
        loops = step.loops
        return tuple(
            loops[axis].counter if axis in loops else self._span(axis, 0, length - 1)
            for axis, length in enumerate(step.shape)
        )

    def _span(self, axis: int, low: int, high: int) -> Index:
        if low >= high:
            return low
        return self._spans.setdefault((axis, low, high), Symbol(low, high, 0)).index

    def _canonical(self, axis: int, index: Index, length: int) -> Index:
        """Reads that differ only in unrolled indices count as one, as they share their values."""
        if not loops_of(index) and length <= self.unrolling.length:
            return self._span(axis, 0, length - 1)
        unrolled, looped = split(index, _EVERY_LOOP)
        low, high = bounds(unrolled)
        return looped + self._span(axis, low, high)

    def note(self, node: Node, position: Position | None) -> None:
        """Of the steps in one loop that read the same entries, only the earliest matters."""
        step, known = self.step, self.accesses.setdefault(node, {})
        before = known.setdefault(key := (step.path, position), Access(step, position)).step
        if before is not step and self.rank(step) < self.rank(before):
            known[key] = Access(step, position)

    def rank(self, item: Loop | Step) -> int:
        return (item.path[-1] if item.path else self.root).items.index(item)

    def read(self, node: Node, position: Position) -> int:
        if node.size:
            self.note(node, tuple(map(self._canonical, range(node.ndim), position, node.shape)))
        return 0

    def apply(
        self, primitive: Primitive, operands: tuple[int, ...], dtype: np.dtype, params: Any = ()
    ) -> int:
        return 0

    def constant(self, entry: Any, dtype: np.dtype) -> int:
        return 0

    def unroll(self, lengths: Shape) -> Iterable[Position]:
        return [tuple(Symbol(0, n - 1, 0).index if n > 1 else 0 for n in lengths)] * all(lengths)

    def read_index(self, node: Node, position: Position, length: int) -> Index:
        self.read(node, position)
        if node.scope is None and not any(map(loops_of, position)) and is_built_in(node):
            return Symbol(0, length - 1, 0).index
        loops = DATA
        for index in position:
            loops |= loops_of(index)
        key = node, tuple(split(index, _EVERY_LOOP)[1] for index in position), length
        return self._chosen.setdefault(key, Symbol(0, length - 1, loops, 0)).index

    def within(self, index: Index, start: int, stop: int) -> bool | int:
        if (known := lies_within(index, start, stop)) is not None:
            return known
        self.fold_divisions(index)
        unrolled, looped = split(index, _EVERY_LOOP)
        terms, constant = parts_of(looped)
        if len(terms) == 1 and terms[0][0] in self._loops:
            ((symbol, step),) = terms
            gaps = [end - constant - rest for end in (start, stop) for rest in bounds(unrolled)]
            cuts = (-(-gap // step) if step > 0 else gap // step + 1 for gap in gaps)
            self._loops[symbol].cuts.update(cuts)
        return 0

    def fold_divisions(self, index: Index) -> None:
        """Have loops unroll by a small divisor of their counter."""
        for symbol, _ in parts_of(index)[0]:
            if isinstance(division := symbol.source, Division):
                self._group(division.dividend, division.divisor)

    def _group(self, dividend: Affine, divisor: int) -> None:
        for symbol, _ in dividend.terms:
            if (loop := self._loops.get(symbol)) and not loop.copies:
                group = int(np.lcm(loop.group, divisor))
                loop.group = group if group <= _LARGEST_GROUP else loop.group

"""One entry of a node, from entries of its operands. Substituting one into another is fusion.

The planner runs this on symbolic positions, to see what is read. Lowering runs it to get values.
"""

from __future__ import annotations

import abc
import functools
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from autodiff.compiler.ir.indices import Index
from autodiff.core.arrays import BOOL
from autodiff.core.forms import (
    Assembly,
    Check,
    Entrywise,
    Form,
    Gather,
    Patch,
    Position,
    Reduction,
    Scatter,
    View,
    broadcast_position,
    region_position,
    reshaped_position,
)
from autodiff.core.node import Node, Shape
from autodiff.core.primitive import Primitive
from autodiff.core.shapes import with_entry
from autodiff.primitives.elementwise import add, scale, scale_both
from autodiff.primitives.logic import both, where_p
from autodiff.primitives.structure import before_reshapes
from kernels_numba.absence import ABSENT


def domain_of(part: Patch | Scatter) -> Shape:
    """The shape to loop over for a part. Merging axes is affine, and splitting them is not."""
    shapes = part.source.shape, before_reshapes(part.source).shape
    return max(shapes, key=lambda shape: sum(length > 1 for length in shape))


class Entries(abc.ABC):
    absent: Container[int] = ()
    constants: Mapping[int, Any] = {}

    @abc.abstractmethod
    def read(self, node: Node, position: Position) -> int: ...

    @abc.abstractmethod
    def apply(
        self, primitive: Primitive, operands: tuple[int, ...], dtype: np.dtype, params: Any = ()
    ) -> int: ...

    @abc.abstractmethod
    def constant(self, entry: Any, dtype: np.dtype) -> int: ...

    @abc.abstractmethod
    def within(self, index: Index, start: int, stop: int) -> bool | int:
        """The answer if it is known, and otherwise the value that holds it."""

    @abc.abstractmethod
    def read_index(self, node: Node, position: Position, length: int) -> Index:
        """An entry of an integer array, as an index into `length` entries."""

    @abc.abstractmethod
    def unroll(self, lengths: Shape) -> Iterable[Position]: ...

    def candidates(self, node: Node, form: Assembly, position: Position) -> Sequence[Any]:
        """The parts that may hold a position."""
        return form.parts

    def compute(self, node: Node, form: Form, position: Position) -> int:
        if type(form) is Entrywise:
            shape = node.shape
            places = [
                (x, position if x.shape == shape else broadcast_position(position, x.shape))
                for x in node.operands
            ]
            return self._entrywise(node.primitive, places, node.dtype, tuple(node.params.items()))
        if type(form) is View:
            return self.read(node.operands[0], form.source(position))
        if type(form) is Assembly:
            return self._assembled(node, form, position)
        if type(form) is Reduction:
            return self.fold(node, form, position, [None] * len(form.lengths))
        first, second = node.operands
        place = broadcast_position(position, second.shape)
        if type(form) is Check:
            return self.read(second, place)
        assert type(form) is Gather
        chosen = self.read_index(second, place, first.shape[form.axis])
        own = with_entry(broadcast_position(position, first.shape), form.axis, chosen)
        return self.read(first, own)

    def _entrywise(
        self, primitive: Primitive, places: list[tuple[Node, Position]], dtype: Any, params: Any
    ) -> int:
        """What a mask or a known condition deselects is not even read."""
        first = self.read(*places[0])
        if primitive is where_p and first in self.constants:
            return self.read(*places[1 if self.constants[first] else 2])
        if (primitive is scale or primitive is scale_both) and first in self.absent:
            return first
        if len(places) == 2:
            return self.apply(primitive, (first, self.read(*places[1])), dtype, params)
        return self.apply(primitive, (first, *[self.read(*x) for x in places[1:]]), dtype, params)

    def fold(self, node: Node, form: Reduction, position: Position, given: Sequence[Any]) -> int:
        """The terms at the `given` index of each reduced axis, or along all of it where None."""
        total = None
        lengths = tuple(n for n, at in zip(form.lengths, given, strict=True) if at is None)
        for free in map(iter, self.unroll(lengths)):
            full = (*position, *[next(free) if at is None else at for at in given])
            places = [(x, tuple([full[axis] for axis in axes])) for x, axes in form.factors]
            if form.multiply is None:
                term = self.read(*places[0])
            else:
                term = self._entrywise(form.multiply, places, node.dtype, form.params)
            total = term if total is None else self.apply(form.combine, (total, term), node.dtype)
        return self.constant(form.start, node.dtype) if total is None else total

    def _locate(self, patch: Patch, position: Position) -> tuple[list[int], Position] | None:
        """What must hold for a position to be in a patch, and where it is there."""
        tests, inside = [], []
        for at, part in zip(position, patch.region, strict=True):
            if part is None:
                inside.append(at)
            elif isinstance(part, int):
                tests.append(self.within(at, part, part + 1))
            else:
                distance, step = (at - part.start) * (1 if part.step > 0 else -1), abs(part.step)
                tests.append(bool(part) and self.within(distance, 0, (len(part) - 1) * step + 1))
                if step > 1 and len(part) > 1 and tests[-1] is not False:
                    tests.append(self.within(distance % step, 0, 1))
                inside.append(distance // step if len(part) > 1 else 0)
            if tests and tests[-1] is False:
                return None
        return [test for test in tests if test is not True], tuple(inside)

    def _assembled(self, node: Node, form: Assembly, position: Position) -> int:
        dtype, total = node.dtype, None
        parts = self.candidates(node, form, position)
        found = [(part.source, *place) for part in parts if (place := self._locate(part, position))]
        for source, tests, inside in () if form.adds else found:
            if not tests:
                return self.read(source, inside)
        if form.base is not None:
            total = self.read(form.base, position)
        for source, tests, inside in found:
            entry = self.read(source, inside)
            otherwise = self.constant(ABSENT, dtype) if form.adds else total
            if tests and otherwise is not None:
                holds = functools.reduce(lambda x, y: self.apply(both, (x, y), BOOL), tests)
                entry = self.apply(where_p, (holds, entry, otherwise), dtype)
            if form.adds and total is not None:
                entry = self.apply(add, (total, entry), dtype)
            total = entry
        return self.constant(ABSENT, dtype) if total is None else total

    def place_part(
        self, node: Node, part: Patch | Scatter, position: Position
    ) -> tuple[Position, int]:
        """For a position in the part's domain, where its entry goes in the node, and the entry."""
        source = part.source
        position = reshaped_position(source.shape, domain_of(part))(position)
        entry = self.read(source, position)
        if isinstance(part, Patch):
            return region_position(position, part.region), entry
        place = broadcast_position(position, part.indices.shape)
        chosen = self.read_index(part.indices, place, node.shape[part.axis])
        return with_entry(broadcast_position(position, node.shape), part.axis, chosen), entry

"""Forward mode for all the columns at once, with a few slots for each entry of a tangent.

In one slot, each entry depends on one input, and which one is known beforehand. So a stencil has a
slot for each of its points, and a mesh one for each unknown of an element. A slot's values are an
ordinary node, to which the operations of the linear graph are applied.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from autodiff.compiler.passes.simplify import compact
from autodiff.core.caches import ArrayKey
from autodiff.core.graph import Graph, trace
from autodiff.core.node import Node, constant
from autodiff.primitives.elementwise import add, fill_absent, scale_both
from autodiff.primitives.logic import cast, where
from autodiff.primitives.slicing import take_range
from autodiff.primitives.structure import absent_like, broadcast
from autodiff.sparsity.labels import (
    Targets,
    aligned,
    axes_of,
    collides,
    everywhere,
    mixed_axes,
    moved,
    only_moves,
    reached,
)
from autodiff.sparsity.matrices import index_type
from kernels_numba.absence import ABSENT

MOST_SLOTS = 64
ALWAYS_SHORT = 4
_SIDE_BY_SIDE = ("concat", "slice_assign")
_BANDED = ("correlate", "cumsum", "recurrence")
"""An entry of their result depends on only a part of the axis that they mix."""


class Slot(NamedTuple):
    """One term of a tangent, in which each entry depends on a single input."""

    columns: np.ndarray
    """Labels: the input that each entry depends on, from 1. Under a 0, a value means nothing."""
    mask: np.ndarray
    """Labels: where the values can be present."""
    values: Node | None = None
    """None for a copy of inputs, whose values are all 1 and whose mask is true."""


Tangent = list[Slot]
"""The sum of its slots. No two have the same columns."""


class NotLocalError(Exception):
    """An entry would depend on too many inputs, or on ones that are not known beforehand."""


def is_short(count: int, size: int) -> bool:
    """Whether `size` entries are many elements of `count` each, which are worth unrolling."""
    return count <= ALWAYS_SHORT or (count <= MOST_SLOTS and count * count <= size)


def of_inputs(size: int) -> Tangent:
    """The tangent of a vector of the inputs themselves."""
    numbers = np.arange(1, size + 1, dtype=index_type(size))
    return [Slot(numbers, everywhere(1))] if size else []


class Propagation:
    """Applies linear operations to tangents that are held as slots.

    `one` is an input that will be 1. A constant in its place would be multiplied into a mesh's
    geometry at once, and the compiler would see large arrays where it can now see masks.
    """

    def __init__(self, one: Node) -> None:
        self._one = functools.cache(lambda dtype: fill_absent(cast(one, dtype)))

    def values(self, slot: Slot, like: Node) -> Node:
        return broadcast(self._one(like.dtype), like.shape) if slot.values is None else slot.values

    def run(self, graph: Graph, tangent: Tangent) -> Tangent:
        """The tangent of the output of a graph with one input and one output."""
        found = {graph.inputs[0]: tangent}
        for node in graph.nodes:
            found[node] = self.step(
                node, {at: found[x] for at, x in enumerate(node.operands) if x in found}
            )
        return found.get(graph.outputs[0], [])

    def step(self, node: Node, tangents: dict[int, Tangent]) -> Tangent:
        """The node's tangent, from those of the operands in which it is linear, by position."""
        rules = node.primitive
        if node.dtype is None or node.dtype.kind != "f" or not (rules.tangent and rules.axes):
            raise NotLocalError
        if not (any(tangents.values()) and node.size):
            return []
        if rules.name in ("identity", "fill_absent"):
            return tangents[0]
        if rules.name in _BANDED:
            parts = [self.run(_in_simpler_steps(node, at), x) for at, x in tangents.items()]
            return self.total(itertools.chain(*parts), node)
        axes = axes_of(node)
        slots = [(at, slot) for at, each in tangents.items() for slot in each]
        travels = any(mixed_axes(slot.columns, axes[at]) for at, slot in slots)
        if (
            only_moves(node)
            and (travels or _are_copies(x for _, x in slots))
            and not collides(node)
        ):
            if rules.name in _SIDE_BY_SIDE:
                rows = itertools.zip_longest(*tangents.values())
                groups = [{at: x for at, x in zip(tangents, row, strict=True) if x} for row in rows]
            else:
                groups = [{at: slot} for at, slot in slots]
            return self.total((self._move(node, group, tangents) for group in groups), node)
        by_columns: dict[ArrayKey, dict[int, Slot]] = {}
        for at, tangent in tangents.items():
            for slot in self._unmixed(tangent, node.operands[at], axes[at]):
                columns = aligned(slot.columns, axes[at], node.ndim)
                by_columns.setdefault(ArrayKey(columns), {})[at] = slot._replace(columns=columns)
        return self.total((self._apply(node, x, tangents) for x in by_columns.values()), node)

    def total(self, slots: Iterable[Slot], like: Node) -> Tangent:
        """The same sum, with one slot for each array of columns."""
        merged: dict[ArrayKey, Slot] = {}
        for slot in _packed(slots):
            if other := merged.get(key := ArrayKey(slot.columns)):
                values = add(self.values(other, like), self.values(slot, like))
                slot = Slot(slot.columns, compact(slot.mask | other.mask), values)
            merged[key] = slot
            if len(merged) > MOST_SLOTS:
                raise NotLocalError
        return list(merged.values())

    def _unmixed(self, tangent: Tangent, like: Node, targets: Targets) -> Tangent:
        """The same sum, in slots whose columns do not vary along an axis that is mixed."""
        if not any(mixed_axes(slot.columns, targets) for slot in tangent):
            return tangent
        return self.total((part for x in tangent for part in self._split(x, like, targets)), like)

    def _split(self, slot: Slot, like: Node, targets: Targets) -> Iterator[Slot]:
        axes = mixed_axes(slot.columns, targets)
        shape = [n if axis in axes else 1 for axis, n in enumerate(slot.columns.shape)]
        if not is_short(math.prod(shape), slot.columns.size):
            raise NotLocalError
        for place in np.ndindex(*shape):
            chosen = np.zeros(shape, bool)
            chosen[place] = True
            key = tuple(
                slice(at, at + 1) if axis in axes else slice(None) for axis, at in enumerate(place)
            )
            if (mask := compact(slot.mask & chosen)).any() and slot.columns[key].any():
                values = self.values(slot, like)
                values = where(constant(chosen), values, ABSENT) if axes else values
                yield Slot(compact(slot.columns[key]), mask, values)

    def _reapply(self, node: Node, group: dict[int, Slot], linear: Container[int]) -> Node:
        """The node's operation on the group's values. Other `linear` operands are absent."""
        given = {at: self.values(slot, node.operands[at]) for at, slot in group.items()}
        if node.primitive is add and len(given) == 1:
            return broadcast(given[min(given)], node.shape)
        operands = [
            given[at] if at in given else absent_like(x) if at in linear else x
            for at, x in enumerate(node.operands)
        ]
        return node.primitive(*operands, **node.params)

    def _move(self, node: Node, group: dict[int, Slot], linear: Container[int]) -> Slot:
        columns = moved(node, {at: slot.columns for at, slot in group.items()})
        if _are_copies(group.values()):
            return Slot(columns, everywhere(node.ndim))
        mask = moved(node, {at: slot.mask for at, slot in group.items()})
        return Slot(columns, mask, self._reapply(node, group, linear))

    def _apply(self, node: Node, group: dict[int, Slot], linear: Container[int]) -> Slot:
        """The slots have the same columns, already on the axes of the result."""
        columns = next(iter(group.values())).columns
        mask = reached(node, {at: slot.mask for at, slot in group.items()})
        name = node.primitive.name
        copies = name == "add" or (name == "where" and node.operands[0].value is not None)
        if copies and len(group) == 1 and _are_copies(group.values()):
            return Slot(compact(columns * mask), everywhere(node.ndim))
        return Slot(columns, mask, self._reapply(node, group, linear))


def _in_simpler_steps(node: Node, position: int) -> Graph:
    """A banded operation, as a function of the one operand in which it is linear."""

    def simpler(tangent: Node) -> list[Node]:
        operands = [tangent if at == position else x for at, x in enumerate(node.operands)]
        if node.primitive.name != "correlate":
            result = node.primitive.decompose(*operands, **node.params)
        elif (width := operands[1].shape[-1]) <= MOST_SLOTS:
            signal, taps = operands
            terms = [
                scale_both(
                    take_range(signal, -1, at, at + node.shape[-1]),
                    take_range(taps, -1, at, at + 1),
                )
                for at in range(width)
            ]
            result = functools.reduce(add, terms)
        else:
            result = None
        if result is None:
            raise NotLocalError
        return [result]

    return trace(simpler, [node.operands[position].spec])


def _packed(slots: Iterable[Slot]) -> Iterator[Slot]:
    """The slots without the empty ones, and with copies that fill different entries merged."""
    copies: list[np.ndarray] = []
    for slot in (each for each in slots if each.mask.any() and each.columns.any()):
        if slot.values is not None or len(copies) > MOST_SLOTS:
            yield slot
            continue
        for at, columns in enumerate(copies):
            if not np.logical_and(columns, slot.columns).any():
                copies[at] = compact(columns + slot.columns)
                break
        else:
            copies.append(slot.columns)
    yield from (Slot(columns, everywhere(columns.ndim)) for columns in copies)


def _are_copies(slots: Iterable[Slot]) -> bool:
    return all(slot.values is None for slot in slots)

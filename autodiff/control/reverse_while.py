"""Reverse mode through a loop whose number of steps is not known.

Shapes are fixed, so there is no growing tape. In the general case the carries are kept in a fixed
number of slots, as an odometer keeps digits: the step numbered q goes to the slot for its last
digit that is not zero. Going back past a round number runs the steps since the round number before
it again, which refills the slots for the lower digits. So n steps are run about log(n) times, to
the base of the digits.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from autodiff.control.choices import repeat_while
from autodiff.control.fates import fate_of
from autodiff.control.steps import Steps, or_absent, reverse_step, scan, spread
from autodiff.core.arrays import INT64
from autodiff.core.errors import UnsupportedError
from autodiff.core.graph import Graph, bytes_of
from autodiff.core.node import Node, Nodes, constant, full
from autodiff.core.shapes import total_size
from autodiff.primitives.elementwise import add, scale_both
from autodiff.primitives.indexing import put, take
from autodiff.primitives.logic import cast_tangent, where
from autodiff.primitives.representation import right_shift
from autodiff.primitives.slicing import stack_scalars
from autodiff.primitives.structure import absent_like, insert_axis, reshape, sum_to
from autodiff.transforms.path import placed
from kernels_numba.absence import ABSENT

_MOST_FORWARD = 6
"""Up to this many entries, a tangent for each costs less than the slots do."""
_LARGE_BYTES = 1 << 20

Terms = list[Node | None]


class Digits(NamedTuple):
    """The odometer: its number of digits, and the bits of each. Beyond it, steps rerun from 0."""

    places: int
    bits: int

    @property
    def slots(self) -> int:
        return 1 + self.places * ((1 << self.bits) - 1)

    def place(self, step: Node) -> tuple[Node, Node]:
        """A step's slot, and the round number before it."""
        slot = origin = full((), 0, INT64)
        largest = (1 << self.bits) - 1
        for level in range(self.places)[::-1]:
            digit = right_shift(step, full((), level * self.bits, INT64)) & largest
            slot = where(digit > 0, digit + level * largest, slot)
            origin = where(digit > 0, step - (1 << level * self.bits), origin)
        return slot, origin


SMALL_CARRIES, LARGE_CARRIES = Digits(5, 4), Digits(8, 2)


def reverse_while(node: Node, given: dict[int, Node], wanted: Sequence[bool]) -> Terms:
    """The cotangents of a `while`'s `wanted` operands, from those `given` for its results."""
    body, count = node.params["body"], node.params["steps"].carries
    moving, _ = spread(node, wanted, True)
    carried = [*compress(range(count), moving)]
    fates = (fate_of(body, body.inputs[index], index) for index in carried)
    are_sums = all(fate.is_sum and not fate.is_read for fate in fates)
    if not are_sums and total_size([*compress(node.operands, wanted)]) <= _MOST_FORWARD:
        with contextlib.suppress(UnsupportedError):  # a custom_vjp may lack forward mode
            return _by_tangents(node, given, wanted)
    both = reverse_step(body, moving, carried)
    reverse = Graph(both.inputs, both.outputs[: sum(moving)])
    seeds = or_absent([*map(given.get, carried)], [node.operands[index] for index in carried])
    sums = [*map(absent_like, compress(node.operands[count:], moving[count:]))]
    found = (_in_order if are_sums else _backwards)(node, reverse, seeds, sums)
    return [
        term if flag else None for term, flag in zip(placed(moving, found), wanted, strict=True)
    ]


def _by_tangents(node: Node, given: dict[int, Node], wanted: Sequence[bool]) -> Terms:
    """The cotangents by one forward loop for each entry. The compiler merges those loops."""

    def entry(position: int, flat: int) -> Node:
        operand = node.operands[position]
        seed = np.full(operand.shape, ABSENT, operand.dtype)
        seed.flat[flat] = 1
        seeds = [constant(seed[()]) if at == position else None for at in range(len(wanted))]
        tangents = node.primitive.tangent(node, seeds)
        terms = [
            cast_tangent(sum_to(scale_both(tangents[index], cotangent), ()), operand.dtype)
            for index, cotangent in given.items()
            if tangents[index] is not None
        ]
        return functools.reduce(add, terms) if terms else full((), ABSENT, operand.dtype)

    return [
        reshape(stack_scalars([entry(at, flat) for flat in range(x.size)]), x.shape)
        if flag and x.size
        else None
        for at, (x, flag) in enumerate(zip(node.operands, wanted, strict=True))
    ]


def _in_order(node: Node, reverse: Graph, seeds: Nodes, sums: Nodes) -> list[Node]:
    """The cotangents by one forward loop, for steps that only add to the carries that move."""
    body, steps = node.params["body"], node.params["steps"]
    starts, _, shared = steps.split(node.operands)

    def step(own: Nodes, *others: Nodes) -> tuple[Nodes, Nodes]:
        carries, totals = own[: len(starts)], own[len(starts) :]
        terms = reverse(*carries, *shared, *seeds)[len(seeds) :]
        return [*body(*carries, *shared), *map(add, totals, terms)], []

    return [*seeds, *scan(step, [*starts, *sums], [], [], None)[0][len(starts) :]]


def _needed(body: Graph, reverse: Graph, steps: Steps) -> list[bool]:
    """The carries that the reverse step reads, and those that they are computed from."""

    def read_by(graph: Graph) -> list[bool]:
        read = {*graph.outputs, *(x for part in graph.nodes for x in part.operands)}
        return [x in read for x in graph.inputs[: steps.carries]]

    def sources(needed: list[bool]) -> list[bool]:
        return read_by(Graph(body.inputs, [*compress(body.outputs, needed)]))

    return steps.settle(sources, [True, *read_by(reverse)[1:]])[0]


def _backwards(node: Node, reverse: Graph, seeds: Nodes, sums: Nodes) -> list[Node]:
    """The cotangents by going back step by step, with the carries from the slots."""
    body, steps = node.params["body"], node.params["steps"]
    starts, _, shared = steps.split(node.operands)
    needed = _needed(body, reverse, steps)
    forward = Graph(body.inputs, [*compress(body.outputs, needed)])
    first = [*compress(starts, needed)]
    digits = LARGE_CARRIES if sum(map(bytes_of, first)) > _LARGE_BYTES else SMALL_CARRIES
    kept, running = len(first) - 1, constant(np.True_)

    def arguments(state: Nodes) -> list[Node]:
        """Of a step that is known to be taken."""
        pairs = zip(placed(needed, [running, *state]), starts, strict=True)
        return [*(start if x is None else x for x, start in pairs), *shared]

    def sweep(go: Node, step: Node, state: Nodes, tapes: Nodes, end: Node | None) -> list[Node]:
        """Fill the slots from `step` up to `end`, or until the loop ends. Gives that step too."""

        def store(step: Node, *own: Node) -> Nodes:
            slot = digits.place(step)[0]
            filled = [
                put(tape, insert_axis(x, 0), reshape(slot, (1,) * tape.ndim), axis=0)
                for x, tape in zip(own[:kept], own[kept:], strict=True)
            ]
            more, *following = forward(*arguments(own[:kept]))
            return [more if end is None else step + 1 < end, step + 1, *following, *filled]

        step, *found = repeat_while(store, go, [step, *state, *tapes])
        return [step, *found[kept:]]

    def go_back(end: Node, *own: Node) -> Nodes:
        tapes, cotangents, totals = own[:kept], own[kept:][: len(seeds)], own[kept + len(seeds) :]
        # A sample that has ended still needs slots that exist.
        step = where(end > 0, end - 1, 0)
        slot, origin = digits.place(step)
        terms = reverse(*arguments([take(tape, slot, 0) for tape in tapes]), *cotangents)
        slot = digits.place(origin)[0]
        state = [
            where(origin > 0, take(tape, slot, 0), x)
            for tape, x in zip(tapes, first[1:], strict=True)
        ]
        refilled = sweep(origin + 1 < step, origin, state, tapes, step)[1:]
        totals = (*map(add, totals, terms[len(seeds) :]),)
        return [step > 0, step, *refilled, *terms[: len(seeds)], *totals]

    empty = [full((digits.slots, *x.shape), 0, x.dtype) for x in first[1:]]
    trips, *tapes = sweep(first[0], full((), 0, INT64), first[1:], empty, None)
    return repeat_while(go_back, trips > 0, [trips, *tapes, *seeds, *sums])[1 + kept :]

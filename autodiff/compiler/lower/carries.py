"""A `scan` or a `while` as a serial loop around its body's nests, and where its carries live.

A small carry is copied at the end of each step, which keeps it in registers. A large one is
changed in place, or else takes turns with its successor in a ring of slots. Carries that only
pass a value down, as the levels of a time-stepping scheme do, share that ring.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from autodiff.compiler.ir.indices import Index
from autodiff.compiler.ir.statements import Buffer, For, Proceed, Store
from autodiff.compiler.lower.builder import Builder, Read, Window, window_at
from autodiff.compiler.lower.plan import Plan
from autodiff.control.steps import Steps
from autodiff.core.arrays import INT64

_MOST_TURNS, _USUAL_TURNS = 1 << 62, 10
"""Of a `while`."""

LowerBody = Callable[[list[Read], list[Window], list[Any]], None]
"""(a way to read each input, where the carries are, where each output goes)."""


@dataclass(eq=False)
class _Ring:
    """The memory of one carry, and of those that follow it."""

    members: list[int]
    buffer: Buffer
    slots: int
    is_small: bool
    present: set[Index]
    """The offsets at which it is known never to be absent. A large ring has 0 for all of them."""
    taken: Window | None = None
    """Where the carry's first value lies, if the loop changes that in place."""

    def window(self, version: Buffer, age: int, step: Index) -> Window:
        """Where the value is that was the newest `age` steps before `step`."""
        if self.taken is not None:
            return self.taken._replace(buffer=version)
        size: Any = self.buffer.size
        return window_at(
            version, (step + len(self.members) - 1 - age) % self.slots * (size // self.slots)
        )

    def read_version(self, builder: Builder) -> Buffer:
        version = builder.version(self.buffer, 0 in self.present and not self.is_small, False)
        builder.contents(version).present_at = set(self.present) if self.is_small else set()
        if self.is_small and len(self.present) == self.buffer.size:
            builder.contents(version).present = True
        return version


def _present(builder: Builder, buffer: Buffer, is_small: bool) -> set[Index]:
    if not is_small:
        return {0} if builder.contents(buffer).present else set()
    size: Any = buffer.size
    return {at for at in range(size) if builder.load(buffer, at) in builder.values.present}


def _rings(builder: Builder, plan: Plan, starts: Sequence[Any]) -> list[_Ring]:
    followers, rings = {leader: at for at, leader in plan.follows.items()}, []
    for position, carry in enumerate(plan.graph.inputs[: len(starts)]):
        if position in plan.follows:
            continue
        if isinstance(start := starts[position], Window):
            present = _present(builder, start.buffer, False)
            rings.append(_Ring([position], start.buffer, 1, False, present, start))
            continue
        members, is_small = [position], not builder.unrolling.looped(carry.shape)
        while members[-1] in followers:
            members.append(followers[members[-1]])
        slots = 1 if is_small or position in plan.updated else len(members) + 1
        buffer = builder.declare("carry", carry.dtype, slots * carry.size)
        rings.append(ring := _Ring(members, buffer, slots, is_small, set()))
        for age, member in enumerate(members):
            builder.copy(carry.shape, starts[member], ring.window(buffer, age, 0))
        ring.present = _present(builder, buffer, is_small)
    return rings


def _step(
    builder: Builder, plan: Plan, rings: list[_Ring], step: Index, others: Any, lower: LowerBody
) -> list[set[Index]]:
    """Lower one step. Gives what is present in each ring afterwards."""
    reads, stacks = others
    count = sum(len(ring.members) for ring in rings)
    carries: list[Any] = [None] * count
    outputs: list[Any] = [None] * count
    for ring in rings:
        current, head = ring.read_version(builder), ring.members[0]
        for age, member in enumerate(ring.members):
            carries[member] = ring.window(current, age, step)
        if ring.is_small:
            size: Any = ring.buffer.size
            outputs[head] = window_at(builder.declare("next", ring.buffer.dtype, size))
        elif head not in plan.updated:
            outputs[head] = ring.window(builder.version(ring.buffer), -1, step)
    shapes = [node.shape for node in plan.graph.inputs]
    lower([*map(builder.reader, carries, shapes), *reads], carries, outputs + stacks)
    found: list[set[Index]] = []
    for ring in rings:
        following = outputs[ring.members[0]]
        if following is None:
            found.append(_present(builder, carries[ring.members[0]].buffer, False))
            continue
        found.append(_present(builder, following.buffer, ring.is_small))
        # These loads are not the stored values, which would read carries that are half replaced.
        for at in range(following.buffer.size if ring.is_small else 0):
            builder.add(Store(ring.buffer, at, builder.values.load(following.buffer, at)))
    return found


def _row_of(read: Read, index: Index) -> Read:
    return lambda position: read((index, *position))


def _moved(window: Window, start: Index) -> Window:
    return Window(window.buffer, lambda flat: window.offset(start + flat))


def lower_scan(
    builder: Builder,
    plan: Plan,
    steps: Steps,
    operands: Sequence[Read | Window],
    stacks: Sequence[Window],
    lower: LowerBody,
) -> list[Window]:
    """Gives the last carries. A carry that is given as a window is changed there."""
    starts, sequences, shared = steps.split(operands)
    rings, entries = _rings(builder, plan, starts), plan.graph.outputs[steps.carries :]
    values, length = builder.values, steps.length or _MOST_TURNS
    counted = builder.declare("steps", INT64, 1)
    while True:  # a carry counts as present only if every step keeps it so
        symbol = values.counter(0, length - 1)
        index = length - 1 - symbol.index if steps.reverse else symbol.index
        reads = [_row_of(read, index) for read in sequences]
        rows = [_moved(x, index * y.size) for x, y in zip(stacks, entries, strict=True)]
        with builder.inside(symbol) as block:
            if steps.length is None:
                builder.add(Store(counted, 0, values.index(symbol.index)))
                builder.add(Proceed(values.load(rings[0].read_version(builder), 0)))
            found = _step(builder, plan, rings, symbol.index, (reads + shared, rows), lower)
        if all(ring.present <= present for ring, present in zip(rings, found, strict=True)):
            break
        for ring, present in zip(rings, found, strict=True):
            ring.present &= present
    builder.add(For(0, length, [block], serial=True, turns=0 if steps.length else _USUAL_TURNS))
    end = steps.length or values.computed(values.load(counted, 0), 0, length)
    last: list[Any] = [None] * steps.carries
    for ring in rings:
        if ring.taken is None:
            version = ring.read_version(builder)
        else:
            version = builder.overwritten(ring.buffer)
            builder.contents(version).present = bool(ring.present)
        for age, member in enumerate(ring.members):
            last[member] = ring.window(version, age, end)
    return last

"""A `scan` as a loop inside a kernel. Small carries stay in registers, large ones in scratch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from autodiff.compiler.cells import Cells, Memory
from autodiff.compiler.simplify import compact
from autodiff.transforms.scan import Steps

_INDEX = np.dtype(np.int64)


class Move(NamedTuple):
    """Cells to copy into a buffer: from `values` one by one, or else from memory in a loop."""

    cells: np.ndarray
    values: list[int] | None
    target: int
    stacked: bool = False
    """Whether each step has its own row of the target."""


@dataclass(eq=False)
class Loop:
    steps: Steps
    index: int
    registers: list[tuple[int, int, int]] = field(default_factory=list)
    """For each, its parameter, its first value, and its value after a step."""
    before: list[Move] = field(default_factory=list)
    during: list[Move] = field(default_factory=list)
    after: list[Move] = field(default_factory=list)
    body: list[int] = field(default_factory=list)
    kept: list[int] = field(default_factory=list)
    """What must outlast the body, for the moves at the end of a step."""


class LoopBuilder:
    """`bit` marks the values that vary with the step. Up to `unrolled` entries are scalars."""

    def __init__(self, memory: Memory, steps: Steps, bit: int, unrolled: float) -> None:
        self.memory, self.values, self.bit, self.unrolled = memory, memory.values, bit, unrolled
        self.loop = Loop(steps, self.values.fresh("parameter", (), None, _INDEX, bit))

    def build(
        self, arrays: Sequence[Cells], step: Callable[[list[Cells]], list[Cells]], checks: list[int]
    ) -> list[Cells]:
        """The results. `step` lowers the body, and may append to `checks`."""
        starts, sequences, shared = self.loop.steps.split(arrays)
        entries, known_checks = list(map(self._entry, sequences)), len(checks)
        present = [self.memory.present(start.numbers) for start in starts]
        while True:  # a carry counts as present only if every step keeps it so
            del checks[known_checks:]
            carries = list(map(self._carry, starts, present))
            results = step([*carries, *entries, *shared])
            kept = [
                old & self.memory.present(new.numbers)
                for old, new in zip(present, results, strict=False)
            ]
            if all(map(np.array_equal, kept, present)):
                break
            present = kept
        roots = [checks.pop() for _ in checks[known_checks:]]
        number = self._close(starts, carries, results, roots)
        checks += [number] if roots else []
        return self._results(number, carries, results[len(carries) :])

    def _entry(self, sequence: Cells) -> Cells:
        """This step's entry of a sequence."""
        memory, values, dtype = self.memory, self.values, sequence.dtype
        table = sequence.numbers.reshape(len(sequence.numbers), -1)
        if table.shape[1] > self.unrolled and len(compact(table)) > 1:
            source = memory.strided(Cells(table, dtype))
            buffer = values.fresh("window", (source.buffer, self.loop.index), source, dtype)
            present = memory.present(table).all(0).reshape(sequence.shape[1:])
            return Cells(memory.declare(buffer, sequence.shape[1:], present), dtype)
        numbers = table[0].copy()
        for position in np.flatnonzero((table != numbers).any(0)):
            source = memory.strided(Cells(table[:, position], dtype))
            number = values.intern("entry", (source.buffer, self.loop.index), source, dtype)
            numbers[position] = number
            if memory.present(table[:, position]).all():
                values.present.add(number)
        return Cells(numbers.reshape(sequence.shape[1:]), dtype)

    def _carry(self, start: Cells, present: np.ndarray) -> Cells:
        values, dtype = self.values, start.dtype
        if present.size > self.unrolled:
            state = values.fresh("placed", (), None, dtype, self.bit)
            return Cells(self.memory.declare(state, start.shape, present), dtype)
        numbers = np.array(
            [values.fresh("parameter", (), None, dtype, self.bit) for _ in present.flat], np.int64
        )
        values.present.update(numbers[present.ravel()].tolist())
        return Cells(numbers.reshape(start.shape), dtype)

    def _move(self, cells: Cells, target: int = 0, stacked: bool = False) -> Move:
        if cells.numbers.size > self.unrolled:
            return Move(self.memory.stored(cells).ravel(), None, target, stacked)
        return Move(cells.numbers.ravel(), self.memory.read(cells.numbers), target, stacked)

    def _needs(self, moves: Sequence[Move]) -> list[int]:
        groups = [self.memory.buffers(m.cells) if m.values is None else m.values for m in moves]
        return [number for group in groups for number in group]

    def _close(
        self, starts: list[Cells], carries: list[Cells], results: list[Cells], roots: list[int]
    ) -> int:
        loop, memory = self.loop, self.memory
        large = [carry for carry in carries if carry.numbers.size > self.unrolled]
        states = [memory.buffers(carry.numbers)[0] for carry in large]
        # The stacked results come first, while the carries that they may show are still the old.
        loop.during = [self._move(entry, stacked=True) for entry in results[len(carries) :]]
        for start, carry, following in zip(starts, carries, results, strict=False):
            if carry.numbers.size <= self.unrolled:
                columns = (memory.read(each.numbers) for each in (carry, start, following))
                loop.registers += zip(*columns, strict=True)
                continue
            (state,) = memory.buffers(carry.numbers)
            if not set(states).isdisjoint(memory.buffers(following.numbers)):
                following = Cells(memory.copy(memory.stored(following), carry.dtype), carry.dtype)
            loop.before.append(self._move(start, state))
            loop.during.append(self._move(following, state))
        loop.kept = [
            *states,
            *roots,
            *(last for *_, last in loop.registers),
            *self._needs(loop.during),
        ]
        loop.body, outside = self.values.schedule(loop.kept, self.bit)
        needed = [*(first for _, first, _ in loop.registers), *self._needs(loop.before), *outside]
        return self.values.fresh("loop", tuple(dict.fromkeys(needed)), loop, _INDEX)

    def _results(self, number: int, carries: list[Cells], entries: list[Cells]) -> list[Cells]:
        loop, memory, results = self.loop, self.memory, []
        for position, cells in enumerate([*carries, *entries], -len(carries)):
            buffer = self.values.fresh("placed", (number,), None, cells.dtype)
            shape = cells.shape if position < 0 else (loop.steps.length, *cells.shape)
            results.append(
                Cells(memory.declare(buffer, shape, memory.present(cells.numbers)), cells.dtype)
            )
            if position < 0:
                loop.after.append(self._move(cells, buffer))
            else:
                loop.during[position] = loop.during[position]._replace(target=buffer)
        return results

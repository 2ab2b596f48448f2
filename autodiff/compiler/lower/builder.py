"""Appending statements to a program, while remembering what is known of each buffer's entries."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from autodiff.compiler.ir.algebra import Algebra
from autodiff.compiler.ir.indices import Index, Symbol, lies_within, parts_of
from autodiff.compiler.ir.statements import Accumulate, Block, Buffer, For, Statement, Store
from autodiff.compiler.lower.plan import Unrolling
from autodiff.compiler.passes.constants import BUILT_IN, Constants
from autodiff.compiler.passes.simplify import compact
from autodiff.core.forms import Position, broadcast_position, flat_index
from autodiff.core.node import Node, Shape
from autodiff.core.primitive import Primitive

ENTRIES_PER_INSTRUCTION, _VALUES_PER_INSTRUCTION = 30, 4
"""Most entries are absent or repeat another, and many values turn out to be unused."""

Read = Callable[[Position], int]


class TooLargeError(Exception):
    """The program would take too long to compile in this form."""


class Window(NamedTuple):
    """An array in a buffer, whose entries are known by their flat index."""

    buffer: Buffer
    offset: Callable[[Index], Index]


def window_at(buffer: Buffer, start: Index = 0) -> Window:
    return Window(buffer, lambda flat: start + flat)


@dataclass
class Written:
    """What holds for the entries that have been written to a version of a buffer."""

    present: bool = True
    present_at: set[Index] = field(default_factory=set)
    entries: set[int | None] = field(default_factory=set)
    """Their constants, with None for anything else."""
    stores: dict[Index, tuple[Store, Block]] = field(default_factory=dict)
    """A load from one of these offsets is the value that was stored."""
    latest: Buffer | None = None
    """The version that has changed some of them in place, if one has."""
    pinned: bool = False
    """Whether those values may no longer be computable when they are loaded."""


class Builder:
    def __init__(
        self, constants: Constants, operations: list[Node], unrolling: Unrolling, size: float
    ) -> None:
        """It gives up on a program that will clearly have more than `size` instructions."""
        self.values, self.unrolling = Algebra(), unrolling
        self.budget = ENTRIES_PER_INSTRUCTION * size
        self._most_values = _VALUES_PER_INSTRUCTION * size
        self.numbers = {node: number for number, node in enumerate(operations)}
        self.block, self.loops = Block(None), 0
        """Where statements go now, and the loops around that."""
        self.is_general = False
        """Whether this is the one body for all of a boundary, whose loops need no more cases."""
        self.notes: list[str] = []
        self._constants = constants
        self.pools = [
            Buffer(f"constants{at}", pool.dtype, pool.size, is_input=True)
            for at, pool in enumerate(constants.pools)
        ]
        self._contents: dict[Buffer, Written] = {}

    def spend(self, entries: float) -> None:
        """Count entries as lowered, and give up once there are too many."""
        self.budget -= entries
        if self.budget < 0 or len(self.values.table) > self._most_values:
            raise TooLargeError

    def add(self, statement: Statement) -> None:
        self.block.statements.append(statement)

    @contextlib.contextmanager
    def inside(self, symbol: Symbol, general: bool = False) -> Iterator[Block]:
        before = self.block, self.loops, self.is_general
        self.block, self.loops = Block(symbol), self.loops | symbol.loops
        self.is_general |= general
        yield self.block
        self.block, self.loops, self.is_general = before

    def declare(
        self, name: str, dtype: np.dtype, size: int, level: tuple[Block, int] | None = None
    ) -> Buffer:
        block, loops = level or (self.block, self.loops)
        block.buffers.append(buffer := Buffer(name, dtype, size, loops))
        return buffer

    def version(self, buffer: Buffer, present: bool = True, written: bool = True) -> Buffer:
        """A new version of the buffer. Unless it will be `written` whole, old entries stay."""
        later = Buffer(buffer.name, buffer.dtype, buffer.size, self.loops, earlier=buffer.memory)
        self._contents[later] = Written(present, entries=set() if written else {None})
        return later

    def overwritten(self, buffer: Buffer) -> Buffer:
        """A version for changing a few entries in place. Loads of the old one go to it too."""
        later, contents = self.version(buffer), self.contents(buffer)
        contents.stores.clear()
        contents.entries.add(None)
        contents.latest, self._contents[later] = later, contents
        return later

    def contents(self, buffer: Buffer) -> Written:
        if buffer not in self._contents:
            self._contents[buffer] = Written(not buffer.is_input)
        return self._contents[buffer]

    def load(self, buffer: Buffer, offset: Index, present: bool = False) -> int:
        values, contents = self.values, self.contents(buffer)
        buffer = contents.latest or buffer
        if offset in contents.stores:
            stored = contents.stores[offset][0].value
            if not contents.pinned or stored in values.constants:
                return stored
            present = stored in values.present
        elif len(contents.entries) == 1 and (only := next(iter(contents.entries))) is not None:
            return only
        guarded = isinstance(buffer.size, int) and not lies_within(offset, 0, buffer.size)
        number = values.load(buffer, offset, guarded)
        if present or contents.present or offset in contents.present_at:
            values.present.add(number)
        return number

    def _note(self, contents: Written, value: int) -> None:
        contents.present &= value in self.values.present
        if len(contents.entries) < 2:
            contents.entries.add(value if value in self.values.constants else None)

    def store(self, buffer: Buffer, offset: Index, value: int) -> Store:
        """Write an entry for the first time."""
        contents, statement = self.contents(buffer), Store(buffer, offset, value)
        self._note(contents, value)
        contents.stores[offset] = statement, self.block
        self.add(statement)
        return statement

    def update(
        self, buffer: Buffer, offset: Index, value: int, combine: Primitive | None, at: Position
    ) -> None:
        """Replace an entry that may have been written, or else `combine` it with the value."""
        contents = self.contents(buffer)
        earlier, block = contents.stores.get(offset, (None, None))
        if earlier and block is self.block:
            if combine:
                value = self.values.apply(combine, (earlier.value, value), buffer.dtype)
            self.block.statements.remove(earlier)
            self.store(buffer, offset, value)
        elif combine:
            self.accumulate(buffer, offset, value, combine, at)
        else:
            contents.stores.clear()
            self._note(contents, value)
            self.add(Store(buffer, offset, value))

    def accumulate(
        self, buffer: Buffer, offset: Index, value: int, combine: Primitive, at: Position
    ) -> Accumulate:
        contents, statement = self.contents(buffer), Accumulate(buffer, offset, value, combine, at)
        contents.stores.clear()
        contents.entries.add(None)
        self.add(statement)
        return statement

    def reader(self, window: Window, shape: Shape) -> Read:
        return lambda position: self.load(window.buffer, window.offset(flat_index(position, shape)))

    def constant(self, node: Node, position: Position) -> int:
        if node not in self._constants.places:  # a form has made it, to fill something with
            return self.values.constant(compact(node.value).item(), node.dtype)
        pool, start, shape, present, slots, entries, ramp = self._constants.places[node]
        own = broadcast_position(position, shape)
        if ramp:
            return self.values.index(ramp[0] + sum(map(lambda n, at: n * at, ramp[1:], own)))
        if slots is None or entries is None or any(parts_of(index)[0] for index in own):
            return self.load(self.pools[pool], start + flat_index(own, shape), present)
        if slots[own] == BUILT_IN:
            return self.values.constant(entries[own], node.dtype)
        return self.load(self.pools[pool], int(slots[own]), True)

    def copy(self, shape: Shape, read: Read, window: Window) -> None:
        looped, indices = self.unrolling.looped(shape), [*map(range, shape)]
        self.spend(self.unrolling.unrolled(shape))
        with contextlib.ExitStack() as loops:
            for axis in looped:
                symbol = self.values.counter(0, shape[axis] - 1)
                self.add(loop := For(0, shape[axis], []))
                loop.cases.append(loops.enter_context(self.inside(symbol)))
                indices[axis] = [symbol.index]  # type: ignore[call-overload]
            for position in itertools.product(*indices):
                self.store(
                    window.buffer, window.offset(flat_index(position, shape)), read(position)
                )

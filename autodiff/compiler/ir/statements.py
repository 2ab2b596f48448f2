"""A program: loops, and the statements in them that write to memory.

Values are pure, so a statement only names the ones that it needs. `schedule/order.py` then lists
each one's number, as a statement, at the place where it is computed.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from autodiff.compiler.ir.indices import Index, Symbol, sources_of
from autodiff.core.node import Shape
from autodiff.core.primitive import Primitive

if TYPE_CHECKING:
    from autodiff.compiler.ir.algebra import Algebra


@dataclass(eq=False)
class Buffer:
    """A flat array. Within a loop that has lanes, each lane has its own."""

    name: str
    dtype: np.dtype
    size: Index
    loops: int = 0
    """The loops in which it is written anew, so that no load may leave them."""
    is_input: bool = False
    earlier: Buffer | None = None
    """The version that this one overwrites. Equal loads of one version are one value."""
    fold: tuple[Primitive, int] | None = None
    """For a total that a loop keeps lane by lane: what a load combines them by, and how many."""

    @property
    def memory(self) -> Buffer:
        """The first version. It is the one that a block declares, and all share its memory."""
        buffer = self
        while buffer.earlier is not None:
            buffer = buffer.earlier
        return buffer


@dataclass(eq=False)
class Store:
    buffer: Buffer
    offset: Index
    value: int


@dataclass(eq=False)
class Accumulate:
    """`buffer[offset] = combine(buffer[offset], value)`, in any order."""

    buffer: Buffer
    offset: Index
    value: int
    combine: Primitive
    position: tuple[Index, ...] = ()
    """The offset by axis, which can show that two turns of a loop never meet."""


@dataclass(eq=False)
class Require:
    """Stop, unless `value` is true. `operation` is the number of the node that says why."""

    value: int
    operation: int


@dataclass(eq=False)
class Proceed:
    """Leave the serial loop whose case this is in, unless `value` is true in some lane."""

    value: int


class Strided(NamedTuple):
    """An array within a buffer. Its strides count entries."""

    buffer: Buffer
    offset: Index
    shape: Shape
    strides: tuple[int, ...]


@dataclass(eq=False)
class Call:
    """Hand arrays to Python, where the node numbered `operation` runs its own kernel."""

    operation: int
    name: str
    operands: list[Strided]
    results: list[Strided]
    is_unmasked: bool = False
    """Whether it is a product of which no factor has an absent entry."""


@dataclass(eq=False)
class Block:
    """The body of a loop, for the values that `symbol` can take, or else the whole program."""

    symbol: Symbol | None
    statements: list[Statement] = field(default_factory=list)
    buffers: list[Buffer] = field(default_factory=list)


@dataclass(eq=False)
class For:
    """A loop, with one or more bodies: its `cases`, each for a range of the counter.

    A turn runs the first case whose symbol's bounds hold the counter. The last case takes any.
    """

    start: Index
    stop: Index
    cases: list[Block]
    serial: bool = False
    """Whether a turn may read what an earlier one wrote."""
    lanes: int = 1
    registers: int = 1
    """How many SIMD registers those lanes fill."""
    threads: bool = False
    turns: int = 0
    """About how many it takes, if its bounds leave it fewer than its symbol can have."""

    @property
    def is_open(self) -> bool:
        """Whether only a `Proceed` ends it."""
        return self.serial and any(isinstance(x, Proceed) for x in self.cases[0].statements)

    @property
    def loops(self) -> int:
        return sum(case.symbol.loops for case in self.cases if case.symbol)


Statement = int | Store | Accumulate | Require | Proceed | Call | For


@dataclass(eq=False)
class Procedure:
    """A whole program: the table of its values, its statements, and its buffers."""

    values: Algebra
    body: Block
    arguments: list[Buffer]
    """What the caller passes, and last of all the outputs."""
    outputs: list[Buffer]
    rows: Symbol | None = None
    """The number of samples, if the caller passes that too."""
    notes: list[str] = field(default_factory=list)
    """What was recomputed or copied, in words."""


def walk(statement: Statement | Block) -> Iterator[Statement]:
    """A statement, and all that are inside it, in order."""
    if not isinstance(statement, Block):
        yield statement
    for block in blocks_of(statement):
        for inner in block.statements:
            if isinstance(inner, For):
                yield from walk(inner)
            else:
                yield inner


def blocks_of(statement: Statement | Block) -> list[Block]:
    if isinstance(statement, Block):
        return [statement]
    return statement.cases if isinstance(statement, For) else []


def declared_in(statement: For | Block) -> list[Buffer]:
    blocks = [block for each in walk(statement) for block in blocks_of(each)]
    blocks += [statement] if isinstance(statement, Block) else []
    return [buffer for block in blocks for buffer in block.buffers]


def needs(statement: Statement) -> list[int]:
    """The values that the statement itself reads."""
    if isinstance(statement, Store | Accumulate):
        return [*sources_of(statement.offset), statement.value]
    if isinstance(statement, Call):
        arrays = (*statement.operands, *statement.results)
        return [number for array in arrays for number in sources_of(array.offset)]
    if isinstance(statement, For):
        return [*sources_of(statement.start), *sources_of(statement.stop)]
    return [statement.value] if isinstance(statement, Require | Proceed) else []

"""Rows that lanes read or write in inner loops are transposed once, through a local buffer."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from autodiff.compiler.ir.algebra import Algebra
from autodiff.compiler.ir.costs import access_of, case_turns
from autodiff.compiler.ir.indices import Index, bounds, loops_of, split, stride_along
from autodiff.compiler.ir.statements import Accumulate, Block, Buffer, For, Statement, Store, walk
from autodiff.compiler.ir.values import Load

_LONGEST_ROW = 1 << 15
_TRANSPOSING = 3
"""Instructions for each entry."""


@dataclass
class Row:
    """The accesses to one buffer at `start` plus an offset that inner loops vary."""

    buffer: Buffer
    start: Index
    accesses: list[tuple[Statement, Index, float]] = field(default_factory=list)
    """Each with that offset, and how often it runs in one turn."""

    @property
    def span(self) -> range:
        ends = [bounds(rest) for _, rest, _ in self.accesses]
        return range(min(low for low, _ in ends), max(high for _, high in ends) + 1)

    @property
    def is_written(self) -> bool:
        return any(not isinstance(statement, int) for statement, _, _ in self.accesses)

    def saving(self, lanes: int) -> float:
        looped = sum(count for _, rest, count in self.accesses if loops_of(rest))
        return looped * 1.5 * lanes - len(self.span) * _TRANSPOSING


def with_counts(block: Block, count: float = 1) -> Iterator[tuple[Statement, float]]:
    for statement in block.statements:
        if isinstance(statement, For):
            for case, turns in zip(statement.cases, case_turns(statement, 1), strict=True):
                yield from with_counts(case, count * turns)
        else:
            yield statement, count


def rows_to_stage(case: Block, values: Algebra, lanes: int) -> list[Row]:
    assert case.symbol is not None
    inner = sum(each.loops for each in walk(case) if isinstance(each, For))
    rows: dict[tuple[Buffer, Index], Row] = {}
    for statement, count in with_counts(case) if inner else ():
        if access := access_of(statement, values):
            start, rest = split(access.offset, inner)
            key = access.buffer.memory, start
            rows.setdefault(key, Row(access.buffer, start)).accesses.append(
                (statement, rest, count)
            )
    written = {memory for (memory, _), row in rows.items() if row.is_written}
    memories, found = [memory for memory, _ in rows], []
    for (memory, start), row in rows.items():
        if memory in written:  # then the whole row must be written, and reached in no other way
            stores = sum(count for each, _, count in row.accesses if isinstance(each, Store))
            is_whole = memories.count(memory) == 1 and stores == len(row.span)
        else:
            row.accesses = [each for each in row.accesses if loops_of(each[1])]
            is_whole = bool(row.accesses)
        if (
            is_whole
            and stride_along(start, case.symbol.loops) not in (0, 1, None)
            and not any(getattr(access_of(x, values), "guarded", False) for x, _, _ in row.accesses)
            and len(row.span) <= _LONGEST_ROW
            and row.saving(lanes) > 0
        ):
            found.append(row)
    return found


def _transfer(values: Algebra, row: Row, local: Buffer, lanes: int) -> list[Statement]:
    """Neighbouring entries go together, so that they share a transpose."""

    def move(at: Index) -> Store:
        far = row.start + row.span.start + at
        if row.is_written:
            return Store(row.buffer, far, values.load(local, at))
        return Store(local, at, values.load(row.buffer, far))

    count, rest = divmod(len(row.span), lanes)
    moves: list[Statement] = [move(count * lanes + at) for at in range(rest)]
    if count:
        symbol = values.counter(0, count - 1)
        strip: list[Statement] = [move(symbol.index * lanes + at) for at in range(lanes)]
        moves.insert(0, For(0, count, [Block(symbol, strip)]))
    return moves


def stage(case: Block, values: Algebra, lanes: int, loops: int) -> None:
    """Pass such rows of a loop's body through local buffers. `loops` are those around it."""
    for row in rows_to_stage(case, values, lanes):
        local, first = Buffer("row", row.buffer.dtype, len(row.span), loops), row.span.start
        case.buffers.append(local)
        for statement, rest, _ in row.accesses:
            if isinstance(statement, Store | Accumulate):
                statement.buffer, statement.offset = local, rest - first
            elif isinstance(statement, int):
                values.redirect(statement, Load(local, rest - first, False))
        place = len(case.statements) if row.is_written else 0
        case.statements[place:place] = _transfer(values, row, local, lanes)

"""Where each temporary lives: in registers, in the arena, or in a thread's own part of it."""

from __future__ import annotations

from collections.abc import Iterator

from autodiff.compiler.ir.costs import access_of
from autodiff.compiler.ir.indices import bounds
from autodiff.compiler.ir.statements import Block, Buffer, Call, For, Procedure, Statement, walk

ALIGNMENT = 128
"""A multiple of the size of every vector."""

_PAGE = 4096


class Layout:
    """Each temporary's place. It holds that only from its first use to its last."""

    def __init__(self, program: Procedure) -> None:
        self._values = program.values
        self.lanes: dict[Buffer, int] = {}
        """How many copies each temporary has, side by side."""
        self.starts: dict[Buffer, int] = {}
        """In bytes. One that has none is in registers."""
        self.local: set[Buffer] = set()
        """Those of which each thread has its own."""
        self.sizes = [0, 0]
        """The bytes for the shared ones, and for each thread's."""
        self._in_memory: set[Buffer] = set()
        self._survey(program.body, 1, False)
        self._place(program.body, [[], []], False)

    def _survey(self, block: Block, lanes: int, is_local: bool) -> None:
        for buffer in block.buffers:
            self.lanes[buffer] = buffer.fold[1] if buffer.fold else lanes
        self.local.update(block.buffers if is_local else ())
        for statement in block.statements:
            if isinstance(statement, For):
                for case in statement.cases:
                    self._survey(case, max(lanes, statement.lanes), is_local or statement.threads)
                continue
            access = access_of(statement, self._values)
            for memory in self._reached(statement):
                is_fixed = access and isinstance(access.offset, int)
                if not is_fixed or is_local != (memory in self.local):
                    self._in_memory.add(memory)

    def _reached(self, outer: Statement) -> Iterator[Buffer]:
        for statement in walk(outer):
            if isinstance(statement, Call):
                yield from (x.buffer.memory for x in statement.operands + statement.results)
            elif access := access_of(statement, self._values):
                yield access.buffer.memory

    def _place(self, block: Block, taken: list[list[range]], is_local: bool) -> None:
        own = self._in_memory.intersection(block.buffers)
        reached = (self._reached(each) if own else () for each in block.statements)
        uses = [[x for x in dict.fromkeys(each) if x in own] for each in reached]
        last = {memory: at for at, memories in enumerate(uses) for memory in memories}
        places: dict[Buffer, range] = {}
        for at, statement in enumerate(block.statements):
            for memory in uses[at]:
                if memory not in places:
                    places[memory] = self._reserve(memory, taken[is_local], is_local)
            for case in statement.cases if isinstance(statement, For) else ():
                self._place(case, taken, is_local or statement.threads)  # type: ignore[union-attr]
            for memory in uses[at]:
                if last[memory] == at:
                    taken[is_local].remove(places[memory])

    def _reserve(self, buffer: Buffer, taken: list[range], is_local: bool) -> range:
        size = bounds(buffer.size)[1] * buffer.dtype.itemsize * self.lanes[buffer]
        # Equal offsets within their pages would put large arrays in the same sets of the cache.
        size = (size // ALIGNMENT + 1 + 2 * (size >= _PAGE)) * ALIGNMENT
        start = 0
        for other in sorted(taken, key=lambda place: place.start):
            if other.start >= start + size:
                break
            start = other.stop
        self.starts[buffer] = start
        self.sizes[is_local] = max(self.sizes[is_local], start + size)
        taken.append(place := range(start, start + size))
        return place

"""The order in which a program is scheduled."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from autodiff.compiler.ir.algebra import Algebra
from autodiff.compiler.ir.costs import MANY_ROWS, NANOSECONDS_PER_INSTRUCTION, size_of, time_of
from autodiff.compiler.ir.statements import Block, Buffer, For, Procedure
from autodiff.compiler.ir.verifier import verify
from autodiff.compiler.schedule.lanes import choose_lanes
from autodiff.compiler.schedule.order import in_order
from autodiff.compiler.schedule.staging import stage
from autodiff.compiler.schedule.threads import share_among_threads
from autodiff.compiler.schedule.totals import keep_totals

_SHORTEST_WITH_THREADS = 30_000
"""Nanoseconds. A shorter program would end before a thread had woken."""


class Draft(NamedTuple):
    """A program that is scheduled as far as its cost can be told."""

    program: Procedure
    size: int
    time: float
    """In instructions, for one call, or for one tile of a batch."""


def draft_of(program: Procedure, outputs: Sequence[Buffer] | None = None) -> Draft:
    """Drop what `outputs` do not need, choose lanes and count. `program` is not changed."""
    program = in_order(program, outputs)
    time = choose_lanes(program.body, program.values)
    tiles = MANY_ROWS / program.rows.low if program.rows else 1
    return Draft(program, size_of(program.body, program.values), time / tiles)


def _localise(block: Block, values: Algebra, loops: int) -> None:
    for loop in [each for each in block.statements if isinstance(each, For)]:
        if not (loop.serial or loop.threads):
            keep_totals(block, loop, values, loops)
        for case in loop.cases:
            inside = loops | (case.symbol.loops if case.symbol else 0)
            if loop.lanes > 1:
                stage(case, values, loop.lanes, inside)
            _localise(case, values, inside)


def finished(program: Procedure, threads: bool) -> Procedure:
    """Give a draft's program its threads, totals and staged rows, and verify it."""
    nanoseconds = time_of(program.body, program.values) * NANOSECONDS_PER_INSTRUCTION
    if threads and nanoseconds >= _SHORTEST_WITH_THREADS:
        share_among_threads(program.body, program.values)
        program = in_order(program)
    _localise(program.body, program.values, 0)
    verify(program := in_order(program))
    return program

"""Drop what nothing needs, and compute each value in the outermost loop that it can be in."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from autodiff.compiler.ir.statements import (
    Accumulate,
    Block,
    Buffer,
    Call,
    For,
    Procedure,
    Proceed,
    Require,
    Statement,
    Store,
    needs,
    walk,
)


def _needed_memory(program: Procedure, outputs: Sequence[Buffer]) -> set[Buffer]:
    table, writers = program.values.table, dict[Buffer, list[Statement]]()
    needed, waiting, seen = set[Buffer](), list[int | Buffer](outputs), set[int]()
    for statement in walk(program.body):
        if isinstance(statement, Store | Accumulate):
            writers.setdefault(statement.buffer.memory, []).append(statement)
        elif isinstance(statement, Call | Require | Proceed):
            waiting += needs(statement)
        if isinstance(statement, Call):
            waiting += [array.buffer.memory for array in statement.operands + statement.results]
    while waiting:
        if isinstance(item := waiting.pop(), Buffer):
            needed.add(item)
            waiting += [x for each in writers.pop(item, ()) for x in needs(each)]
        elif item not in seen:
            seen.add(item)
            kind, operands, detail, _ = table[item]
            waiting += [detail.buffer.memory, *operands] if kind == "load" else operands
    return needed


class _Orderer:
    def __init__(self, program: Procedure, needed: set[Buffer]) -> None:
        self.values, self.needed = program.values, needed
        self.open: list[tuple[int, list[Statement]]] = []
        self.placed: set[int] = set()

    def place(self, numbers: list[int]) -> None:
        """Going depth first finishes one result before the next, which keeps few values alive."""
        values, stack = self.values, numbers[::-1]
        while stack:
            number = stack.pop()
            if number < 0:
                loops = values.loops[~number]
                inner = (statements for bit, statements in self.open[::-1] if bit & loops)
                next(inner, self.open[0][1]).append(~number)
            elif number not in self.placed and not values.is_anywhere(number):
                self.placed.add(number)
                stack.append(~number)
                stack += values.table[number].operands[::-1]

    def block(self, old: Block) -> Block:
        new = Block(old.symbol, [], [buffer for buffer in old.buffers if buffer in self.needed])
        self.open.append((old.symbol.loops if old.symbol else 0, new.statements))
        for statement in old.statements:
            if isinstance(statement, For):
                self.place(needs(statement))
                cases = list(map(self.block, statement.cases))
                if any(case.statements for case in cases):
                    new.statements.append(dataclasses.replace(statement, cases=cases))
            elif isinstance(statement, Call | Require | Proceed) or (
                not isinstance(statement, int) and statement.buffer.memory in self.needed
            ):
                self.place(needs(statement))
                new.statements.append(statement)
        self.open.pop()
        return new


def in_order(program: Procedure, outputs: Sequence[Buffer] | None = None) -> Procedure:
    """The program that computes `outputs`, or all of its own, with every value in its place."""
    needed = _needed_memory(program, program.outputs if outputs is None else outputs)
    return dataclasses.replace(program, body=_Orderer(program, needed).block(program.body))

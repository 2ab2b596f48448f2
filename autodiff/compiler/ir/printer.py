"""A program as text."""

from __future__ import annotations

from collections.abc import Iterator

from autodiff.compiler.ir.costs import own_instructions
from autodiff.compiler.ir.indices import Division, Index, Symbol, parts_of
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
    Strided,
)

_COUNTERS = "ijklmnpqrs"


class _Printer:
    def __init__(self, program: Procedure, brief: bool) -> None:
        self.program, self.values, self.brief = program, program.values, brief
        self.symbols: dict[Symbol | None, str] = {program.rows: "rows"}
        self.buffers: dict[Buffer, str] = {}
        self.numbers: dict[int, str] = {}

    def buffer(self, buffer: Buffer) -> str:
        memory = buffer.memory
        if memory not in self.buffers:
            is_argument = memory in self.program.arguments
            self.buffers[memory] = memory.name + ("" if is_argument else f"_{len(self.buffers)}")
        return self.buffers[memory]

    def declared(self, buffer: Buffer) -> str:
        return f"{self.buffer(buffer)}: {buffer.dtype}[{self.index(buffer.size)}]"

    def symbol(self, symbol: Symbol) -> str:
        source = symbol.source
        if isinstance(source, Division):
            dividend = self.index(source.dividend)
            dividend = f"({dividend})" if " " in dividend else dividend
            return f"({dividend} {'%' if source.remainder else '//'} {source.divisor})"
        return self.symbols[symbol] if source is None else self.value(source)

    def index(self, index: Index) -> str:
        terms, constant = parts_of(index)
        words = [{1: "", -1: "-"}.get(n, f"{n}*") + self.symbol(symbol) for symbol, n in terms]
        words += [str(constant)] if constant or not terms else []
        return " + ".join(words).replace("+ -", "- ")

    def value(self, number: int) -> str:
        """Constants and loads are shown where they are used."""
        kind, _, detail, _ = self.values.table[number]
        if kind == "constant":
            return str(self.values.constants[number])
        if kind == "load":
            return (
                f"{self.buffer(detail.buffer)}{'?' * detail.guarded}[{self.index(detail.offset)}]"
            )
        return self.numbers.setdefault(number, f"%{len(self.numbers)}")

    def definition(self, number: int) -> str:
        kind, operands, detail, _ = self.values.table[number]
        if kind == "index":
            return self.index(detail)
        if kind == "within":
            return f"0 <= {self.index(detail[0])} < {detail[1]}"
        return f"{kind}({', '.join(map(self.value, operands))})"

    def array(self, array: Strided) -> str:
        start = f"[{self.index(array.offset)}:]" if array.offset else ""
        return f"{self.buffer(array.buffer)}{start} as {list(array.shape)}"

    def statement(self, statement: Statement, depth: int) -> Iterator[str]:
        if isinstance(statement, For):
            yield from self.loop(statement, depth)
        elif isinstance(statement, Call):
            results, operands = (
                ", ".join(map(self.array, arrays))
                for arrays in (statement.results, statement.operands)
            )
            yield f"{results} = call {statement.name}({operands})"
        elif self.brief:
            return
        elif isinstance(statement, Store | Accumulate):
            word = "store" if isinstance(statement, Store) else f"accumulate {statement.combine}"
            place = f"{self.buffer(statement.buffer)}[{self.index(statement.offset)}]"
            yield f"{word} {place}, {self.value(statement.value)}"
        elif isinstance(statement, Proceed):
            yield f"leave unless {self.value(statement.value)}"
        elif isinstance(statement, Require):
            yield f"require {self.value(statement.value)}"
        elif self.values.table[statement].kind != "load":
            yield f"{self.value(statement)} = {self.definition(statement)}"

    def loop(self, loop: For, depth: int) -> Iterator[str]:
        name = _COUNTERS[depth] if depth < len(_COUNTERS) else f"i{depth}"
        self.symbols.update((case.symbol, name) for case in loop.cases)
        ways = [", in order"] * loop.serial + [", on threads"] * loop.threads
        ways += [f", in {loop.lanes} lanes"] * (loop.lanes > 1)
        end = "while it runs" if loop.is_open else f"to {self.index(loop.stop)}"
        yield f"for {name} from {self.index(loop.start)} {end}{''.join(ways)}"
        for case in loop.cases:
            lines = self.block(case, depth + 1)
            if len(loop.cases) > 1 and case.symbol:
                interior = f"  if {case.symbol.low} <= {name} <= {case.symbol.high}"
                yield "  else" if case is loop.cases[-1] else interior
                lines = (f"  {line}" for line in lines)
            yield from lines

    def block(self, block: Block, depth: int) -> Iterator[str]:
        shown = [each for each in block.buffers if not self.brief or each.size != 1]
        lines = [f"temporary {self.declared(buffer)}" for buffer in shown]
        lines += [line for each in block.statements for line in self.statement(each, depth)]
        writes = [each for each in block.statements if isinstance(each, Store | Accumulate)]
        if self.brief and writes:
            count = own_instructions(block, self.values)
            names = dict.fromkeys(self.buffer(x.buffer) for x in writes if x.buffer.size != 1)
            lines.append(f"{count} instructions{', writing ' * bool(names)}{', '.join(names)}")
        return (f"  {line}" for line in lines)


def listing(program: Procedure, brief: bool = False) -> list[str]:
    """The lines of a program whose values have been placed. If `brief`, they are only counted."""
    printer = _Printer(program, brief)
    inputs, outputs = (
        ", ".join(printer.declared(x) for x in program.arguments if (x in program.outputs) == side)
        for side in (False, True)
    )
    return [f"kernel({inputs}) -> {outputs}", *printer.block(program.body, 0)]

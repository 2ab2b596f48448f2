"""Copies of code objects in which chosen instructions call a function of ours.

Working on the code needs no source, so it serves a lambda, `exec` and the REPL alike.
"""

from __future__ import annotations

import dis
import itertools
import opcode
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

BLOCK = "<block>"
"""The name of a function that `capture/` has made of a run of statements."""

_MATMUL = next(x.arg or 0 for x in dis.get_instructions(lambda a: a @ a) if x.argrepr == "@")
_PAIRS = {"STORE_FAST_STORE_FAST": "STORE_FAST", "STORE_FAST_LOAD_FAST": "LOAD_FAST"}


class Hook:
    """Takes `count` values off the stack, and puts `function` of them there.

    The instruction is then dropped, unless `keep`. Without `result`, nothing is put on the stack.
    """

    def __init__(
        self, function: Callable[..., Any], count: int, *, keep: bool = False, result: bool = True
    ) -> None:
        self.function, self.count, self.keep, self.result = function, count, keep, result

    def __rmatmul__(self, values: tuple[Any, ...]) -> Any:
        """`values @ hook` compiles alike in every Python, which a call does not."""
        return self.function(*values)


Chooser = Callable[[types.CodeType, Sequence[dis.Instruction], int], Hook | None]
"""Given a code object, its instructions and a position among them, the hook for that one."""


class _Emitted(NamedTuple):
    name: str
    argument: int
    origin: dis.Instruction


def hooked(code: types.CodeType, choose: Chooser) -> types.CodeType:
    """`code` and the functions inside it with those hooks, and the same source positions."""
    constants = [hooked(x, choose) if isinstance(x, types.CodeType) else x for x in code.co_consts]
    originals = list(instructions(code))
    # What a comprehension stores back in its variables may be no object at all.
    hidden = {x.argval for x in originals if x.opname == "LOAD_FAST_AND_CLEAR"}
    steps = []
    for position, each in enumerate(originals):
        hook = choose(code, originals, position)
        if each.opname == "STORE_FAST" and each.argval in hidden:
            hook = None
        parts = [(each.opname, each.arg or 0)] if hook is None or hook.keep else []
        if hook is not None:
            call = [("BUILD_TUPLE", hook.count), ("LOAD_CONST", len(constants))]
            parts[:0] = [*call, ("BINARY_OP", _MATMUL), *[("POP_TOP", 0)] * (not hook.result)]
            constants.append(hook)
        steps += [_Emitted(*part, each) for part in parts]
    chunks, starts = _assemble(steps, len(code.co_code))
    return code.replace(
        co_code=b"".join(chunks),
        co_consts=tuple(constants),
        co_stacksize=code.co_stacksize + 1,
        co_linetable=bytes(_line_table(steps, chunks, code.co_firstlineno)),
        co_exceptiontable=bytes(_exception_table(code, starts)),
    )


def inner_codes(code: types.CodeType) -> list[types.CodeType]:
    """Those of the functions that are defined directly inside it."""
    return [each for each in code.co_consts if isinstance(each, types.CodeType)]


def instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    """One for each operation. Its offset is where jumps to it land, before any prefix."""
    start = None
    for each in dis.get_instructions(code):
        start = each.offset if start is None else start
        if each.opname in _PAIRS:
            names, places = ("STORE_FAST", _PAIRS[each.opname]), divmod(each.arg or 0, 16)
            for name, place, variable in zip(names, places, each.argval, strict=True):
                yield each._replace(
                    opname=name, opcode=dis.opmap[name], arg=place, argval=variable, offset=start
                )
        elif each.opname == "EXTENDED_ARG":
            continue
        else:
            yield each._replace(offset=start)
        start = None


def _encode(name: str, argument: int, width: int) -> bytes:
    """An instruction with an argument of at least `width` bytes, and room for its caches."""
    *high, low = argument.to_bytes(max(width, -(-argument.bit_length() // 8)))
    sizes = vars(opcode)["_inline_cache_entries"]
    caches = sizes.get(name, 0) if isinstance(sizes, dict) else sizes[dis.opmap[name]]
    prefixes = [byte for each in high for byte in (dis.EXTENDED_ARG, each)]
    return bytes([*prefixes, dis.opmap[name], low]) + bytes(2 * caches)


def _assemble(steps: Sequence[_Emitted], length: int) -> tuple[list[bytes], dict[int, int]]:
    """The bytes of each step, and the new offset for each old one."""
    jumps = [at for at, step in enumerate(steps) if dis.opmap[step.name] in dis.hasjrel]
    chunks = [_encode(step.name, step.argument, 1) for step in steps]
    widths = dict.fromkeys(jumps, 1)
    while True:  # a jump that grows moves the targets of others
        offsets = [0, *itertools.accumulate(map(len, chunks))]
        starts = {length: offsets[-1]}
        for step, offset in zip(steps, offsets, strict=False):
            starts.setdefault(step.origin.offset, offset)
        for at in jumps:
            distance = abs(starts[steps[at].origin.argval] - offsets[at + 1]) // 2
            widths[at] = max(widths[at], -(-distance.bit_length() // 8))
            chunks[at] = _encode(steps[at].name, distance, widths[at])
        if offsets[1:] == list(itertools.accumulate(map(len, chunks))):
            return chunks, starts


def _digits(number: int) -> list[int]:
    """In base 64, the lowest first."""
    return [number >> shift & 63 for shift in range(0, number.bit_length() or 1, 6)]


def _continued(digits: list[int]) -> list[int]:
    return [digit | 64 for digit in digits[:-1]] + digits[-1:]


def _line_table(steps: Sequence[_Emitted], chunks: Sequence[bytes], line: int) -> Iterator[int]:
    """CPython's location table, in entries of the long form (14) or with no location (15)."""
    for step, chunk in zip(steps, chunks, strict=True):
        first, last, *columns = step.origin.positions or [None] * 4
        for units in range(len(chunk) // 2, 0, -8):
            yield 128 | (15 if first is None else 14) << 3 | min(units, 8) - 1
            if first is not None:
                change, line = 2 * abs(first - line) + (first < line), first
                spans = [0 if column is None else column + 1 for column in columns]
                for number in (change, (last or first) - first, *spans):
                    yield from _continued(_digits(number))


def _exception_table(code: types.CodeType, starts: dict[int, int]) -> Iterator[int]:
    for entry in vars(dis.Bytecode(code))["exception_entries"]:
        start, end, target = (starts[offset] // 2 for offset in entry[:3])
        numbers = start, end - start, target, entry.depth << 1 | entry.lasti
        first, *rest = (byte for each in numbers for byte in _continued(_digits(each)[::-1]))
        yield from (first | 128, *rest)

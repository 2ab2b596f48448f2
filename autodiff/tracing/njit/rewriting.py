"""Which instructions of an `@njit` function mean something else to Numba than to Python."""

from __future__ import annotations

import collections
import dis
import functools
import itertools
import operator
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from autodiff.tracing.bytecode import BLOCK, Hook, hooked, inner_codes, instructions
from autodiff.tracing.constants import Function
from autodiff.tracing.njit import operators
from autodiff.tracing.njit.numbers import converted
from autodiff.tracing.njit.operators import ARITHMETIC, COMPARISONS, IN_PLACE, Operator
from autodiff.tracing.paths.effects import has_handler

Instructions = Sequence[dis.Instruction]

_UNARY: dict[str, Function] = {"UNARY_NEGATIVE": operator.neg, "UNARY_INVERT": operator.invert}
_STORES = ("STORE_FAST", "STORE_DEREF")


@functools.lru_cache(maxsize=1024)
def rewritten(
    code: types.CodeType,
    original: types.CodeType,
    filename: str,
    variables: tuple[tuple[str, Any], ...],
    attributes: frozenset[str],
    owner: Callable[[str, Any], Any],
) -> types.CodeType:
    """`code` with Numba's operators and the declared types of its `variables`.

    It may be the `original` split into blocks. Those `attributes` are read from `owner(name, x)` in
    place of `x`. The file name is part of the cache's key, since equal code objects can come from
    different files.
    """
    declared, uses = dict(variables), dict(_uses(original))

    def choose(part: types.CodeType, instructions: Instructions, position: int) -> Hook | None:
        each = instructions[position]
        if each.opname == "STORE_SUBSCR":
            return Hook(operators.store, 3, result=False)
        if each.opname == "IS_OP":
            return Hook(lambda a, b: operators.is_same(a, b) != bool(each.arg), 2)
        is_own = part is code or part.co_name == BLOCK
        if is_own and each.opname in _STORES and each.argval in declared:
            return Hook(lambda x: converted(x, declared[each.argval]), 1, keep=True)
        if each.opname in ("LOAD_ATTR", "LOAD_METHOD") and each.argval in attributes:
            return Hook(functools.partial(owner, each.argval), 1, keep=True)
        if each.opname == "RETURN_VALUE":  # so that merged paths keep a float64's digits
            return Hook(lambda x: np.float64(x) if type(x) is float else x, 1, keep=True)
        return _operator_hook(each, uses)

    return hooked(code, choose)


def _operator(each: dis.Instruction) -> Function | None:
    if each.opname == "BINARY_OP":
        return ARITHMETIC.get(each.argrepr) or IN_PLACE.get(each.argrepr)
    if each.opname == "UNARY_POSITIVE" or each.argrepr == "INTRINSIC_UNARY_POSITIVE":
        return operator.pos
    return COMPARISONS[each.argval] if each.opname == "COMPARE_OP" else _UNARY.get(each.opname)


def _uses(code: types.CodeType) -> Iterator[tuple[Any, Operator]]:
    """Each use of an operator, by its place in the source."""
    alike, listed = collections.defaultdict(list), list(instructions(code))
    for position, each in enumerate(listed):
        if function := _operator(each):
            alike[each.positions and each.positions.lineno, function].append(position)
    for (line, function), positions in alike.items():
        for nth, position in enumerate(positions):
            place, is_part = (line or 0, nth, len(positions)), _is_part(listed, position)
            use = Operator(function, place, has_merges(code), has_handler(code), is_part)
            yield (listed[position].positions, function), use
    for inner in inner_codes(code):
        yield from _uses(inner)


def _operator_hook(each: dis.Instruction, uses: dict[Any, Operator]) -> Hook | None:
    if (function := _operator(each)) is None:
        return None
    use = uses.get((each.positions, function)) or Operator(function)
    if function in (operator.neg, operator.invert, operator.pos):
        return Hook(use, 1)
    if each.argrepr.startswith("bool("):  # a jump needs a real bool
        return Hook(lambda a, b: bool(use.binary(a, b)), 2)
    return Hook(use.binary, 2)


@functools.lru_cache(maxsize=1024)
def has_merges(code: types.CodeType) -> bool:
    """Whether values of different types may meet in one variable, list or result."""
    stores = list(code.co_varnames[: code.co_argcount])
    instructions = list(dis.get_instructions(code))
    for before, each in itertools.pairwise(instructions):
        if "_IF_" in each.opname or each.opname == "BUILD_LIST":
            return True
        if each.opname.startswith(_STORES) and before.opname != "FOR_ITER":
            stores += each.argval if isinstance(each.argval, tuple) else [each.argval]
    return len(set(stores)) < len(stores)


def _is_part(instructions: Instructions, position: int) -> bool:
    """Whether the next to take that instruction's result off the stack is an operator or a call."""
    above = 0
    for each in instructions[position + 1 :]:
        if each.opcode in dis.hasjrel or each.opname.startswith(("STORE", "RETURN")):
            break
        above += dis.stack_effect(each.opcode, each.arg)
        if above <= 0 and each.opname != "KW_NAMES":
            return bool(_operator(each)) or "CALL" in each.opname
    return False

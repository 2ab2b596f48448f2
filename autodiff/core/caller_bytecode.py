"""Reads the user's bytecode, to learn what their code is about to do with a tensor.

`x is True`, `table[x]` and `try:` call no method that tells a tensor how it is being used, yet a
tensor must answer as a plain number would. Most functions here take a code object and the offset of
the running instruction, `frame.f_lasti`. A use that is not recognised is left alone.
"""

from __future__ import annotations

import bisect
import dis
import functools
import itertools
from types import CodeType, FrameType
from typing import Any

from autodiff.core.errors import is_ours

_SKIPPED = {"COPY", "EXTENDED_ARG", "KW_NAMES", "NOP", "PRECALL"}
_LOOK_UPS = {"get", "pop", "discard", "remove", "setdefault", "contains", "getitem"}
_LOOK_UPS |= {"__contains__", "__getitem__"}
_TEXT_CALLS = {"format", "join", "lower", "replace", "strip", "tuple", "upper"}
_SETS = {"Counter", "frozenset", "set"}
_STORES = {"add", "dict", "fromkeys", "update"}
_cached = functools.lru_cache(maxsize=4096)


@_cached
def _listing(code: CodeType) -> list[dis.Instruction]:
    return [each for each in dis.get_instructions(code) if each.opname not in _SKIPPED]


@_cached
def _position(code: CodeType, offset: int) -> int:
    """Where in the listing a frame is whose `f_lasti` is `offset`."""
    is_early = dis.opname[code.co_code[offset]] == "PRECALL"  # which can make the call itself
    return bisect.bisect(_listing(code), offset, key=lambda each: each.offset) - 1 + is_early


def _name(instruction: dis.Instruction, action: str) -> str | None:
    """The variable that the instruction loads or stores, as `action` says, or None."""
    if not instruction.opname.startswith((f"{action}_FAST", f"{action}_DEREF")):
        return None
    names = instruction.argval
    return str(names[-1 if action == "LOAD" else 0] if isinstance(names, tuple) else names)


def _span(instruction: dis.Instruction) -> tuple[tuple[int, int], tuple[int, int]]:
    line, last_line, column, last_column = (x or 0 for x in instruction.positions or (0,) * 4)
    return (line, column), (last_line, last_column)


def _encloses(outer: dis.Instruction, inner: dis.Instruction) -> bool:
    return _span(outer)[0] <= _span(inner)[0] and _span(inner)[1] <= _span(outer)[1]


@_cached
def identity_tests(code: CodeType) -> dict[int, str | None]:
    """The position of each `a` in `a is True` or `a is False`, and its name if it has one."""
    if not any(type(each) is bool for each in code.co_consts):
        return {}
    listing = _listing(code)
    return {
        at - 2: _name(listing[at - 2], "LOAD")
        for at, each in enumerate(listing)
        if each.opname == "IS_OP"
        and listing[at - 1].opname == "LOAD_CONST"
        and type(listing[at - 1].argval) is bool
    }


@_cached
def _is_tested(code: CodeType, offset: int) -> bool | None:
    """Whether the instruction's result goes to `is True`, or None if it goes to the caller."""
    at, tests = _position(code, offset), identity_tests(code)
    following = _listing(code)[at + 1]
    if following.opname == "RETURN_VALUE":
        return None
    return at in tests or (_name(following, "STORE") or "") in tests.values()


def meets_identity_test(frame: FrameType | None) -> bool:
    """Whether what the user's code is computing goes to an `is True` or an `is False`."""
    while frame is not None:
        if not is_ours(frame):
            if (verdict := _is_tested(frame.f_code, frame.f_lasti)) is not None:
                return verdict
        elif frame.f_code.co_name == "run_watched":  # what a transform returns is another value
            break
        frame = frame.f_back
    return False


def _calls(code: CodeType, at: int, names: set[str]) -> bool:
    """Whether the instruction calls, or maps, a function or a method with one of these names."""
    listing = _listing(code)
    if listing[at].opname != "CALL":
        return False
    start = _span(listing[at])[0]
    loads = ("LOAD_ATTR", "LOAD_GLOBAL", "LOAD_METHOD")
    inside = [x for x in listing[:at] if x.opname in loads and _span(x)[0] >= start]
    callees = [x.argval for x in inside if _span(x)[0] == start]
    mentioned = {x.argval for x in inside}
    return not names.isdisjoint(mentioned if "map" in mentioned else callees[-1:])


def _looks_up(code: CodeType, at: int) -> bool:
    each = _listing(code)[at]
    is_item = each.opname in ("BINARY_SUBSCR", "CONTAINS_OP") or each.argrepr == "[]"
    return is_item or _calls(code, at, _LOOK_UPS)


@_cached
def use_of_key(code: CodeType, offset: int) -> str:
    """Why the instruction hashes: "look-up", "store", or "other", as for a call that is cached."""
    at = _position(code, offset)
    before, name = (each.opname for each in _listing(code)[at - 1 : at + 1])
    # A set looks for each member among the others, and `d[key] += 1` stores where it has looked.
    is_set = name in ("BUILD_SET", "SET_ADD", "SET_UPDATE") or _calls(code, at, _SETS)
    if is_set or _looks_up(code, at) or (before, name) == ("SWAP", "STORE_SUBSCR"):
        return "look-up"
    return "other" if name.startswith("CALL") and not _calls(code, at, _STORES) else "store"


@_cached
def makes_key(code: CodeType, offset: int) -> bool:
    """Whether the text that the instruction makes is a key or is compared, now or by name."""
    listing, at = _listing(code), _position(code, offset)

    def enclosing(inner: int) -> list[int]:
        return [i for i in range(inner + 1, len(listing)) if _encloses(listing[i], listing[inner])]

    last = at
    for outer in enclosing(at):
        last = outer if listing[outer].opname.startswith(("BUILD", "BINARY", "FORMAT")) else last
    name = _name(listing[last + 1], "STORE")
    uses = [at, *(i for i, each in enumerate(listing) if name and _name(each, "LOAD") == name)]
    for use in uses:
        for outer in enclosing(use):
            name = listing[outer].opname
            is_sliced = name != "CONTAINS_OP" and _span(listing[outer])[0] == _span(listing[use])[0]
            if name in ("COMPARE_OP", "STORE_SUBSCR") or (_looks_up(code, outer) and not is_sliced):
                return True
            if name == "CALL" and not _calls(code, outer, _TEXT_CALLS):
                break
    return False


def last_argument(frame: FrameType) -> Any:
    """The constant that is the last argument of the call in progress, or None."""
    listing, at = _listing(frame.f_code), _position(frame.f_code, frame.f_lasti)
    is_given = listing[at].opname == "CALL" and listing[at - 1].opname == "LOAD_CONST"
    return listing[at - 1].argval if is_given else None


@_cached
def may_catch(code: CodeType, offset: int, kinds: tuple[type, ...]) -> bool:
    """Whether the instruction is in a `try`, in code that has an `except` for one of the errors."""
    entries = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    if not any(entry.start <= offset < entry.end for entry in entries):
        return False
    steps = [each.opname for each in _listing(code)]
    is_bare = ("PUSH_EXC_INFO", "POP_TOP") in itertools.pairwise(steps)
    names = {base.__name__ for kind in kinds for base in kind.__mro__}
    return is_bare or not kinds or not names.isdisjoint(code.co_names)


@_cached
def variables_to_come(code: CodeType, offset: int) -> dict[str, bool]:
    """The variables that may be read after the instruction, and whether only by a loop's repeat."""
    listing, at = _listing(code), _position(code, offset)
    now, earlier, later = listing[at], listing[:at], listing[at + 1 :]
    start = min([x.argval for x in later if "BACKWARD" in x.opname], default=offset)
    # In `b @ edit(a)`, b is loaded before the call and read after it.
    around = [x for x in later if x.opname.startswith(("BINARY", "CALL")) and _encloses(x, now)]
    waiting = [x for x in earlier if around and _encloses(around[-1], x) and not _encloses(now, x)]
    repeated = {_name(x, "LOAD") for x in earlier if x.offset >= start}
    certain = {_name(x, "LOAD") for x in later + waiting} | set(code.co_cellvars)
    return {name: name not in certain for name in repeated | certain if name}


@_cached
def calls_to_come(code: CodeType, offset: int) -> list[tuple[str, ...]]:
    """The dotted names that are called after the instruction, unless on constants alone."""
    later, paths = _listing(code)[_position(code, offset) + 1 :], []
    for at, each in enumerate(later):
        if each.opname == "CALL":
            inside = [x for x in later[:at] if x.opname[:4] == "LOAD" and _encloses(each, x)]
            names = [x for x in inside if x.opname != "LOAD_CONST"]
            path = tuple(str(x.argval) for x in names if _span(x)[0] == _span(each)[0])
            if path and (len(names) > len(path) or not each.arg):
                paths.append(path)
        elif each.opname == "LOAD_CONST" and isinstance(each.argval, CodeType):
            paths += calls_to_come(each.argval, 0)
    return paths


@_cached
def is_straight(code: CodeType) -> bool:
    """Whether it has no branch and returns what a call gives, as a predicate for a class does."""
    steps = [each.opname for each in _listing(code)]
    return not any("POP_JUMP" in step or step.startswith(("STORE", "BINARY_SUB")) for step in steps)


@_cached
def orders_and_branches(code: CodeType, offset: int) -> bool:
    """Whether a branch on <, <=, > or >= follows the instruction."""
    later = _listing(code)[_position(code, offset) + 1 :]
    return any(
        x.opname == "COMPARE_OP" and x.argval[0] in "<>" and "JUMP" in following.opname
        for x, following in itertools.pairwise(later)
    )


@_cached
def goes_into_and(code: CodeType, offset: int) -> bool:
    """Whether the instruction's result is an operand of &."""
    listing, at = _listing(code), _position(code, offset)
    user = next((x for x in listing[at + 1 :] if _encloses(x, listing[at])), listing[at])
    return user.argrepr in ("&", "&=")


@_cached
def attributes_read(code: CodeType) -> frozenset[str]:
    """The attributes that the code may read. `self.count += 1` and `.append` do not count."""
    steps = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    names = {each for each in code.co_consts if type(each) is str}
    for before, each, following in zip(steps, steps[1:], steps[2:], strict=False):
        if each.opname in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR"):
            if before.opname != "COPY" and following.argval != "append":
                names.add(each.argval)
        elif each.opname == "MATCH_CLASS":
            names.update(before.argval)
    return frozenset(names)

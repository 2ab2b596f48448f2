"""Hooks that do what their instructions did must change nothing."""

import difflib
import fractions
import operator
import traceback
import types

import pytest

from autodiff.tracing.bytecode import Hook, hooked

OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv}


def copy_of(function, seen):
    def choose(code, instructions, position):
        each = instructions[position]
        if each.opname == "BINARY_OP" and each.argrepr in OPERATORS:
            return Hook(lambda a, b: seen.append(a) or OPERATORS[each.argrepr](a, b), 2)
        if each.opname == "STORE_SUBSCR":
            return Hook(lambda value, target, key: target.__setitem__(key, value), 3, result=False)
        return Hook(lambda x: x, 1, keep=True) if each.opname == "STORE_FAST" else None

    code = hooked(function.__code__, choose)
    return types.FunctionType(code, function.__globals__, None, function.__defaults__)


def varied(n):
    table, a, b = {}, 0, 1
    for i in range(n):
        try:
            a, b = b, a + b // (i % 3)
        except ZeroDivisionError:
            continue
        finally:
            table[i] = [k * a for k in range(i) if 0 < k - 1 < 4]
    while a > 0:
        a = a - 7
    return table, sum(x * x for x in (a, b)), (lambda y: y + a)(b)


def long_loop():
    """Its jumps and its constants outgrow one byte."""
    lines = "".join(f"\n        if t > {k}: t = t - {k} * i" for k in range(150))
    names = {}
    exec(f"def f(t):\n    for i in range(3):{lines}\n    return t", names)
    return names["f"]


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (varied, [12]),
        (long_loop(), [40_000]),
        (fractions.Fraction.limit_denominator, [fractions.Fraction(3.14159), 1000]),
        (difflib.SequenceMatcher.find_longest_match, [difflib.SequenceMatcher(None, "abc", "xbc")]),
    ],
)
def test_the_result_is_the_same(function, arguments):
    seen = []
    twin = copy_of(function, seen)
    for _ in range(20):  # the interpreter specialises what runs often
        assert twin(*arguments) == function(*arguments)
    assert seen


def test_an_error_has_the_same_position():
    def failing(x):
        y = x + 1
        return y * 2 + x // 0

    def position(function):
        with pytest.raises(ZeroDivisionError) as caught:
            function(1)
        frame = traceback.extract_tb(caught.tb)[1]
        return frame.filename, frame.lineno, frame.colno, frame.end_colno

    assert position(copy_of(failing, [])) == position(failing)

"""The IR's own tools: indices, the printer, the verifier and the interpreter."""

import itertools

import numpy as np
import pytest

from autodiff.compiler.ir.algebra import Algebra
from autodiff.compiler.ir.indices import Division, Symbol, bounds, parts_of
from autodiff.compiler.ir.interpreter import interpret
from autodiff.compiler.ir.printer import listing
from autodiff.compiler.ir.statements import Block, Buffer, For, Procedure, Store
from autodiff.compiler.ir.verifier import MalformedError, verify
from autodiff.compiler.schedule.order import in_order
from autodiff.core.arrays import FLOAT64
from autodiff.core.forms import flat_index, reshaped_position
from autodiff.primitives.arithmetic import sub


def evaluate(index, counters):
    terms, total = parts_of(index)
    for symbol, coefficient in terms:
        if isinstance(division := symbol.source, Division):
            found = divmod(evaluate(division.dividend, counters), division.divisor)
            total += coefficient * found[division.remainder]
        else:
            total += coefficient * counters[symbol]
    return total


@pytest.mark.parametrize("divisor", [1, 2, 3, 6, 50])
@pytest.mark.parametrize(
    ("a", "b", "c"), [(1, 0, 0), (6, 1, 0), (6, 1, -7), (-2, 3, 5), (4, -1, 2)]
)
def test_division_rounds_down_and_stays_within_its_bounds(a, b, c, divisor):
    i, j = Symbol(2, 8, 1), Symbol(0, 5, 2)
    index = a * i.index + b * j.index + c
    for x, y in itertools.product(range(2, 9), range(6)):
        expected = divmod(a * x + b * y + c, divisor)
        for found, wanted in zip((index // divisor, index % divisor), expected, strict=True):
            assert bounds(found)[0] <= evaluate(found, {i: x, j: y}) == wanted <= bounds(found)[1]


@pytest.mark.parametrize("old", [(24,), (2, 12), (2, 3, 4), (1, 4, 1, 6)])
@pytest.mark.parametrize("new", [(24,), (6, 4), (3, 2, 1, 4), (24, 1)])
def test_a_reshape_keeps_the_flat_index_affine(old, new):
    position = tuple(Symbol(0, n - 1, 1 << at).index if n > 1 else 0 for at, n in enumerate(new))
    assert flat_index(reshaped_position(old, new)(position), old) == flat_index(position, new)
    found = [reshaped_position(old, new)(at) for at in np.ndindex(new)]
    assert found == list(np.ndindex(old))


def differences(shift=1, length=4):
    values = Algebra()
    x, y = Buffer("x", FLOAT64, 5, is_input=True), Buffer("y", FLOAT64, 4)
    i = values.counter(0, length - 1)
    entry = values.apply(sub, (values.load(x, i.index + shift), values.load(x, i.index)), FLOAT64)
    body = Block(None, [For(0, length, [Block(i, [Store(y, i.index, entry)])])])
    return Procedure(values, body, [x, y], [y])


def test_a_program_prints_verifies_and_runs():
    verify(program := in_order(differences()))
    assert listing(program) == [
        "kernel(x: float64[5]) -> y: float64[4]",
        "  for i from 0 to 4",
        "    %0 = sub(x[i + 1], x[i])",
        "    store y[i], %0",
    ]
    assert interpret(program, [np.arange(5.0) ** 2, found := np.empty(4)], 1, None) is None
    assert found.tolist() == [1, 3, 5, 7]


def changed(change):
    program = in_order(differences())
    change(program, program.body.statements[0])
    return program


@pytest.mark.parametrize(
    ("program", "problem"),
    [
        (in_order(differences(shift=2)), "may leave x"),
        (in_order(differences(shift=0, length=5)), "may leave y"),
        (differences(), "used before it is computed"),
        (changed(lambda program, loop: setattr(loop, "stop", 5)), "leaves its bounds"),
        (changed(lambda program, loop: setattr(loop, "lanes", 8)), "fewer turns than lanes"),
        (changed(lambda program, loop: program.body.statements.clear()), "y is never written"),
        (changed(lambda program, loop: program.outputs.clear()), "the input y is written"),
        (changed(lambda program, loop: program.arguments.pop(0)), "x is not declared"),
    ],
)
def test_the_verifier_finds_each_fault(program, problem):
    with pytest.raises(MalformedError, match=problem):
        verify(program)

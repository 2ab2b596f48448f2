"""Seeded random programs agree between eager mode, the IR's interpreter and the kernel.

They have odd lengths, repeated indices and NaN in unselected places. RANDOM_PROGRAMS=50 runs fifty
times as many.
"""

import math
import os

import numpy as np
import pytest
from differences import assert_close
from random_programs.generator import Program
from random_programs.guards import guarded, interpreted, scheduled
from random_programs.steps import ARITHMETIC, EVERYTHING, INDEXED, LOOPS, PRODUCTS, SHIFTS

import autodiff
from autodiff.compiler.lower.plan import Unrolling
from autodiff.func import jit, vmap

EFFORT = int(os.environ.get("RANDOM_PROGRAMS", "1"))
FAMILIES = [
    [(), (37,), (37,), (37,), (38,), (3,)],
    [(), (13,), (11,), (11, 13), (11, 13), (13, 11), (13, 13), (11, 1)],
    [(23, 3), (23, 3), (23, 2), (23,), (3,), (3, 23), (3, 3)],
    [(5, 7, 9), (5, 7, 9), (7, 9), (9,), (9, 9), (5, 1, 9), (6, 2, 6)],
    [(36, 18), (36, 18), (18,), (36,), (18, 18), (18, 5)],
]
TABLES = [SHIFTS, SHIFTS, SHIFTS, INDEXED, INDEXED, PRODUCTS, LOOPS, ARITHMETIC, EVERYTHING]
UNROLLINGS = [Unrolling(1, 1), Unrolling(4, 16), Unrolling(4, 16), Unrolling(16, 16)]

pytestmark = pytest.mark.filterwarnings("ignore:invalid value encountered")


@pytest.fixture(autouse=True)
def _restore_threads():
    before = autodiff.get_num_threads()
    yield
    autodiff.set_num_threads(before)


def draw(seed):
    """A function, its arguments, a way to unroll it, and a description."""
    random = np.random.default_rng(seed)

    def one_of(options):
        return options[random.integers(len(options))]

    family = one_of(FAMILIES)
    wishes = [
        (one_of(one_of(TABLES)), int(at)) for at in random.integers(1000, size=one_of([2, 4, 6]))
    ]
    dtype = one_of([np.float64] * 5 + [np.float32])
    program = Program([one_of(family) for _ in range(3)], wishes, dtype, seed)
    modes, rows = one_of(["", "r", "r", "r", "f", "rf", "rr"]), one_of([0, 0, 0, 5])
    derivative = program.derivative(modes)
    function, arguments = lambda *x: [program(*x), *derivative(*x)], program.arguments()
    if rows:
        columns = zip(*map(program.arguments, range(rows)), strict=True)
        function, arguments = vmap(function), [*map(np.stack, columns)]
    return (
        function,
        arguments,
        one_of(UNROLLINGS),
        f"{program.steps} {program.shapes} {modes} {rows}",
    )


@pytest.mark.parametrize("seed", range(60 * EFFORT))
def test_eager_mode_the_interpreter_and_the_kernel_agree(seed):
    function, arguments, unrolling, description = draw(seed)
    print(description, unrolling)
    expected, bits = function(*arguments), set()
    tolerance = 1e-10 if arguments[0].dtype == np.float64 else 2e-3

    def check(found):
        for one, other in zip(found, expected, strict=True):
            assert np.asarray(one).dtype == other.dtype
            assert_close(one, other, tolerance)

    with scheduled(unrolling, chunked=seed % 3 > 0):
        if sum(math.prod(x.shape) for x in arguments) < 1500:
            with interpreted():
                check(jit(function)(*arguments))
        with guarded():
            compiled = jit(function)
            for threads in (1, 2, 3):
                autodiff.set_num_threads(threads)
                check(found := compiled(*arguments))
                bits.add(b"".join(each.tobytes() for each in found))
    assert len(bits) == 1

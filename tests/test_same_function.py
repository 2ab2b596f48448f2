"""A random program has one value: on plain arrays, on tensors, under `jit` and under `@njit`.

Set AUTODIFF_SEEDS to a range such as 100:400 to try other programs.
"""

import os

import numba
import numpy as np
import pytest
from random_programs.sources import SHAPES, define, source

from autodiff.core.errors import TraceError, UnsupportedError
from autodiff.func import jit, traceable, value_and_grad, vmap

SEEDS = range(*map(int, os.environ.get("AUTODIFF_SEEDS", "0:48").split(":")))


def arguments(seed):
    """Every third matrix is in Fortran's order, and every fourth vector is strided."""
    random = np.random.default_rng(seed)
    x, y = (random.uniform(-1, 1, shape) for shape in SHAPES)
    return x if seed % 3 else np.asfortranarray(x), y if seed % 4 else np.repeat(y, 2)[::2]


def on_tensors(f, traced, seed):
    directions = [np.random.default_rng(at).normal(size=SHAPES[at]) for at in range(2)]

    def moved(step):
        arrays = arguments(seed)
        for array, direction in zip(arrays, directions, strict=True):
            array += step * direction
        return f(*arrays)

    value, gradients = value_and_grad(traced, (0, 1))(*arguments(seed))
    assert value == pytest.approx(moved(0), abs=1e-11)
    slope = sum(map(np.vdot, gradients, directions))
    assert slope == pytest.approx((moved(1e-6) - moved(-1e-6)) / 2e-6, rel=1e-6, abs=1e-7)


def compiled(f, traced, seed):
    """The later calls take other branches, and meet a trace that was made for another layout."""
    function = jit(traced)
    for each in range(seed, seed + 2):
        assert function(*arguments(each)) == pytest.approx(f(*arguments(each)), abs=1e-11)


def mapped(f, traced, seed):
    x, y = map(np.stack, zip(*(arguments(seed + at) for at in range(3)), strict=True))
    assert vmap(traced)(x, y) == pytest.approx(list(map(f, x, y)), abs=1e-11)


def count_answers(checks, seeds, length, for_numba=False):
    answers = 0
    for seed in seeds:
        text = source(seed, length, for_numba)
        f = define(text, numba.njit) if for_numba else define(text)
        try:
            for check in checks:
                check(f, f if for_numba else traceable(f), seed)
        except (TraceError, UnsupportedError):
            continue
        except Exception as error:
            error.add_note(f"Seed {seed}:\n{text}")
            raise
        answers += 1
    return answers


@pytest.mark.parametrize(
    ("check", "stride", "length"), [(on_tensors, 1, 20), (mapped, 2, 12), (compiled, 12, 6)]
)
def test_numpy_programs(check, stride, length):
    assert count_answers([check], SEEDS[::stride], length) >= 0.75 * len(SEEDS[::stride])


def test_numba_programs():
    seeds = SEEDS[1::24]
    assert count_answers([on_tensors, compiled], seeds, 6, for_numba=True) > 0.5 * len(seeds)

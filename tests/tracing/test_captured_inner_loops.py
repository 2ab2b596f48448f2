"""How a captured loop inside another is compiled: its totals, and its ragged rows."""

import differences
import numba
import numpy as np
import pytest
from captured_checks import SAMPLES
from differences import assert_close

from autodiff.compiler.passes import stages, totals
from autodiff.func import grad, jit, traceable

MATRIX = np.random.default_rng(1).normal(size=(100, 12)) / 3
PLACES = np.random.default_rng(2).integers(0, 100, (12, 5))


def two_inner_loops(x):
    w = MATRIX @ x
    z = np.sin(w).reshape(10, 10)
    u = x[0]
    for i in range(len(x)):
        for j in range(5):
            u = np.sin(u + w[PLACES[i, j]] * z[j, i % 10])
        for j in range(4):
            u = np.sin(u * w[j] + z[i % 7, j])
    return u


def inner_while(x):
    w = MATRIX @ x
    u = x[0]
    for i in range(len(x)):
        k = 0
        while k < 20 * x[i]:
            u = np.sin(u + w[k + i])
            k += 1
    return u


@pytest.mark.usefixtures("reasons")
@pytest.mark.parametrize("f", [two_inner_loops, inner_while])
def test_an_inner_loop_adds_to_the_outer_loops_gradient(f, monkeypatch):
    changes = []

    def watched(body):
        changes.append((found := totals.continue_totals(body)) is not body)
        return found

    monkeypatch.setattr(stages, "continue_totals", watched)
    assert_close(jit(grad(traceable(f)))(SAMPLES[2]), differences.jacobian(f, SAMPLES[2]), 1e-6)
    assert any(changes)


def test_long_ragged_rows_are_taken_in_order():
    @numba.njit
    def f(x, pointers, columns):
        total = 0.0
        for i in range(len(pointers) - 1):
            for column in columns[pointers[i] : pointers[i + 1]]:
                total += x[column] * x[i]
        return total

    random = np.random.default_rng(0)
    x, counts = random.normal(size=5000), random.integers(0, 6, 5000)
    rows, columns = np.repeat(np.arange(5000), counts), random.integers(0, 5000, counts.sum())
    expected = np.bincount(rows, x[columns], 5000) + np.bincount(columns, x[rows], 5000)
    assert_close(jit(grad(f))(x, np.cumsum([0, *counts]), columns), expected)

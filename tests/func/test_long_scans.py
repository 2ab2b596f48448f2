"""What a long `scan` saves, moves out of its loop, and changes in place."""

import numpy as np
import pytest
from differences import assert_close

from autodiff.control import reverse_scan
from autodiff.func import grad, hessian, jit, scan, value_and_grad, vmap

random = np.random.default_rng(0)


def unrolled(step, carry, entries, reverse=False):
    results = []
    for entry in entries[:: -1 if reverse else 1]:
        carry, result = step(carry, entry)
        results.append(result)
    return carry, np.stack(results[:: -1 if reverse else 1])


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("length", [36, 37])
def test_checkpoints_change_no_derivative(length, reverse, monkeypatch):
    def loss(p, forces, loop=scan):
        def step(state, force):
            before, u = state
            return (u, np.sin(2 * u - before + p * force)), np.sum(u * force)

        (_, last), path = loop(step, (p, p * p), forces, reverse=reverse)
        return np.sum(last**2) + np.sum(np.cos(path) * np.arange(length))

    def derivatives(loop):
        return lambda p, f: [*grad(loss, (0, 1))(p, f, loop), hessian(loss)(p, f, loop)]

    arguments = random.uniform(0.1, 0.3, 3), random.normal(size=(length, 3)) / 9
    expected, sizes = derivatives(unrolled)(*arguments), []
    in_segments = reverse_scan._in_segments
    monkeypatch.setattr(reverse_scan, "MOST_SAVED_BYTES", 500)
    monkeypatch.setattr(
        reverse_scan, "_in_segments", lambda *x: sizes.append(x[-1]) or in_segments(*x)
    )
    # The graph for 37 steps holds that for 36, and a loop over the one that is left.
    for function in [derivatives(scan), jit(derivatives(scan))][: 1 + (length == 37)]:
        for found, wanted in zip(function(*arguments), expected, strict=True):
            assert_close(found, wanted, 1e-10)
    assert sizes


def written(y, index, value):
    y = y.copy()
    y[index] = value
    return y


def recurrence(x, loop=scan):
    def step(y, i):
        return written(y, i, np.sin(y[i - 1]) * y[i] + x[i]), y[0]

    return np.sum(loop(step, x * x, np.arange(1, len(x)))[0] ** 2)


@pytest.mark.parametrize("shape", [(70,), (40, 9)])
def test_indexed_writes_are_in_place_in_both_passes(shape):
    x, function = random.normal(size=shape), jit(value_and_grad(recurrence))
    expected = value_and_grad(recurrence)(x, unrolled)
    for found, wanted in zip(function(x), expected, strict=True):
        assert_close(found, wanted)
    assert "copied" not in str(function.explain(x))
    assert_close(jit(vmap(grad(recurrence)))(np.stack([x, -x] * 3))[2], expected[1])


def test_a_write_under_a_later_reader_copies_and_says_so():
    def both(x, order):
        def step(y, i):
            new = written(y, i, y[i] + 1)
            return new, np.sum(y - new)

        return scan(step, x, order)

    x, order = np.zeros(50), random.integers(50, size=30)
    last, changes = jit(both)(x, order)
    np.testing.assert_array_equal(last, np.bincount(order, minlength=50))
    np.testing.assert_array_equal(changes, -np.ones(30))
    assert "copied" in str(jit(both).explain(x, order))


def test_the_products_of_a_recurrent_network_leave_its_loop():
    def loss(weights, inputs, loop=scan):
        def step(h, x):
            return np.tanh(weights[0] @ h + weights[1] @ x), np.sum(h)

        return np.sum(loop(step, np.zeros(64), inputs)[1] ** 2)

    arguments = tuple(random.normal(size=(2, 64, 64)) / 9), random.normal(size=(70, 64))
    gradient = jit(grad(loss))
    assert_close(gradient(*arguments), grad(loss)(*arguments, unrolled), 1e-10)
    # The inputs' products, and each weight's gradient.
    assert gradient.explain(*arguments).unfused == [("contract", "BLAS")] * 3


def test_a_value_and_its_gradient_share_one_forward_loop():
    def loss(rate):
        return scan(lambda x, _: (np.sin(x * rate), None), 1.0, length=99)[0] ** 2

    assert str(jit(value_and_grad(loss)).explain(0.9)).count("in order") == 2

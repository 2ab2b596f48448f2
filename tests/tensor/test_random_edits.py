"""Random programs of views, edits and assignments, against NumPy and finite differences."""

import gc
import random

import numpy as np
import pytest
from differences import assert_close, slope

import autodiff
from autodiff.core.graph import history
from autodiff.func import grad, hvp, jvp, vmap

SHAPES = [(90,), (40, 3), (9, 11), (3, 5, 6)]
VIEWS = [
    np.transpose,
    np.flip,
    np.ravel,
    lambda a: a[None],
    lambda a: np.moveaxis(a, 0, -1),
    lambda a: np.array_split(a, 2)[0],
    lambda a: np.diagonal(a) if a.ndim > 1 else np.broadcast_to(a, (2, len(a))),
    lambda a: np.lib.stride_tricks.sliding_window_view(a, min(2, len(a)), 0),
    lambda a: a.copy(),
]


def run(seed, x):
    """Mostly small edits, so that queues stay open across the other steps."""
    number = random.Random(seed).randrange
    arrays, seen = [x * 1], []
    # The same views of a plain array, which tell what may be written.
    twins = [np.zeros(x.shape)]

    def entry(a):
        return tuple(number(-n, n) for n in a.shape)

    def basic(a):
        return tuple(
            slice(number(n), None, [1, 2, -1, -3][number(4)]) if number(3) == 0 else number(n)
            for n in a.shape[: 1 + number(a.ndim)]
        )

    def scattered(a):
        return tuple(
            np.array([number(-n, n) for _ in range(3)]) for n in a.shape[: 1 + number(a.ndim)]
        )

    for _ in range(120):
        chosen, action = number(len(arrays)), number(24)
        a, twin, other = arrays[chosen], twins[chosen], arrays[number(len(arrays))]
        value = np.sin(other[entry(other)] + x[entry(x)])
        if action == 0:
            view = VIEWS[number(len(VIEWS))]
            arrays.append(view(a))
            twins.append(view(twin))
        elif action == 1 and twin[key := basic(a)].ndim:
            arrays.append(a[key])
            twins.append(twin[key])
        elif action < 5 or not twin.flags.writeable:
            seen.append(np.sin(a[[entry, basic, scattered][number(3)](a)]))
        elif action == 5:
            a[basic(a)] *= value
        elif action == 6:
            a[scattered(a)] += value
        elif action == 7:
            np.add.at(a, scattered(a), value)
        elif action == 8:
            a[number(len(a))] = a[number(len(a))]
        elif action == 9:
            a[number(len(a))] = np.cos(a[number(len(a))]) * value
        elif action == 10:
            a[basic(a)] = 0.25
        elif action == 11 and number(3) == 0:
            a[a > 0.8123] = value
        elif action == 12:
            a.flat[number(a.size)] = value
        elif action < 17:
            a[entry(a)] -= value
        else:
            a[entry(a)] = value
    return np.concatenate(arrays + seen, axis=None)


@pytest.mark.parametrize("seed", range(16))
def test_a_random_program(seed):
    x, direction = np.random.default_rng(seed).uniform(-1, 1, (2, *SHAPES[seed % 4]))
    direction /= 100

    def program(x):
        return run(seed, x)

    def loss(x):
        return np.sum(np.sin(program(x)))

    value, tangent = jvp(program, (x,), (direction,))
    assert_close(value, expected := program(x))
    assert_close(vmap(program)(np.stack([x, -x])), [expected, program(-x)])
    assert_close(tangent, slope(lambda h: program(x + h * direction)), 1e-9)
    assert_close(np.sum(grad(loss)(x) * direction), np.cos(value) @ tangent)
    assert_close(hvp(loss)(x, direction), slope(lambda h: grad(loss)(x + h * direction)), 1e-9)


def test_a_tensor_that_a_loop_filled_has_its_own_gradient():
    x = autodiff.to_tensor(np.arange(100.0), stop_gradient=False)
    out = np.zeros_like(x)
    for _ in range(2):
        for i in range(100):
            out[i] = x[i] * 2
        (found,) = autodiff.grad(out[7] * out[9], out)
        assert (found[7].item(), found[9].item(), found.sum().item()) == (18, 14, 32)


def test_a_gradient_that_would_miss_reads_is_refused():
    x = autodiff.to_tensor(np.ones(100), stop_gradient=False)
    out = x * 1
    for i in range(1, 100):
        out[i] = out[i - 1] * 2
    with pytest.raises(RuntimeError, match=r"t\.copy\(\)"):
        autodiff.grad(out[7], out)


def test_adding_at_a_few_entries_computes_a_few():
    def entries_computed(n):
        x = autodiff.to_tensor(np.ones(n), stop_gradient=False)
        out = np.zeros_like(x)
        for i in range(n):
            np.add.at(out, [i, i - 1, i], x[i])
        assert out.tolist() == [3] * n
        return sum(node.size for node in history([out.node], lambda node: True))

    assert entries_computed(400) < 4.5 * entries_computed(100)


@pytest.mark.parametrize("switch", [gc.enable, gc.disable])
def test_a_long_walk_leaves_the_cycle_collector_as_it_was(switch):
    switch()
    try:
        assert grad(sum)(np.ones(6000)).tolist() == [1] * 6000
        assert gc.isenabled() == (switch is gc.enable)
    finally:
        gc.enable()

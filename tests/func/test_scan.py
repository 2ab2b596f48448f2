"""`scan` gives what the Python loop gives, under every transform."""

import numpy as np
import pytest
from differences import assert_close, jacobian

import autodiff
from autodiff.compiler import pipeline
from autodiff.core import trees
from autodiff.func import grad, hessian, jacfwd, jacrev, jit, scan, stop_gradient, vmap

random = np.random.default_rng(0)
W, FORCES = random.normal(size=(20, 20)) / 5, random.normal(size=(6, 20))


def unrolled(f, carry, xs=None, length=None, reverse=False):
    leaves, nesting = trees.flatten(xs)
    steps = range(len(leaves[0]) if leaves else length)[:: -1 if reverse else 1]
    ys = {}
    for step in steps:
        carry, ys[step] = f(carry, trees.unflatten(nesting, [leaf[step] for leaf in leaves]))
    return carry, None if ys[0] is None else np.stack([ys[step] for step in sorted(ys)])


def pendulum(loop, p):
    def step(state, _):
        speed = state["speed"] - 0.1 * p[2] * np.sin(state["angle"])
        return {"angle": state["angle"] + 0.1 * speed, "speed": speed}, speed * state["angle"]

    last, path = loop(step, {"angle": p[0], "speed": p[1]}, length=5)
    return last["angle"] ** 2 + np.sum(path**2)


def backwards(loop, p):
    def step(carry, x):
        total, count = carry
        return (total * np.cos(x[0]) + x[1] * count, count + 1), total

    (total, _), path = loop(step, (0, 1), (p * p, np.array([1.0, 2, 3])), reverse=True)
    return total + path[0] * path[1]


def network(loop, p):
    def step(carry, force):
        return (np.tanh(W @ carry[0] * p[0] + force) + carry[1], carry[0][::-1]), carry[1]

    (last, _), path = loop(step, (np.ones(20), p[1] * W[0]), FORCES * p[2])
    return np.sum(last**2) + np.sum(np.sin(path[2:]))


def nested(loop, p):
    def outer(a, x):
        return loop(lambda b, y: (np.sin(b * x + y * a), None), a, p)[0], None

    return loop(outer, 0.5, p[:2])[0]


def guarded(loop, p):
    p = p if isinstance(p, autodiff.Tensor) else autodiff.to_tensor(p)

    def step(carry, index):
        x = carry[0] - p[index]
        return (np.where(x > 0, np.sqrt(x), x * x), carry[1] + np.log(-1.0 - x * x)), None

    return loop(step, (p[0], 0.0), np.array([1, 2, -1, 0]))[0][0]


PROGRAMS = [pendulum, backwards, network, nested, guarded]
POINTS = random.uniform(0.3, 1, (3, 3))


def derivatives(f):
    return lambda p: [f(p), grad(f)(p), jacfwd(f)(p), hessian(f)(p), jacrev(jacrev(f))(p)]


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("program", PROGRAMS)
def test_every_mode_agrees_with_the_unrolled_loop(program):
    looped, plain = (
        derivatives(lambda p, loop=loop: program(loop, p)) for loop in (scan, unrolled)
    )
    expected = vmap(plain)(POINTS)
    assert_close(expected[1][0], jacobian(lambda p: program(unrolled, p), POINTS[0]), 1e-6)
    for found, wanted in zip(vmap(looped)(POINTS), expected, strict=True):
        assert_close(found, wanted)
    for found, wanted in zip(jit(vmap(looped))(POINTS), expected, strict=True):
        assert_close(found, wanted)
    for found, wanted in zip(looped(POINTS[0]), expected, strict=True):
        assert_close(found, wanted[0])


@pytest.mark.parametrize("size", [3, 3000])
def test_the_gradient_of_a_batch_of_loops(size):
    starts = random.normal(size=(size, 3))

    def loss(gain, loop):
        return np.sum(vmap(lambda p: pendulum(loop, p * gain))(starts))

    assert_close(jit(grad(loss), 1)(0.9, scan), grad(loss)(0.9, unrolled), 1e-10)


def test_third_order():
    def third(loop):
        return jacrev(jacfwd(jacrev(lambda p: pendulum(loop, p))))

    assert_close(jit(third(scan))(POINTS[0]), third(unrolled)(POINTS[0]))


def test_the_code_does_not_grow_with_the_steps(monkeypatch):
    sizes = []
    for length in (100, 100_000):
        monkeypatch.setattr(pipeline, "kernels", {})

        def growth(rate, length=length):
            return scan(lambda x, _: (x * (1 + rate / length), None), 1.0, length=length)[0]

        assert_close(jit(grad(growth))(0.5), (1 + 0.5 / length) ** (length - 1), 1e-9)
        sizes.append(sum(kernel.facts.size for kernel in pipeline.kernels.values()))
    assert 0 < sizes[0] == sizes[1]


@pytest.mark.parametrize("wrap", [lambda f: f, jit])
def test_edges(wrap):
    def total(xs):
        return scan(lambda carry, x: (carry + x, (carry, None)), 0, xs)

    last, (sums, nothing) = wrap(total)(np.float32([1, 2, 3]))
    assert (last, last.dtype, sums.tolist(), nothing) == (6, np.float32, [0, 1, 3], None)
    last, (sums, _) = wrap(total)(np.zeros(0))
    assert (last, sums.shape) == (0, (0,))
    assert wrap(lambda x: scan(lambda c, x: (c, x * x), None, x)[1])(np.arange(3)).tolist() == [
        0,
        1,
        4,
    ]
    assert (
        wrap(grad(lambda a: scan(lambda c, _: (c * stop_gradient(a), None), a, length=3)[0]))(2.0)
        == 8
    )
    with pytest.raises(IndexError):
        wrap(lambda x, at: scan(lambda c, i: (c + autodiff.to_tensor(x)[i], None), 0.0, at))(
            np.ones(2), np.arange(3)
        )


def test_a_captured_live_tensor_gets_its_gradient():
    rate = autodiff.to_tensor(2.0, stop_gradient=False)
    scan(lambda x, _: (x * rate, None), 1.0, length=3)[0].backward()
    assert rate.grad == 12


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ((lambda c, x: (c, x), 0.0), ValueError, "pass length="),
        ((lambda c, x: (c, x), 0.0, np.ones(2), 3), ValueError, "one number of steps"),
        ((lambda c, x: (c, x), 0.0, 1.0), ValueError, "one number of steps"),
        ((lambda c, x: c, 0.0, np.ones(2)), TypeError, "must return a pair"),
        ((lambda c, x: (c + x, None), 0.0, np.ones((2, 2))), TypeError, "Give init that shape"),
        ((lambda c, x: (c[0], None), (0.0, 0.0), np.ones(2)), ValueError, "must be nested as"),
        ((lambda c, x: (c if x else -c, None), 0.0, np.ones(2)), TypeError, "inside scan"),
    ],
)
def test_errors(arguments, error, words):
    with pytest.raises(error, match=words):
        scan(*arguments)

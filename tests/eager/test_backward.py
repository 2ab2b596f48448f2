"""`backward`, `.grad` and hooks."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from autodiff import TraceError, backward, func, grad, no_grad, to_tensor

X = np.array([1.0, 2.0])


def live(data=X):
    return to_tensor(data, stop_gradient=False)


def test_grad_accumulates_and_earlier_references_never_change():
    x = live()
    x.clear_grad()
    assert (x.grad, x.gradient()) == (None, None)
    (x * x).backward()
    first, y = x.grad, x * 3
    backward([y, y, x, x.detach()], [None, live(), X, None])
    assert_array_equal(x.gradient(), 2 * X + 3 + 3 * X + X)
    assert x.grad.stop_gradient
    assert (x.is_leaf, y.is_leaf, y.detach().is_leaf, y.grad) == (True, False, True, None)
    x.clear_grad()
    assert_array_equal([first, x.grad], [2 * X, [0, 0]])
    x.clear_gradient(set_to_zero=False)
    assert x.grad is None
    x.grad = live()
    x.backward()
    assert_array_equal(x.grad, X + 1)
    x.grad = None
    assert x.grad is None


def test_a_training_loop_finds_the_least_squares_fit():
    random = np.random.default_rng(0)
    a, b = random.normal(size=(20, 2)), random.normal(size=20)
    parameters, calls = [live(), live(0.0)], []
    parameters[0].register_hook(calls.append)
    for _ in range(250):
        np.sum((a @ parameters[0] + parameters[1] - b) ** 2 / 20).backward()
        with no_grad():
            for p in parameters:
                p -= 0.3 * p.grad
                p.clear_grad()
    expected = np.linalg.lstsq(np.c_[a, np.ones(20)], b)[0]
    assert_allclose(np.hstack([p.numpy() for p in parameters]), expected, rtol=1e-9)
    assert len(calls) == 250


def test_a_leaf_keeps_its_grad_through_set_value_and_a_pause():
    x = live()
    y = x * x
    x.set_value(X * 10)
    x.stop_gradient = True
    y.backward()
    x += 1
    x.stop_gradient = False
    (x * x).backward()
    assert_array_equal(x.grad, 2 * X + 2 * (10 * X + 1))


def test_a_retained_gradient_is_the_latest_after_all_hooks():
    x, v = live(), live()
    y = x * x
    for tensor in (x, y, x.detach()):
        tensor.retain_grads()
    y.register_hook(lambda g: 2 * g)
    (y * 5).backward(retain_graph=True)
    assert_array_equal([y.grad, x.grad], [[10, 10], 20 * X])
    grad(y * x, x, v, create_graph=True)
    assert_array_equal(x.grad, 20 * X)
    assert_array_equal(y.grad.numpy(), 2 * X * X)
    assert_array_equal(grad(y.grad, [x, v]), [2 * X, 2 * X])


@pytest.mark.parametrize("view", [False, True])
def test_retention_follows_an_edit(view):
    y = live(np.ones(200)) * 1
    watched = y[:100] if view else y
    watched.retain_grads()
    for index in range(10):
        y[index] *= 2
    (watched[0] + 3 * watched.sum()).backward()
    assert_array_equal(watched.grad[:3], [4, 3, 3])


def test_hooks_chain_once_a_pass_on_the_whole_gradient():
    x, other, seen = live(), live(), []
    y = x * x
    y.register_hook(lambda g: seen.append(g.tolist()))
    handle = y.register_hook(lambda g: g + 1)
    y.register_hook(lambda g: g.numpy() * 2)
    x.register_hook(lambda g: -g)
    other.register_hook(lambda g: seen.append("skipped"))
    z = y + y * 2 + other
    assert_array_equal(grad(z, [y, x], retain_graph=True), [[8, 8], -16 * X])
    assert (handle.remove(), handle.remove()) == (True, False)
    assert_array_equal(grad(z, x)[0], -12 * X)
    assert seen == [[3, 3]] * 2


def test_a_hook_is_recorded_and_fires_again_at_the_next_order():
    x = live()
    y = x * 1
    y.register_hook(lambda g: 2 * g)
    assert_array_equal(grad(grad(y * y, x, create_graph=True), x)[0], [8, 8])


def test_a_hook_that_only_looks_keeps_unselected_entries_out():
    x, seen = live([0.0, 4.0]), []
    y = np.sqrt(x)
    y.register_hook(seen.append)
    y[1].backward()
    assert_array_equal(x.grad, [0, 0.25])
    assert not np.signbit(seen[0].numpy()).any()


@pytest.mark.parametrize("transform", [func.jacrev, func.jacfwd])
def test_jacobians_pass_through_hooks(transform):
    def hooked(x):
        y = x * x
        y.register_hook(lambda g: g[::-1] * X)
        return y

    assert_array_equal(transform(hooked)(X), [[0, 8], [2, 0]])


def through(y, hook):
    y.register_hook(hook)
    y.backward()


def lossy(x):
    x.register_hook(lambda g: to_tensor(g.numpy()))
    return x


def inside(transform, action):
    return transform(func.grad(lambda x: action(x) or x.sum()))(X)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda y: backward([y], [X, X]), ValueError, "2 entries for 1"),
        (lambda y: backward(y, np.ones(3)), ValueError, "shape"),
        (lambda y: backward([X]), TypeError, "ndarray"),
        (lambda y: y.backward(np.ones(3)), ValueError, "shape"),
        (lambda y: y.backward("ones"), TypeError, "str"),
        (lambda y: y.backward(retain_graph=None), TypeError, "retain_graph"),
        (lambda y: y.backward() or y.backward(), RuntimeError, "released"),
        (lambda y: setattr(y, "grad", np.ones(3)), ValueError, "shape"),
        (lambda y: y.clear_gradient(0), TypeError, "set_to_zero"),
        (lambda y: y.register_hook(3), TypeError, "function"),
        (lambda y: y.detach().register_hook(print), RuntimeError, "stop_gradient"),
        (lambda y: through(y, lambda g: 1.0), ValueError, "hook's result has shape"),
        (lambda y: through(y, lambda g: g[:1]), ValueError, "hook's result has shape"),
        (lambda y: through(y, lambda g: "g"), TypeError, "hook's result"),
        (lambda y: through(y, lambda g: {}["mine"]), KeyError, "mine"),
        (lambda y: func.jacfwd(lossy)(X), RuntimeError, "Forward mode needs a hook"),
        (lambda y: inside(func.vmap, lambda x: x.register_hook(id)), TraceError, "custom_jvp"),
        (lambda y: inside(func.jit, lambda x: x.retain_grads()), TraceError, "custom_jvp"),
        (lambda y: inside(func.jit, lambda x: x.backward()), TraceError, "custom_jvp"),
    ],
)
def test_mistakes(call, error, words):
    with pytest.raises(error, match=words):
        call(live() * 2)


def test_paddles_methods():
    x = live()
    y = x.unsqueeze(0).exp().log().pow(2).sum(1, keepdim=True).cast("float32")
    assert (y.dim(), y.numel(), y.shape, y.dtype) == (2, 1, (1, 1), np.float32)
    assert_allclose(grad(y, x)[0], 2 * X, rtol=1e-14)
    assert_array_equal(x.detach().zero_(), [0, 0])

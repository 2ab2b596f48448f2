"""`PyLayer`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from autodiff import PyLayer, TraceError, func, grad, is_grad_enabled, no_grad, to_tensor

X = np.array([1.0, 2.0])


def live():
    return to_tensor(X, stop_gradient=False)


def layer(forward=lambda ctx, x: x * 2, backward=lambda ctx, g: g * 2):
    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type("Mine", (PyLayer,), methods).apply


class Product(PyLayer):
    """x * exp(x), from a saved argument and a saved result."""

    @staticmethod
    def forward(ctx, x):
        y = to_tensor(x.numpy() * np.exp(x.numpy()))
        ctx.save_for_backward(x, y)
        return y

    @staticmethod
    def backward(ctx, g):
        x, y = ctx.saved_tensor()
        return g * (y + y / x)


class Stashed(PyLayer):
    @staticmethod
    def forward(ctx, x):
        ctx.x, ctx.y = x, x * np.exp(x)
        return ctx.y

    @staticmethod
    def backward(ctx, g):
        return g * (ctx.y + ctx.y / ctx.x)


@pytest.mark.parametrize("kind", [Product, Stashed])
def test_saved_arguments_and_results_give_every_order_despite_edits(kind):
    x = live()
    a = x * 1
    y = kind.apply(a)
    d = y * 1
    a += 1
    y[0] = 0
    for order in range(1, 5):
        (d,) = grad(d, x, create_graph=True)
        assert_allclose(d.numpy(), (X + order) * np.exp(X), rtol=1e-12)


def test_a_saved_result_is_the_result():
    x = live()
    y = Product.apply(x)
    assert_allclose(grad(grad(y, x, create_graph=True), y)[0], 1 + 1 / X, rtol=1e-14)


@pytest.mark.parametrize("outer", [func.jacfwd, func.jacrev])
@pytest.mark.parametrize("inner", [func.jacfwd, func.jacrev])
def test_jacobians_nest(outer, inner):
    assert_allclose(inner(Product.apply)(X), np.diag((X + 1) * np.exp(X)), rtol=1e-14)
    found = outer(inner(lambda x: Product.apply(x).sum()))(X)
    assert_allclose(found, np.diag((X + 2) * np.exp(X)), rtol=1e-14)


@pytest.mark.parametrize("materialize", [True, False])
def test_arguments_and_results_keep_their_form(materialize):
    seen = []

    def forward(ctx, x, factor, frozen, *, y):
        assert not is_grad_enabled()
        ctx.set_materialize_grads(materialize)
        flag = x + frozen
        ctx.mark_non_differentiable(flag)
        return [x * factor, "text", y * 5, flag, x.astype(int)]

    def backward(ctx, *grads):
        seen.extend([is_grad_enabled(), *(None if g is None else g.tolist() for g in grads)])
        return grads[0] * 3, None, None

    x, y = live(), live()
    a, text, b, flag, whole = result = layer(forward, backward)(x, 3, to_tensor(X), y=y)
    assert (type(result), text) == (list, "text")
    assert [each.stop_gradient for each in (a, b, flag, whole)] == [False, False, True, True]
    a.backward()
    assert seen == [False, [1, 1], *[[0, 0] if materialize else None] * 3]
    assert (x.grad.tolist(), y.grad) == ([3, 3], None)


def test_blocking_one_result_leaves_the_other_open():
    both = layer(lambda ctx, x: (x * 2, x * 3), lambda ctx, g, h: g * 2 + h * 3)
    x = live()
    a, b = both(x)
    assert_array_equal(grad(a + b, x, no_grad_vars=a)[0], [3, 3])
    assert_array_equal(func.jvp(both, (X,), (X,))[1], [2 * X, 3 * X])


def test_results_are_stopped_without_recording_or_a_live_argument():
    with no_grad():
        assert Product.apply(live()).stop_gradient
    assert Product.apply(to_tensor(X)).stop_gradient


plain = layer(backward=lambda ctx, g: to_tensor(g.numpy() * 2))
partly_plain = layer(backward=lambda ctx, g: g + 1e-6 * g.numpy())
pair = layer(lambda ctx, x, y: x + y, lambda ctx, g: (g, g))


def test_a_backward_on_plain_arrays_serves_reverse_jacobians():
    assert_array_equal(func.jacrev(plain)(X), 2 * np.eye(2))


def twice(y):
    y.backward()
    y.backward()


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: layer(backward=lambda c, g: (g, g))(x).backward(), ValueError, "2 gradients"),
        (lambda x: layer(backward=lambda c, g: "g")(x).backward(), ValueError, "is a str"),
        (lambda x: layer(backward=lambda c, g: g[:1])(x).backward(), ValueError, "shape"),
        (lambda x: layer(backward=lambda c, g: {}["mine"])(x).backward(), KeyError, "mine"),
        (lambda x: pair(x, x.detach()).backward(), ValueError, "Gradient 1 .*stop_gradient"),
        (lambda x: layer(lambda c, x: x.numpy())(x), ValueError, "no tensor"),
        (lambda x: layer(lambda c, x: x)(x), ValueError, "unchanged"),
        (lambda x: layer(lambda c, x: x.zero_())(x), ValueError, "in place"),
        (lambda x: layer(lambda c, x: (x * 1, [x * 1]))(x), TypeError, "nested"),
        (lambda x: layer()([x]), TypeError, "container"),
        (lambda x: PyLayer.apply(x), TypeError, "no forward"),
        (lambda x: twice(layer()(x)), RuntimeError, "released"),
        (lambda x: func.jvp(plain, (X,), (X,)), RuntimeError, "outside tensor operations"),
        (lambda x: func.hessian(lambda x: plain(x).sum())(X), RuntimeError, "outside tensor"),
        (lambda x: func.jacfwd(partly_plain)(X), RuntimeError, "Forward mode needs Mine"),
        (lambda x: func.vmap(layer())(X), TraceError, "custom_jvp"),
        (lambda x: func.jit(layer())(X), TraceError, "custom_jvp"),
        (lambda x: func.vmap(func.vjp(layer(), X)[1])(np.eye(2)), TraceError, "custom_jvp"),
    ],
)
def test_mistakes(call, error, words):
    with pytest.raises(error, match=words):
        call(live())

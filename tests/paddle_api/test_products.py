import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff as ad

X, V = np.array([1.0, 2.0]), np.array([3.0, -1.0])


def live(x):
    return ad.to_tensor(x, stop_gradient=False)


@pytest.mark.parametrize("product", [ad.vjp, ad.jvp])
def test_a_tensor_gives_a_tensor_and_the_default_seed_is_ones(product):
    y, found = product(lambda x: x**3, X)
    assert_allclose(y, X**3)
    assert_allclose(found, 3 * X**2)
    assert_allclose(product(lambda x: x**3, X, [V])[1], 3 * X**2 * V)


def test_vjp_follows_the_inputs_and_jvp_the_outputs():
    ys, pulled = ad.vjp(lambda x: [x * x, x], [X], [V, V])
    assert type(ys) is list and type(pulled) is tuple
    assert_allclose(pulled[0], 2 * X * V + V)
    assert_allclose(ad.jvp(lambda x, y: x * y, [X, V], [V, X])[1], V * V + X * X)
    assert type(ad.jvp(lambda x: [x], X)[1]) is tuple


def test_each_argument_has_its_own_stand_in():
    x = live(X)
    first, second = ad.vjp(lambda a, b: a * b * b * x, [x, x])[1]
    assert_allclose(first.numpy(), X**3)
    assert_allclose(second.numpy(), 2 * X**3)
    assert x.grad is None and not x.stop_gradient


def test_repeated_outputs_add_and_what_is_unused_is_zero():
    used, unused = ad.vjp(lambda a, b: (a, a), [X, V])[1]
    assert_allclose([used, unused], [[2, 2], [0, 0]])
    assert_allclose(ad.jvp(lambda a: V, X)[1], [0, 0])


@pytest.mark.parametrize("product", [ad.vjp, ad.jvp])
def test_results_stay_differentiable_even_under_no_grad(product):
    x, v = live(X), live(V)
    with ad.no_grad():
        found = product(lambda x: x**3, x, v)[1]
    by_x, by_v = ad.grad(found, [x, v])
    assert_allclose([by_x, by_v], [6 * X * V, 3 * X**2])


def test_vhp():
    x = live(X)
    y, product = ad.vhp(lambda x: np.sum(x**4, keepdims=True), x, V, create_graph=True)
    assert_allclose(y.numpy(), [17])
    assert_allclose(ad.grad(product, x)[0], 24 * X * V)
    assert ad.vhp(lambda x: np.sum(x**4), x)[1].stop_gradient
    linear, unused = ad.vhp(lambda a, b: a.sum(), [X, V], allow_unused=True)[1]
    assert unused is None and not linear.numpy().any()


@pytest.mark.parametrize("product", [ad.vjp, ad.jvp, ad.vhp])
@pytest.mark.parametrize(
    ("func", "xs", "v", "error", "words"),
    [
        (3, X, None, TypeError, "takes a function"),
        (np.sum, "x", None, TypeError, "str was found"),
        (np.sum, [None], None, TypeError, "NoneType was found"),
        (np.sum, X, [None], TypeError, "NoneType was found"),
        (np.sum, [], None, ValueError, "is empty"),
        (np.sum, X, [V, V], RuntimeError, "must have shapes"),
        (np.sum, X, np.ones(3), ValueError, r"shapes \[\(3,\)\]"),
        (lambda x: None, X, None, TypeError, "result of the function"),
    ],
)
def test_errors(product, func, xs, v, error, words):
    with pytest.raises(error, match=words):
        product(func, xs, v)


def test_a_list_of_numbers_is_spread_only_over_several_parameters():
    assert_allclose(ad.vjp(lambda p: p[0] * p[1], [2.0, 3.0])[1].numpy(), [3, 2])
    assert [float(each) for each in ad.vjp(lambda a, b: a * b, [2.0, 3.0])[1]] == [3, 2]

"""grad, value_and_grad, jvp, vjp, hvp and stop_gradient."""

from collections import namedtuple

import differences
import numpy as np
import pytest
from differences import assert_close

from autodiff.func import grad, hvp, jit, jvp, stop_gradient, value_and_grad, vjp, vmap

X, V = np.array([0.3, -1.2, 0.8]), np.array([1.0, 0.5, -2.0])
Layer = namedtuple("Layer", "weights bias")


def energy(x, stiffness=1.0):
    return stiffness * np.sum(np.sin(x) * x[::-1]) + np.exp(x[0] * x[1])


def field(x):
    return np.stack([x[0] * x[1], np.tanh(x[2])])


def test_value_and_gradient():
    value, gradient = value_and_grad(energy)(X, stiffness=2.0)
    assert_close(value, energy(X, 2.0))
    assert_close(gradient, differences.jacobian(lambda x: energy(x, 2.0), X), 1e-10)
    assert_close(grad(energy)(X, 2.0), gradient)


@pytest.mark.parametrize(
    ("argnums", "expected"),
    [(0, 15), (2, 6), (-2, 10), (np.int64(1), 10), ((1,), (10,)), ((2, 0), (6, 15)), ((), ())],
)
def test_argnums(argnums, expected):
    assert grad(lambda a, b, c: a * b * c, argnums)(2.0, 3.0, 5.0) == expected


def test_other_arguments_arrive_untouched():
    options = {"power": 3, "name": "cube"}

    def function(x, given):
        assert given is options
        return x ** given["power"]

    assert grad(function)(2.0, options) == 12


def test_a_gradient_is_nested_like_its_argument():
    def loss(tree):
        return np.sum(tree["layers"][0].weights * V) * tree["layers"][0].bias

    found = grad(loss)({"layers": [Layer(X, 2.0), None], "unused": (V,)})
    assert list(found) == ["layers", "unused"]
    (layer, nothing), (unused,) = found.values()
    assert type(layer) is Layer
    assert nothing is None
    assert_close(layer.weights, 2 * V)
    assert_close(layer.bias, X @ V)
    assert_close(unused, np.zeros(3))


def test_one_array_passed_twice_is_two_arguments():
    first, second = grad(lambda x, y: np.sum(x * y * y), (0, 1))(X, X)
    assert_close(first, X * X)
    assert_close(second, 2 * X * X)


def test_aux_passes_through_every_transform():
    def function(x):
        return x * x, {"double": 2 * x, "note": "text"}

    aux = {"double": 6, "note": "text"}
    assert grad(function, has_aux=True)(3.0) == (6, aux)
    assert value_and_grad(function, has_aux=True)(3.0) == ((9, aux), 6)
    assert jvp(function, (3.0,), (2.0,), has_aux=True) == (9, 12, aux)
    value, pullback, found = vjp(function, 3.0, has_aux=True)
    assert (value, pullback(2.0), found) == (9, (12,), aux)


def test_an_outer_transform_differentiates_aux():
    assert grad(lambda x: grad(lambda y: (y, y**3), has_aux=True)(x)[1])(2.0) == 12


def test_jvp_and_vjp_multiply_by_the_jacobian():
    matrix = differences.jacobian(field, X)
    value, tangent = jvp(field, (X,), (V,))
    assert_close(value, field(X))
    assert_close(tangent, matrix @ V, 1e-10)
    _, pullback = vjp(field, X)
    for seed in (V[:2], V[1:]):
        assert_close(pullback(seed)[0], seed @ matrix, 1e-10)
    assert_close(vmap(pullback)(np.eye(2))[0], matrix, 1e-10)
    assert_close(jit(pullback)(V[:2])[0], V[:2] @ matrix, 1e-10)


def test_seeds_are_nested_like_the_ends_that_they_belong_to():
    def function(tree, z):
        return {"product": tree["a"] * tree["b"], "twice": (z, z), "constant": 1.0}

    primals = ({"a": 2.0, "b": 3.0}, 5.0)
    _, tangent = jvp(function, primals, ({"b": 10.0, "a": 1.0}, 7.0))
    assert tangent == {"product": 23, "twice": (7, 7), "constant": 0}
    seed = {"constant": 9.0, "twice": (1.0, 2.0), "product": 10.0}
    assert vjp(function, *primals)[1](seed) == ({"a": 30, "b": 20}, 3)


@pytest.mark.parametrize("seed", [0.0, -0.0, 2.0])
def test_products_are_differentiable_in_their_seeds(seed):
    assert grad(lambda v: jvp(np.sin, (0.5,), (v,))[1])(seed) == np.cos(0.5)
    assert grad(lambda v: vjp(np.sin, 0.5)[1](v)[0])(seed) == np.cos(0.5)


def test_editing_an_argument_afterwards_does_not_change_the_pullback():
    x, weights = X.copy(), V.copy()
    value, pullback = vjp(lambda x: np.exp(x) * x * weights, x)
    x[:] = weights[:] = value[:] = 0
    assert_close(pullback(np.ones(3))[0], np.exp(X) * (1 + X) * V)


def test_hvp_has_the_signature_of_hessp():
    expected = differences.slope(lambda h: grad(energy)(X + h * V, 2.0))
    assert_close(hvp(energy)(X, V, 2.0), expected, 1e-10)
    assert hvp(lambda p: p["a"] ** 2 * p["b"])({"a": 1.0, "b": 3.0}, {"a": 1.0, "b": 0.0}) == {
        "a": 6,
        "b": 2,
    }


@pytest.mark.parametrize("inside", [lambda f: f, jit, lambda f: lambda x: vmap(f)(x[None])[0]])
def test_stop_gradient_holds_at_every_order(inside):
    function = inside(lambda x: x * x * stop_gradient({"x": [x]})["x"][0])
    assert grad(function)(2.0) == 8
    assert jvp(function, (2.0,), (1.0,)) == (8, 8)
    assert grad(grad(function))(2.0) == 4
    assert jit(grad(grad(grad(function))))(2.0) == 0


def test_python_control_flow_sees_values():
    def function(x):
        while x < 10:
            x = x * x
        return x

    assert grad(function)(2.0) == 32
    assert grad(grad(function))(4.0) == 2
    assert jvp(function, (11.0,), (1.0,)) == (11, 1)

"""jacfwd, jacrev, jacobian and hessian."""

import differences
import numpy as np
import pytest
from differences import assert_close

from autodiff.func import hessian, jacfwd, jacobian, jacrev, jit

X = np.random.default_rng(0).uniform(0.5, 1.5, (2, 3))
every_jacobian = pytest.mark.parametrize("transform", [jacfwd, jacrev, jacobian])
compiled_or_not = pytest.mark.parametrize("finish", [lambda f: f, jit], ids=["plain", "compiled"])
every_function = pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda x: np.sin(x @ x.T), X),
        (lambda x: np.sum(x**3) * x[0, 1], X),
        (lambda x: np.exp(x * X), 0.7),
        (lambda x: x[:1, :1] ** 2 / x[1, 2], X),
        (np.cos, 0.7),
        (lambda x: x, X),
        (lambda x: np.ones(2), X),
        (lambda x: x[:0], X),
    ],
)


@every_jacobian
@every_function
def test_a_jacobian_has_output_axes_first(transform, function, x):
    assert_close(transform(function)(x), differences.jacobian(function, x), 1e-10)


@compiled_or_not
@every_function
def test_a_hessian_is_right_and_exactly_symmetric(function, x, finish):
    found = finish(hessian(function))(x)
    assert_close(found, differences.jacobian(jacfwd(function), x), 1e-9)
    square = np.reshape(found, (-1, np.size(x), np.size(x)))
    np.testing.assert_array_equal(square, square.swapaxes(1, 2))


@every_jacobian
def test_outputs_nest_outside_and_inputs_inside(transform):
    def function(tree, unused, z):
        return {"scaled": tree["v"] * z, "pair": (z * z, tree["s"])}

    found = transform(function, (0, 2))({"v": X[0], "s": 1.0}, "text", 3.0)
    assert_close(found["scaled"][0]["v"], 3 * np.eye(3))
    assert_close(found["scaled"][0]["s"], np.zeros(3))
    assert_close(found["scaled"][1], X[0])
    assert [(tree["s"], z) for tree, z in found["pair"]] == [(0, 6), (1, 0)]


@compiled_or_not
def test_the_blocks_of_a_hessian_in_several_arguments(finish):
    def function(a, b):
        return np.sin(a[0] * b) * np.exp(a @ b[:2])

    whole = differences.jacobian(jacrev(lambda z: function(z[:2], z[2:])), X.ravel()[:5])
    found = finish(hessian(function, (0, 1)))(X.ravel()[:2], X.ravel()[2:5])
    assert_close(np.block([list(row) for row in found]), whole, 1e-9)


@pytest.mark.parametrize("transform", [jacfwd, jacrev, jacobian, hessian])
def test_aux(transform):
    assert transform(lambda x: (x**3, [x + 1]), has_aux=True)(2.0) == (12, [3])


@pytest.mark.parametrize(
    ("transform", "rank"), [(jacfwd, 1), (jacrev, 1), (jacobian, 1), (hessian, 2)]
)
def test_empty_arguments_and_results(transform, rank):
    assert transform(np.sum)(np.zeros(0)).shape == (0,) * rank
    assert transform(lambda x: ())(X) == ()
    assert transform(lambda tree: 1.0)({}) == {}


@pytest.mark.parametrize("transform", [jacfwd, jacrev, jacobian, hessian])
def test_the_function_runs_once(transform):
    calls = []
    transform(lambda x: calls.append(x) or np.sin(x))(X)
    assert len(calls) == 1

"""A branch or entry that was not selected contributes exactly zero, at every order."""

import itertools

import numpy as np
import pytest
from differences import assert_close

from autodiff.func import grad, hessian, jacfwd, jacrev, jit, vmap

POINTS = np.array([-1.0, 0.0, 4.0])
MIXER = np.array([[2.0, 1.0], [1.0, 3.0]])
pytestmark = pytest.mark.filterwarnings("ignore:.*encountered in:RuntimeWarning")


def assigned(x):
    y = np.stack([np.log(x - 9), x**3])
    y[0] = 0
    return np.sum(y)


def through_matrix(x):
    return np.sum(np.where(x > 9, MIXER @ np.stack([np.sqrt(x - 9), 1 / (x - x)]), x**3)) / 2


# Each is x**3 at every point, beside something that is not finite.
CUBES = {
    "where": lambda x: np.where(x > 9, np.sqrt(x - 9), x**3),
    "inside": lambda x: np.where(x > 9, -np.log(x) / x, x) ** 3,
    "product": lambda x: x * np.where(x < 9, x, np.sqrt(-abs(x))) * x,
    "index": lambda x: np.stack([np.sqrt(x), x**3, 1 / x])[1],
    "gather": lambda x: np.sum(np.stack([np.log(x), x**3])[[1, 1]]) / 2,
    "constant": lambda x: x**3 + np.sqrt(np.where(x > 9, x, 0)),
    "empty_sum": lambda x: x**3 + np.sqrt(np.sum(x * np.ones(0))),
    "empty_broadcast": lambda x: x**3 + np.sum(np.sqrt(x) * np.ones(0)),
    "assigned": assigned,
    "matrix": through_matrix,
}


def all_orders(function):
    """For each of orders 1 to 3, the derivative by every sequence of modes."""

    def derivatives(x):
        found = []
        for order in (1, 2, 3):
            for transforms in itertools.product([jacfwd, jacrev], repeat=order):
                derivative = function
                for transform in transforms:
                    derivative = transform(derivative)
                found.append(derivative(x))
        return np.stack(found)

    return derivatives


@pytest.mark.parametrize(
    "over_points",
    [lambda f: lambda xs: np.stack([f(x) for x in xs]), vmap, lambda f: jit(vmap(f))],
    ids=["loop", "vmap", "compiled"],
)
@pytest.mark.parametrize("name", CUBES)
def test_what_is_not_finite_and_not_selected_leaves_no_trace(name, over_points):
    expected = np.stack([3 * POINTS**2] * 2 + [6 * POINTS] * 4 + [np.full(3, 6)] * 8, 1)
    assert_close(over_points(all_orders(CUBES[name]))(POINTS), expected)


@pytest.mark.parametrize("finish", [lambda f: f, jit], ids=["plain", "compiled"])
@pytest.mark.parametrize("transform", [jacfwd, jacrev])
def test_an_infinite_slope_stays_in_its_own_entry(transform, finish):
    found = finish(transform(np.sqrt))(np.array([0.0, 4.0]))
    np.testing.assert_array_equal(found, [[np.inf, 0], [0, 0.25]])
    assert not np.signbit(found).any()


@pytest.mark.parametrize("finish", [lambda f: f, jit], ids=["plain", "compiled"])
def test_an_infinite_curvature_stays_in_its_own_entry(finish):
    found = finish(hessian(lambda x: np.sum(x**1.5)))(np.array([0.0, 4.0]))
    np.testing.assert_array_equal(found, [[np.inf, 0], [0, 0.375]])


@pytest.mark.parametrize("finish", [lambda f: f, jit], ids=["plain", "compiled"])
@pytest.mark.parametrize("transform", [grad, jacfwd])
@pytest.mark.parametrize(
    "function", [lambda x: np.sqrt(x) ** 2, lambda x: -0.0 * np.sqrt(x), lambda x: np.sqrt(-x * 0)]
)
def test_a_zero_from_arithmetic_hides_nothing(function, transform, finish):
    assert np.isnan(finish(transform(function))(0.0))

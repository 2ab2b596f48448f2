"""Transforms inside each other, in any order, and closures over one another's arguments."""

import itertools
import math

import numpy as np
import pytest
from differences import assert_close

from autodiff.func import grad, hessian, jacfwd, jacobian, jacrev, jit, jvp, vjp, vmap


def forward(function):
    return lambda x: jvp(function, (x,), (1.0,))[1]


def reverse(function):
    return lambda x: vjp(function, x)[1](1.0)[0]


def mapped(function):
    """The same function of a scalar, by way of a batch."""
    return lambda x: vmap(function)(np.stack([x + 1, x]))[1]


ORDERS = {grad: 1, forward: 1, jacfwd: 1, hessian: 2, mapped: 0, jit: 0}
SLOPES = [grad, forward, reverse, jacfwd, jacrev, jacobian]


def names(transforms):
    return "-".join(transform.__name__ for transform in transforms)


def wave(x):
    return np.exp(x) * np.sin(x)


def wave_derivative(x, order):
    return math.sqrt(2) ** order * math.exp(x) * math.sin(x + order * math.pi / 4)


@pytest.mark.parametrize("transforms", list(itertools.product(ORDERS, repeat=3)), ids=names)
def test_any_three_transforms(transforms):
    function = wave
    for transform in reversed(transforms):
        function = transform(function)
    found = function(0.4)
    assert type(found) is np.float64
    assert_close(found, wave_derivative(0.4, sum(map(ORDERS.get, transforms))))


def test_seventh_order():
    function = wave
    for transform in [grad, forward, jit, jacrev, mapped, reverse, jacfwd, hessian]:
        function = transform(function)
    assert_close(function(0.4), wave_derivative(0.4, 7))


@pytest.mark.parametrize("between", [lambda f: f, jit, mapped], ids=["plain", "jit", "vmap"])
@pytest.mark.parametrize("pair", list(itertools.product(SLOPES, repeat=2)), ids=names)
def test_perturbations_are_not_confused(pair, between):
    outer, inner = pair
    assert outer(lambda x: x * between(inner(lambda y: x + y))(x))(1.0) == 1
    assert outer(lambda x: x * between(inner(lambda y: x * y))(2.0))(3.0) == 6
    assert outer(lambda x: inner(between(lambda y: x * x * y * y))(x))(2.0) == 24
    assert outer(lambda x: x * inner(between(lambda y: x))(x))(2.0) == 0


def test_a_pullback_made_inside_a_transform_still_depends_on_its_argument():
    def function(x):
        _, pullback = vjp(lambda y: y**3, x)
        return pullback(x)[0] + pullback(1.0)[0]

    assert grad(function)(2.0) == 48
    assert jit(grad(function))(2.0) == 48


@pytest.mark.parametrize("finish", [lambda f: f, jit], ids=["plain", "compiled"])
def test_closures_over_mapped_and_differentiated_values(finish):
    rows, columns = np.array([1.0, 2.0, 3.0]), np.array([0.5, -1.0])
    table = vmap(lambda a: vmap(grad(lambda b: a * b * b))(columns))
    assert_close(finish(table)(rows), 2 * np.outer(rows, columns))
    total = grad(lambda a: np.sum(vmap(lambda b: np.sin(a * b))(columns)))
    assert_close(finish(vmap(total))(rows), np.cos(np.outer(rows, columns)) @ columns)


def test_a_compiled_function_is_not_stale_inside_a_transform():
    held = {}
    function = jit(lambda x: held["factor"] * x)

    def through_closure(factor):
        held["factor"] = factor
        return function(3.0)

    assert through_closure(2.0) == 6
    assert grad(through_closure)(5.0) == 3
    assert_close(vmap(through_closure)(np.arange(2.0)), [0, 3])

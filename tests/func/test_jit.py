"""When jit traces, and what it treats as fixed."""

import numpy as np
import pytest
from differences import assert_close

from autodiff.func import grad, jit, vmap

X = np.array([0.5, 1.5, -2.0])


def counted(function, calls):
    return lambda *args: calls.append(args) or function(*args)


def test_only_a_new_shape_or_dtype_traces_again():
    calls = []
    function = jit(counted(np.square, calls))
    for x, traces in [(X, 1), (X + 1, 1), (X[:2], 2), (X.astype("float32"), 3), (X[::-1], 3)]:
        np.testing.assert_array_equal(function(x), x * x, strict=True)
        assert len(calls) == traces


def test_a_new_batch_size_or_new_weights_trace_nothing():
    calls = []
    function = jit(vmap(counted(np.multiply, calls), (0, None)))
    for size in (3, 0, 40):
        assert_close(function(np.ones((size, 3)), X + size), np.tile(X + size, (size, 1)))
    assert len(calls) == 1


@pytest.mark.parametrize("options", [{"static_argnums": 1}, {"static_argnames": "power"}])
def test_static_arguments_are_plain_values_by_position_or_name(options):
    function = jit(lambda x, power: -x if power == "negate" else x**power, **options)
    assert_close(function(X, 2), X**2)
    assert_close(function(X, 3), X**3)
    assert_close(function(X, power="negate"), -X)
    assert_close(grad(lambda x: np.sum(function(x, 3)))(X), 3 * X**2)


def test_equal_static_values_of_different_types_are_kept_apart():
    function = jit(lambda x, kind: x * len(type(kind).__name__), static_argnums=-1)
    assert [function(1.0, kind) for kind in (1, 1.0, True)] == [3, 5, 4]


def test_captured_arrays_are_frozen_at_the_first_call():
    weights = X.copy()
    function = jit(lambda x: x * weights)
    function(X)
    weights[:] = 0
    assert_close(function(X), X * X)


def test_containers_and_keywords():
    function = jit(lambda tree, *, shift: {"out": [tree["a"] * tree["b"][0] + shift, None]})
    (found, nothing) = function({"a": X, "b": (2,)}, shift=1.0)["out"]
    assert_close(found, 2 * X + 1)
    assert nothing is None


def test_methods():
    class Model:
        def cube(self, x):
            return x**3

        slope = jit(grad(cube, 1), static_argnums=0)

    assert Model().slope(2.0) == 12

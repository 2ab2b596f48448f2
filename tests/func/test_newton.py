"""`implicit_root` with no solver."""

import mpmath
import numpy as np
import pytest
from differences import assert_close

from autodiff.func import grad, hessian, implicit_root, jacobian, jit, vmap

both_ways = pytest.mark.parametrize("wrap", [lambda f: f, jit], ids=["eager", "jit"])


@both_ways
def test_keplers_equation_to_third_order(wrap):
    root = implicit_root(lambda e, mean, p: e - p["ecc"] * np.sin(e) - mean)

    def anomaly(mean):
        return root(mean, mean, {"ecc": 0.8})

    def exact(mean):
        return mpmath.findroot(lambda e: e - 0.8 * mpmath.sin(e) - mean, mean + 0.5)

    def orders(mean):
        return [f(mean) for f in (anomaly, grad(anomaly), second, grad(second))]

    means, second = np.linspace(0.1, 3, 7), grad(grad(anomaly))
    for order, found in enumerate(wrap(vmap(orders))(means)):
        expected = [float(mpmath.diff(exact, mean, order)) for mean in means]
        np.testing.assert_allclose(found, expected, rtol=1e-11)


@both_ways
@pytest.mark.parametrize("size", [2, 12])
@pytest.mark.parametrize(("dtype", "tolerance"), [("f8", 1e-13), ("f4", 1e-5)])
def test_a_system(size, dtype, tolerance, wrap):
    matrix = (np.eye(size) + np.random.default_rng(0).normal(size=(size, size)) / 9).astype(dtype)
    root, b = implicit_root(lambda x, b: matrix @ np.exp(x) - b), matrix.sum(1) * 2

    def solution(b):
        return (root(np.zeros(size, dtype), b),) * 2

    slopes, found = wrap(jacobian(solution, has_aux=True))(b)
    assert_close(found, np.full(size, np.log(2)), tolerance)
    assert_close(slopes, np.linalg.inv(matrix) / 2, tolerance)


@pytest.mark.parametrize(
    ("residual", "guess", "expected"),
    [
        (np.arctan, 20.0, 0.0),
        (lambda x: np.exp(x) - 1, 1.0, 0.0),
        (np.log, 30.0, 1.0),
        (lambda x: x * x - 2e-40, 1e-19, np.sqrt(2e-40)),
        (lambda x: 1e-30 * (x * x - 2e40), 1e19, np.sqrt(2e40)),
        (lambda x: x * x, 0.0, 0.0),
        (lambda x: x - 3, 3.0, 3.0),
    ],
)
def test_damping_and_scale(residual, guess, expected):
    found = jit(implicit_root(residual))(guess)
    np.testing.assert_allclose(found, expected, rtol=1e-14, atol=0 if expected else 1e-15)


@both_ways
@pytest.mark.parametrize("bad", [-1.0, -1e-6, np.nan, np.inf])
def test_no_root_raises_and_leaves_the_function_usable(bad, wrap):
    root = implicit_root(lambda x, a: x * x - a)
    for function in (lambda a: root(1.5, a), hessian(lambda a: root(1.0, a))):
        mapped = wrap(vmap(function))
        with pytest.raises(RuntimeError, match=r"test_newton\.py.*found no root"):
            mapped(np.array([4.0, bad, 9.0]))
    assert_close(mapped(np.array([4.0])), [-1 / 32])


def test_a_residual_that_only_tends_to_zero_has_no_root():
    with pytest.raises(RuntimeError, match="no root"):
        implicit_root(np.exp)(0.0)


def with_boundary_rows(u):
    """Its interior equations are 10**7 times as large as those of its ends."""
    flux = (1 + 10 * (u[1:] + u[:-1]) ** 2) * np.diff(u)
    return np.concatenate([u[:1] - 1, np.diff(flux) * 1e7, u[-1:]])


def trigonometric(x):
    """From 0.1, steps that let its residual rise lead to no root."""
    return 10 - np.cos(x).sum() + np.arange(1, 11) * (1 - np.cos(x)) - np.sin(x)


@both_ways
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    ("residual", "guess"), [(with_boundary_rows, np.zeros(61)), (trigonometric, np.full(10, 0.1))]
)
def test_systems_that_need_either_measure_of_progress(residual, guess, sparse, wrap):
    found = wrap(implicit_root(residual, sparse=sparse))(guess)
    scales = abs(jacobian(residual)(found)).sum(1)
    # A residual that subtracts from 10 has a rounding error of that many epsilons.
    assert abs(residual(found) / scales).max() < 10 * np.finfo(float).eps

"""Results go straight into SciPy's solvers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize

from autodiff.func import grad, hessian, hvp, jacobian, jit, value_and_grad

pytestmark = pytest.mark.parametrize("wrap", [lambda f: f, jit], ids=["eager", "compiled"])


def valley(x, steepness):
    return np.sum(steepness * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def test_least_squares(wrap):
    times = np.linspace(0, 4, 30)

    def residual(p, data):
        return p[0] * np.exp(-p[1] * times) * times ** p[2] - data

    data = residual([2.0, 0.7, 1.5], 0)
    fit = optimize.least_squares(residual, [1, 1, 1], wrap(jacobian(residual)), args=(data,))
    assert_allclose(fit.x, [2, 0.7, 1.5], rtol=1e-7)


def test_minimize(wrap):
    start = np.array([-1.2, 1.0, 0.5])
    settings = [
        (valley, "trust-exact", {"jac": wrap(grad(valley)), "hess": wrap(hessian(valley))}),
        (valley, "trust-ncg", {"jac": wrap(grad(valley)), "hessp": wrap(hvp(valley))}),
        (wrap(value_and_grad(valley)), "L-BFGS-B", {"jac": True}),
    ]
    for function, method, derivatives in settings:
        found = optimize.minimize(function, start, (100,), method, tol=1e-12, **derivatives)
        assert_allclose(found.x, 1, rtol=1e-6)


def test_solve_ivp(wrap):
    def rate(t, y):
        return np.stack([-1000 * (y[0] - np.cos(t)) - np.sin(t), y[0]])

    found = integrate.solve_ivp(
        rate, (0, 1), [1, 0], "Radau", jac=wrap(jacobian(rate, 1)), rtol=1e-9, atol=1e-12
    )
    assert_allclose(found.y[:, -1], [np.cos(1), np.sin(1)], rtol=1e-7)


def test_root(wrap):
    def residual(x):
        return np.stack([x[0] ** 2 + x[1] ** 2 - 2, x[0] - x[1] ** 3])

    assert_allclose(optimize.root(residual, [2, 2], jac=wrap(jacobian(residual))).x, 1)

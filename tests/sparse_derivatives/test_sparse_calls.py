"""Arguments, reuse between calls, errors, and SciPy's solvers."""

import pickle
import sys

import numpy as np
import pytest
import scipy.sparse
from scipy import integrate, optimize

from autodiff import func, sparse, to_tensor
from autodiff.sparse import functions

X = np.linspace(0.5, 1.5, 6)


@pytest.fixture
def preparations(monkeypatch):
    calls, prepare = [], functions.Matrix
    monkeypatch.setattr(functions, "Matrix", lambda *x, **y: calls.append(x) or prepare(*x, **y))
    return calls


@pytest.mark.parametrize(
    ("function", "extras", "count"),
    [
        (lambda x, t: t * x**2, [0, 0.5, np.float64(1.5), 2.5, 3, 4], 3),
        (lambda x, step: np.sin(step * x), range(20), 1),
        (lambda x, step: x**step, range(4), 1),
        (lambda x, step: np.take(to_tensor(X), step) * x, np.arange(6), 1),
        (lambda x, counts: counts * x, [np.arange(6), np.arange(6) * 2], 1),
        (lambda x, mask: np.where(mask, x, x[::-1]), [X > 1, X < 1], 1),
        (lambda x, mask: x[mask], [X > 1, X < 0.6], 2),
        (lambda x, at: x[at] * x, [1, 2, 1, 2], 2),
        (lambda x, p: p["step"] * x[: p["n"]], [{"n": 3, "step": k} for k in range(5)], 1),
        (lambda x, name: getattr(np, name)(x), ["sin", "cos", "sin"], 2),
        (lambda x, flag: x if flag is True else -x, [True, False, True], 2),
        (lambda x, matrix: matrix @ x, [np.eye(6), np.ones((6, 6))], 1),
        (lambda x, matrix: matrix @ x, [scipy.sparse.eye_array(6, k=k) for k in (0, 1, 0)], 2),
    ],
)
def test_other_arguments_prepare_again_only_if_they_shape_the_pattern(
    function, extras, count, preparations
):
    derivative = sparse.jacobian(function)
    for extra in extras:
        dense = func.jacobian(lambda x, extra=extra: function(x, extra))(X)
        np.testing.assert_allclose(derivative(X, extra).toarray(), dense, 1e-14)
    assert len(preparations) == count


def test_an_index_that_is_only_written_through_shapes_the_pattern():
    def pinned(x, at):
        y = x**3
        y[at] = x[0] + x[1]
        return y

    derivative = sparse.jacobian(pinned)
    for at in (3, 5):
        found, expected = derivative(X, at), np.diag(3 * X**2)
        expected[at] = [1, 1, 0, 0, 0, 0]
        np.testing.assert_allclose(found.toarray(), expected, 1e-14)
        assert found.nnz == 7


def test_results_share_no_memory(preparations):
    derivative = sparse.jacobian(lambda x: x**2)
    for x in (X, X[:3], X, X[::-1]):
        found = derivative(x)
        np.testing.assert_array_equal(found.toarray(), np.diag(2 * x))
        found.data[:] = found.indices[:] = found.indptr[:] = 0
    assert len(preparations) == 2


@pytest.mark.parametrize(
    ("x", "dtype"),
    [(X.astype("f4"), "f4"), ([1, 2], "f8"), (3.0, "f8"), (X[:0], "f8"), (X.reshape(2, 3).T, "f8")],
)
def test_the_argument_is_flattened_and_sets_the_dtype(x, dtype):
    for found in (
        sparse.jacobian(lambda x, k, a: a * k * x**2)(x, 3, a=1.0),
        sparse.hessian(lambda x: np.sum(x**3))(x),
    ):
        assert (found.dtype, found.indices.dtype) == (dtype, np.int32)
        np.testing.assert_allclose(
            found.toarray(), np.diag(6 * np.ravel(x)), 4 * np.finfo(dtype).eps
        )


def test_several_argnums_give_blocks():
    def energy(x, y):
        return np.sum(x[:2] ** 2 * y**3)

    y = np.array([2.0, 3.0])
    found = [*sparse.jacobian(energy, (1, 0))(X, y), *sum(sparse.hessian(energy, (1, 0))(X, y), ())]
    dense = [*func.jacobian(energy, (1, 0))(X, y), *sum(func.hessian(energy, (1, 0))(X, y), ())]
    for block, expected in zip(found, dense, strict=True):
        np.testing.assert_allclose(block.toarray(), np.atleast_2d(expected), 1e-14)


def test_a_used_derivative_pickles():
    derivative = sparse.hessian(lambda a, x: a * np.sum(x**3), 1)
    derivative(1.0, X)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(derivative))(2.0, X).diagonal(), 12 * X)


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: sparse.jacobian(X), TypeError, "takes a function"),
        (lambda: sparse.jacobian(np.sin, ()), ValueError, "empty argnums"),
        (lambda: sparse.jacobian(np.sin, 1)(X), TypeError, "missing"),
        (lambda: sparse.hessian(np.sin)(X), TypeError, "one scalar"),
        (lambda: sparse.jacobian(lambda x: None)(X), TypeError, "Return a"),
        (lambda: sparse.jacobian(lambda x, s: x)(X, {1}), TypeError, "whether a set has changed"),
        (lambda: sparse.jacobian(lambda x, k: x[k])(X, 6), IndexError, "6"),
        (lambda: func.jit(sparse.jacobian(np.sin))(X), TypeError, "Call it outside"),
    ],
)
def test_a_mistake_is_named(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()


def test_without_scipy_the_error_names_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy.sparse", None)
    with pytest.raises(ImportError, match="pip install scipy"):
        sparse.jacobian(np.sin)


def test_solve_ivp_follows_a_decaying_mode():
    def heat(t, y):
        return 100 * (np.roll(y, 1) - 2 * y + np.roll(y, -1))

    start, rate = np.sin(np.arange(20) * np.pi / 10), 200 * (np.cos(np.pi / 10) - 1)
    jacobian = sparse.jacobian(heat, 1)
    found = integrate.solve_ivp(heat, (0, 0.1), start, "BDF", jac=jacobian, rtol=1e-8, atol=1e-10)
    np.testing.assert_allclose(found.y[:, -1], np.exp(0.1 * rate) * start, atol=1e-6)


def test_least_squares_and_trust_constr_find_the_minimum():
    def residuals(x):
        return np.concatenate([x[1:] - x[:-1] ** 2, 1 - x])

    def loss(x):
        return np.sum(residuals(x) ** 2)

    fitted = optimize.least_squares(residuals, X, sparse.jacobian(residuals))
    minimum = optimize.minimize(
        loss, X, method="trust-constr", jac=func.grad(loss), hess=sparse.hessian(loss)
    )
    np.testing.assert_allclose([fitted.x, minimum.x], 1, 1e-6)

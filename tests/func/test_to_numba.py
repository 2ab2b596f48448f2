import collections
import pickle

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose

import autodiff
from autodiff.core.errors import UnsupportedError
from autodiff.func import grad, hessian, hvp, jacobian, jit, scan, value_and_grad

X = np.array([[1.0, 2.0, 3.0], [4.0, 5.0, 7.0]])
Pair = collections.namedtuple("Pair", "total product")


@pytest.fixture(scope="module")
def slope():
    return jit(grad(lambda x, weight=2.0: weight * np.sum(x**3))).to_numba(X, 1.0)


@pytest.mark.parametrize(
    "x",
    [
        X,
        np.asfortranarray(X),
        np.broadcast_to(np.repeat(X, 2, 1)[::-1, ::2], (2, 3)),  # read-only too
        np.asfortranarray(X, np.int32),
    ],
)
def test_any_layout_and_real_dtype_is_read(slope, x):
    assert isinstance(slope, numba.core.dispatcher.Dispatcher)
    assert_allclose(slope(x, 0.5), 1.5 * x**2)


def test_defaults_keywords_and_0d_arrays(slope):
    assert_allclose(slope(X), 6 * X**2)
    assert_allclose(slope(weight=np.array(3), x=X), 9 * X**2)


@pytest.mark.parametrize(
    ("args", "error", "words"),
    [
        ((X[:1], 1.0), ValueError, r"x must have shape \(2, 3\)"),
        ((X.ravel(), X), ValueError, r"x must have shape \(2, 3\)"),
        ((X, X), ValueError, r"weight must have shape \(\)"),
        ((X * 1j, 1.0), TypeError, "complex value"),
        ((X, 1j), TypeError, "weight must be a real"),
    ],
)
def test_a_wrong_argument_raises(slope, args, error, words):
    with pytest.raises(error, match=words):
        slope(*args)


def test_newton_and_an_integrator_call_several_dispatchers():
    def energy(x):
        return np.sum(np.exp(x) - np.array([2.0, 3.0]) * x)

    both = jit(value_and_grad(energy)).to_numba(np.ones(2))
    curvature = jit(hessian(energy)).to_numba(np.ones(2))
    weak, strong = (jit(grad(lambda q, k=k: k * q * q / 2)).to_numba(0.0) for k in (2.0, 7.0))

    @numba.njit
    def run(x, steps):
        for _ in range(8):
            (value, gradient), matrix = both(x), curvature(x)
            for i in range(2):
                x[i] -= gradient[i] / matrix[i, i]
        q, p, h = 1.0, 0.0, 1 / steps
        for _ in range(steps):  # a stack that grew with each call would overflow
            q += h / 2 * p
            p -= h * (weak(q) + strong(q=q))
            q += h / 2 * p
        return value, q

    x = np.ones(2)
    assert_allclose(run(x, 5_000_000), [5 - 2 * np.log(2) - 3 * np.log(3), np.cos(3)], 1e-9)
    assert_allclose(x, np.log([2, 3]))


def test_tuples_statics_scan_and_float32():
    def f(pair, power, mode, nothing=None):
        x, a = pair
        product = scan(lambda carry, entry: (carry * entry, None), np.float32(1), x)[0]
        return jacobian(lambda x: a * x**power)(x), Pair(x.sum(), product), [x[0] > 1, None]

    x = np.array([2, 3], np.float32)
    dispatcher = jit(f, (1, 2)).to_numba((x, 1.0), 3, "fast", None)
    matrix, pair, rest = dispatcher((x, 0.5), 3, "fast")
    assert matrix.dtype == np.float32
    assert_allclose(matrix, np.diag(1.5 * x**2))
    assert (pair.total, pair.product, rest) == (5, 6, (True, None))
    with pytest.raises(ValueError, match="power is static, and must be 3"):
        dispatcher((x, 0.5), 2, "fast")
    with pytest.raises(TypeError, match="pair must be a tuple of 2"):
        dispatcher((x, 0.5, 1.0), 3, "fast")


def test_run_time_checks_raise():
    dispatcher = jit(lambda a, at: np.linalg.solve(a, np.ones(2))[at]).to_numba(np.eye(2), 0)
    assert dispatcher(np.diag([2.0, 4.0]), -1.0) == 0.25
    with pytest.raises(IndexError):
        dispatcher(np.eye(2), 2.0)
    with pytest.raises(np.linalg.LinAlgError):
        dispatcher(np.ones((2, 2)), 0.0)
    with pytest.raises(TypeError, match="at holds a value that is no int64"):
        dispatcher(np.eye(2), 0.5)


def test_hvp_has_its_own_parameters():
    product = jit(hvp(lambda x, a=2.0: a * np.sum(x**3))).to_numba(X, X, 1.0)
    assert_allclose(product(X, v=X + 1), 12 * X * (X + 1))


LIVE = autodiff.to_tensor(1.0, stop_gradient=False)


@pytest.mark.parametrize(
    ("function", "args", "error", "words"),
    [
        (jit(np.linalg.det), [np.eye(60)], UnsupportedError, "det.* cannot be part"),
        (jit(lambda x: {"a": x}), [X], TypeError, "dict in the result"),
        (jit(lambda x: x[0]), [[X]], TypeError, "list in x"),
        (jit(lambda x, f: f(x), 1), [X, np.sin], TypeError, "static argument f"),
        (jit(lambda x: x * LIVE), [X], TypeError, "captures a tensor"),
    ],
)
def test_what_cannot_be_a_dispatcher_is_named(function, args, error, words):
    with pytest.raises(error, match=words):
        function.to_numba(*args)


def test_it_has_the_values_that_jit_froze_and_pickles():
    weights = np.array([2.0, 3.0])
    compiled = jit(lambda a: a * weights)
    compiled(1.0)
    assert_allclose(pickle.loads(pickle.dumps(compiled.to_numba(1.0)))(2.0), [4, 6])
    weights[0] = 5
    assert_allclose(compiled.to_numba(1.0)(2.0), [4, 6])

"""`eig`, `eigvals` and `emath`, which are complex for some real inputs, and the complex order."""

import itertools

import differences
import numpy as np
import pytest
from differences import assert_close

from autodiff import to_tensor
from autodiff.func import grad, hessian, jacfwd, jacrev, jit, vmap

RANDOM = np.random.default_rng(1)
ROTATING = np.array([[0.3, -1.0, 0.2], [1.4, 0.1, 0.5], [0.1, -0.3, 2.0]])
STRETCHING = np.diag([1.0, 2, 3]) + RANDOM.uniform(0, 0.3, (3, 3))
V = np.array([0.4, -0.7, 1.6, -2.5])


def parts(*results):
    return np.concatenate([np.ravel(part) for z in results for part in (z.real, z.imag)])


def check(function, x, compiles=True):
    def real(x):
        return parts(*function(x))

    def total(x):
        return np.sum(np.sin(real(x) + 1))

    for found, expected in zip(function(to_tensor(x)), function(x), strict=True):
        assert found.dtype == expected.dtype
        assert_close(parts(found.numpy()), parts(expected))
    slopes = differences.jacobian(real, x)
    assert_close(jacrev(real)(x), slopes, 1e-7)
    assert_close(vmap(jacfwd(real))(x[None])[0], slopes, 1e-7)
    assert_close(hessian(total)(x), differences.jacobian(grad(total), x), 1e-6)
    if compiles:
        assert_close(jit(vmap(grad(total)))(x[None])[0], grad(total)(x), 1e-11)


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (np.linalg.eig, ROTATING),
        (np.linalg.eig, STRETCHING),
        (lambda x: np.linalg.eig(x + 1j * x.T**2), ROTATING),
        (lambda x: [np.linalg.eigvals(x)], np.stack([ROTATING, STRETCHING])[:, :2, :2]),
        (lambda x: [np.linalg.cond(x + 1j * x.T**2, p) for p in ("fro", 1)], ROTATING[:2, :2]),
        (lambda x: [np.sqrt(x + 1j, out=x * 1j, where=x > 0)], V),
        (lambda x: [f(np.linalg.eigvals(x)) for f in (np.max, np.min, np.sort)], ROTATING),
    ],
)
def test_values_and_derivatives(function, x):
    check(function, x, compiles=x is not STRETCHING)


@pytest.mark.parametrize("x", [V, abs(V) / 3])
def test_emath(x):
    def every(x):
        names = ["sqrt", "log", "log2", "log10", "arccos", "arcsin", "arctanh"]
        found = [getattr(np.emath, name)(x) for name in names]
        return [*found, np.emath.logn(x[::-1], x), np.emath.power(x, x), np.emath.sqrt(x + 1j)]

    check(every, x, compiles=x is V)
    assert np.emath.power(to_tensor([2, 4]), -1).tolist() == [0.5, 0.25]
    assert np.emath.sqrt(to_tensor(x, np.float32)).dtype == np.emath.sqrt(x.astype("f")).dtype


@pytest.mark.parametrize("derive", [jacfwd, jacrev])
def test_ties(derive):
    basis = np.array([[1.0, 0.5, 0], [0.2, 1, 0.3], [0.4, 0, 1]])
    tied, defective = (
        basis @ [[1, link, 0], [0, 1, 0], [0, 0, 3]] @ np.linalg.inv(basis) for link in (0, 1)
    )

    def largest(a):
        values, vectors = np.linalg.eig(a)
        at = np.argmax(values.real)
        return np.stack([values[at].real, *abs(vectors[:, at]) ** 2])

    def determinant(a):
        return np.prod(np.linalg.eigvals(a)).real

    with np.errstate(all="ignore"):
        assert_close(derive(determinant)(tied), 3 * np.linalg.inv(tied).T)
        assert_close(derive(largest)(tied), differences.jacobian(largest, tied), 1e-7)
        assert np.isnan(derive(lambda a: np.linalg.eig(a)[1].real)(tied)).any()
        for a in (defective, np.array([[1.0, 1, 1], [0, 1, 1], [0, 0, 3]])):
            assert np.isnan(derive(lambda a: np.linalg.eigvals(a).real.min())(a)).all()
            assert_close(derive(largest)(a)[0], differences.jacobian(largest, a)[0], 1e-6)


def test_the_spectral_condition_of_a_complex_matrix():
    def condition(x):
        return np.linalg.cond(x + 1j * x.T**2)

    assert_close(grad(condition)(ROTATING), differences.jacobian(condition, ROTATING), 1e-7)


def test_a_badly_scaled_matrix_has_no_ties():
    def largest(x):
        return np.linalg.eigvals(np.where(np.eye(2) > 0, x, [[0, 1e10], [1e-10, 0]])).max()

    assert_close(grad(largest)(V[:2]), differences.jacobian(largest, V[:2]), 1e-8)


def test_matrices_that_have_no_eigenvalues():
    spoilt = np.stack([ROTATING, ROTATING * np.nan])
    with pytest.raises(np.linalg.LinAlgError, match="NaN"):
        np.linalg.eig(to_tensor(spoilt))
    with pytest.raises(np.linalg.LinAlgError, match="square"):
        np.linalg.eigvals(to_tensor(V))
    assert np.isnan(vmap(np.linalg.eigvals)(spoilt)).tolist() == [[False] * 3, [True] * 3]
    assert np.linalg.eigvals(to_tensor(np.empty((0, 0)))).shape == (0,)


def test_the_order_of_complex_numbers_is_numpys():
    z = np.array([complex(*pair) for pair in itertools.product([1, 0, np.nan], [0, 2, np.nan, -1])])
    for x, axis in itertools.product([z.reshape(3, 4), z[~np.isnan(z)].reshape(2, 3)], [None, 0]):
        for function in (np.sort, np.argmax, np.argmin, np.max, np.amin):
            np.testing.assert_array_equal(function(to_tensor(x), axis), function(x, axis))
    with np.errstate(invalid="ignore"):
        for compare in (np.less, np.less_equal, np.greater, np.greater_equal):
            np.testing.assert_array_equal(compare(to_tensor(z)[:, None], z), compare(z[:, None], z))
    assert (to_tensor(z[:2]) > 1).tolist() == [False, True]

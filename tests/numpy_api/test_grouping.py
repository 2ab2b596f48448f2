"""Groups, bins, quantiles, condition numbers and `where=`, against NumPy and differences."""

import itertools
import warnings

import differences
import numpy as np
import pytest
from differences import assert_close

from autodiff import TraceError, to_tensor
from autodiff.func import grad, hessian, jacfwd, jacrev, jit, vmap

X = np.random.default_rng(3).uniform(0.3, 2, (3, 4))
KEY = np.array([2, 0, 2, 2])
METHODS = [
    "linear",
    "lower",
    "higher",
    "nearest",
    "midpoint",
    "inverted_cdf",
    "averaged_inverted_cdf",
    "hazen",
    "weibull",
    "closest_observation",
    "interpolated_inverted_cdf",
    "median_unbiased",
    "normal_unbiased",
]


def at(ufunc, x, key, *value):
    y = x.copy()
    ufunc.at(y, key, *value)
    return y


def bins(x):
    return (x * 1.5).astype(int)


EXPRESSIONS = """
np.bincount(KEY, x[0] ** 2, 5) + np.bincount(bins(x[1]), x[2], minlength=5)
np.add.reduceat(x**2, [0, 3, 1, 1], axis=1) + np.multiply.reduceat(x, [1, 0, 2])
np.maximum.reduceat(x, [0, 3], -1) * np.minimum.reduceat(x, [0, 1], 1)
at(np.multiply, x, KEY, x[0]) + at(np.maximum, x, (KEY, 1), x[1]) + at(np.logaddexp, x, KEY, 1)
at(np.multiply, x[0], bins(x[1]), x[2]) + at(np.minimum, x[0], bins(x[1]), x[2])
at(np.divide, x, KEY, x[1]) + at(np.sin, x, KEY) + at(np.power, x, (1, bins(x[1])), x[2] / 2)
x * np.digitize(x, [0.5, 1, 1.5]) + np.digitize(x, np.sort(x[0])[::-1] + 0.01, True)
np.quantile(x, [0.1, 0.6], axis=1) + np.percentile(x, 20 * x[0, :2], 1, method="hazen")
np.nanquantile(np.where(X > 1.6, np.nan, x), 0.4, axis=1) + np.nanmedian(x)
np.linalg.cond(x) + sum(np.linalg.cond(x[:, 1:], p) for p in (1, -2, "fro", np.inf, "nuc"))
np.log(x - 1, out=x * x, where=x > 1.1) + np.divide(1, x[0], out=x.copy(), where=X > 1)
np.add(*np.divmod(x, X[0] + 0.01, out=(x * 2, x * 3), where=x > 1))
""".strip().splitlines()


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_values_and_derivatives(expression):
    function = eval(f"lambda x: {expression}")
    assert_close(function(to_tensor(X)).numpy(), function(X))
    slopes = differences.jacobian(function, X)
    assert_close(jacrev(function)(X), slopes, 1e-7)
    assert_close(vmap(jacfwd(function))(X[None])[0], slopes, 1e-7)

    def total(x):
        return np.sum(function(x) ** 2)

    assert_close(jit(vmap(grad(total)))(X[None])[0], differences.jacobian(total, X), 1e-7)
    assert_close(hessian(total)(X), differences.jacobian(grad(total), X), 1e-6)


def compare(function, *arrays):
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        expected = np.asarray(function(*arrays))
    found = function(*map(to_tensor, arrays)).numpy()
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(found, expected, 2e-6 if found.dtype == np.float32 else 1e-13)


@pytest.mark.parametrize("method", METHODS)
def test_quantiles_match_numpy(method):
    spoilt = np.where(X > 1.4, np.nan, X)
    spoilt[0] = np.nan
    samples = [X, X.astype(np.float32), X[:1], spoilt]
    levels = [0.3, np.arange(25).reshape(5, 5) / 24]
    for x, q, axis in itertools.product(samples, levels, [None, 0, -1, (1, 0)]):
        options = {"q": q, "axis": axis, "method": method, "keepdims": axis == 0}
        compare(lambda x, options=options: np.quantile(x, **options), x)
        if x.dtype == np.float64 and np.ndim(q) < 2:
            compare(lambda x, options=options: np.nanquantile(x, **options), x)
    compare(lambda x: np.percentile(x, [30.0, 50.0], method=method), bins(X * 9))


def test_a_quantile_has_one_sided_slopes_at_the_ends():
    slope = grad(lambda q: np.quantile(to_tensor([1.0, 2.0, 5.0]), q))
    assert [slope(q) for q in (0.0, 0.5, 1.0)] == [2, 6, 6]


@pytest.mark.parametrize(
    "name",
    [
        "multiply",
        "maximum",
        "fmin",
        "logical_or",
        "logical_xor",
        "floor_divide",
        "subtract",
        "power",
    ],
)
def test_at_matches_numpy_for_each_dtype(name):
    ufunc = getattr(np, name)
    for x, value in itertools.product([X.astype(np.float32), bins(X + 1), X], [2, X[0] + 1]):
        for key in (KEY, (slice(None), [0, 0, 3, 0]), KEY[:0], X[:, 0] > 1):
            compare(lambda x, key=key, value=value: at(ufunc, x, key, value), x)


def test_ties_split_evenly_and_losers_leak_nothing():
    def largest(v):
        return at(np.maximum, v[:2] * 0 - np.inf, [0, 0, 0, 0], np.sqrt(v))[0]

    v = np.array([0.01, 0.01, 0.0, 0.01])
    assert largest(to_tensor(v)).numpy() == 0.1
    assert_close(grad(largest)(v), [5 / 3, 5 / 3, 0, 5 / 3])
    compare(lambda x: np.maximum.reduceat(x, [0, 2, 4]), np.array([1, np.nan, np.inf, 2, -np.inf]))


def test_counts_and_bins_match_numpy():
    compare(np.bincount, KEY)
    compare(lambda x: np.bincount(x, minlength=2), KEY[:0])
    compare(lambda x: np.add.reduceat(x, [1, 2]), KEY > 0)
    compare(lambda x: np.add.reduceat(x, []), X)
    assert not np.signbit(np.bincount(KEY, to_tensor(X[0])).numpy()).any()
    points = np.array([-np.inf, 0, 1, 1.5, 2, 3, np.nan])
    for edges, right in itertools.product([[], [1], [1, 1], [0, 1, 1, 2], [2, 1, 1, 0]], [0, 1]):
        compare(lambda x, e, right=right: np.digitize(x, e, right), points, np.array(edges))


@pytest.mark.parametrize("p", [None, 1, "fro"])
def test_a_singular_matrix_has_infinite_condition(p):
    stack = np.array([np.diag([1.0, 0]), np.zeros((2, 2)), np.diag([2.0, 1])])
    compare(lambda a: np.linalg.cond(a, p), stack)
    with np.errstate(all="ignore"):
        assert not np.isfinite(grad(lambda a: np.linalg.cond(a, p))(stack[0])).all()


def test_what_where_leaves_out_raises_nothing():
    def safe(x):
        return np.sum(np.divide(1.0, x, out=np.zeros_like(x), where=x != 0))

    with np.errstate(all="raise"):
        assert_close(hessian(safe)(np.array([0.0, 2.0])), [[0, 0], [0, 0.25]])
        compare(lambda n: np.power(2, n, out=n * 0, where=n >= 0), np.array([-1, 3]))
        assert np.sqrt(to_tensor([-1.0, 4.0]), where=[False, True]).tolist() == [0, 2]
        mask = to_tensor([False, True])
        assert np.add(1.0, 2.0, out=to_tensor([5.0, 5.0]), where=mask).tolist() == [5, 3]


@pytest.mark.parametrize(
    ("expression", "error", "message"),
    [
        ("np.bincount(bins(x[0]))", TraceError, "Pass minlength="),
        ("np.bincount(bins(x[0]) + 2, minlength=2)", ValueError, "Raise minlength"),
        ("np.bincount(x[0], minlength=9)", TypeError, "Cannot cast"),
        ("np.bincount(-KEY, x[0])", ValueError, "outside"),
        ("np.add.reduceat(x, [3])", IndexError, "out-of-bounds"),
        ("np.digitize(1.0, x.ravel())", ValueError, "monotonically"),
        ("np.quantile(x, x[0, 0] + 1)", ValueError, "between 0 and 1"),
        ("np.quantile(x, 0.5, method='cubic')", ValueError, "no method"),
        ("np.linalg.cond(x, 1)", np.linalg.LinAlgError, "square"),
        ("np.sin(x, out=np.zeros((3, 4)), where=x > 1)", TraceError, "plain array"),
    ],
)
def test_errors(expression, error, message):
    with pytest.raises(error, match=message):
        jit(eval(f"lambda x: {expression}"))(X)

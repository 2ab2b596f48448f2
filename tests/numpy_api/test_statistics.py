"""Reductions, sorting and sampled curves: NumPy's values, and derivatives at awkward points."""

import itertools
import math
import warnings

import numpy as np
import pytest
from differences import assert_close, slope

from autodiff import to_tensor
from autodiff.compiler.passes.simplify import simplify
from autodiff.core.graph import trace
from autodiff.core.node import Spec
from autodiff.func import grad, hessian, jacfwd, jacrev, jit, jvp, vmap
from autodiff.numpy_api.convert import as_node
from autodiff.tensor.tensor import wrap

NAN, INF = np.nan, np.inf
X = np.random.default_rng(3).uniform(0.5, 2, (2, 3, 4))
NAMES = {"np": np, "X": X, "MASK": X > 0.9, "GRID": np.array([0.6, 1.0, 1.2, 1.9]), "nan": NAN}

REDUCTIONS = """
sum mean average prod max min ptp var std nansum nanprod nanmean nanmax nanmin nanvar nanstd
median argmax argmin any all count_nonzero add.reduce multiply.reduce maximum.reduce fmin.reduce
logical_and.reduce logical_or.reduce
"""
RUNNING = """
cumsum cumprod nancumsum nancumprod sort argsort diff add.accumulate multiply.accumulate
maximum.accumulate minimum.accumulate logical_and.accumulate logical_or.accumulate
"""

EXPRESSIONS = """
np.sum(x, 1, None, None, True, 2.0, MASK) + np.prod(x, 1, keepdims=True, initial=2, where=MASK[0])
np.max(x, (0, 2), initial=1.2, where=MASK, keepdims=True) + x.min(initial=0.1)
x.mean((2, 0), where=MASK) + x.var((0, 2), ddof=1, where=MASK) + np.std(x, (0, 2), correction=2)
np.var(x, 1, mean=x[:, :1])
sum(f(np.where(MASK, x, nan), (0, 2)) for f in (np.nanmean, np.nanstd, np.nanmax, np.nansum))
np.average(x, (2, 0), x[:, 0].T) + np.average(x, weights=X)
np.stack(np.average(x, 0, x[:, 0, 0], returned=True))
np.prod(x, (0, 2)) + np.ptp(x, (0, 2)) + np.median(x, (0, 2)) + np.median(x, 1)[0, :3]
x.cumsum(1) + x.cumprod(2) + np.maximum.accumulate(x, 2) + np.minimum.accumulate(x, 1)
np.sort(x, 1) + np.sort(x, None).reshape(x.shape) + x.argsort(-1) + x.argmax(1, keepdims=True)
np.diff(x, 2, 1, prepend=x[0, 0, 0], append=x[:, :2] ** 2)
np.ediff1d(x[0], to_end=x[1, 0], to_begin=1)
np.trapezoid(x, dx=0.3) + np.trapezoid(x, GRID) + np.trapezoid(X, x) + np.trapezoid(x, x[0, 0])
np.trapezoid(x, x[0, :, 0], axis=-2)
np.stack(np.gradient(x)) + np.stack(np.gradient(x, 2.0, x[0, :, 0], GRID))
np.stack(np.gradient(x, x[0, 0, 0], GRID * x[0, 0, 1], axis=(1, -1), edge_order=2))
np.interp(x, GRID, GRID**3) + np.interp(X[0, 0], [1.0], x[0, 0, :1], 2, 3)
np.interp(x[0], GRID + x[1, 0] / 20, x[1, 1], x[1, 2, 0], x[1, 2, 1])
np.interp(1.1, GRID, x[0, 0])
np.searchsorted(GRID, x) + np.searchsorted(x[0, 0], x + 0.01, "right", x[0, 0].argsort())
np.polyval(x[0, 0], x[1]) + np.polyval([1, 2], x[0]) + np.polyval(x, GRID) + np.polyval([], x[0])
np.polynomial.polynomial.polyval(x, [1.0, 2.0, 3.0])
np.cov(x[0], x[1] ** 2) + np.cov(x[0, 0], ddof=2) + np.cov(x[0].T, rowvar=False, bias=True).sum()
np.convolve(x[0, 0], x[1].ravel(), "same")
np.correlate(x[0, 0], x[1, 0, :2], "full")
""".strip().splitlines()


def function_of(expression):
    return eval(f"lambda x: {expression}", NAMES)


def compare(function, *arrays):
    """The same result as NumPy's, or the same kind of error."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        try:
            expected = np.asarray(function(*arrays))
        except (TypeError, ValueError) as error:
            with pytest.raises(TypeError if isinstance(error, TypeError) else ValueError):
                function(*map(to_tensor, arrays))
            return
        found = function(*map(to_tensor, arrays)).numpy()
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(found, expected, 2e-6 if found.dtype == np.float32 else 1e-13)


def samples():
    spoilt = np.where(X > 1.7, NAN, np.where(X < 0.7, INF, X.round()))
    return [X, X.astype(np.float32), (3 * X).astype(int), X > 1, spoilt, X[:, :0], X[:, :1]]


@pytest.mark.parametrize("name", REDUCTIONS.split())
def test_reductions_match_numpy(name):
    for x, axis, keepdims in itertools.product(samples(), [None, 0, -2, (2, 0), (), 3], [0, 1]):
        if not (name in ("median", "average") and (not x.size or axis == ())):  # NumPy fails
            compare(function_of(f"np.{name}(x, axis={axis}, keepdims={bool(keepdims)})"), x)
    compare(function_of(f"np.{name}(x)"), np.array(2.5))


@pytest.mark.parametrize("name", RUNNING.split())
def test_operations_along_an_axis_match_numpy(name):
    options = ", kind='stable'" * ("sort" in name)
    for x, axis in itertools.product(samples(), [None, 0, 1, -1, 3]):
        compare(function_of(f"np.{name}(x, axis={axis}{options})"), x)


@pytest.mark.skipif(not hasattr(np, "cumulative_sum"), reason="needs NumPy 2.1")
@pytest.mark.parametrize("name", ["cumulative_sum", "cumulative_prod"])
def test_the_initial_entry_can_be_included(name):
    for x, axis in itertools.product(samples(), [None, 1]):
        compare(function_of(f"np.{name}(x, axis={axis}, include_initial=True)"), x)


@pytest.mark.parametrize("function", [np.convolve, np.correlate])
def test_sliding_products_match_numpy(function):
    lengths, modes = [0, 1, 2, 4, 5], ["full", "same", "valid"]
    for x, n, m, mode in itertools.product(samples()[:5], lengths, lengths, modes):
        compare(lambda a, v, mode=mode: function(a, v, mode), x.ravel()[:n], x.ravel()[9 : 9 + m])


def test_interpolation_of_awkward_tables_matches_numpy():
    points = np.array([-INF, -1, 0, 0.5, 1, 1.5, 2, 3, INF, NAN])
    for knots in ([0.0, 1, 2], [0.0, 1, 1], [0.0, 0, 2]):
        for heights in itertools.product([1.0, 3.0, INF, -INF, NAN], repeat=3):
            compare(np.interp, points, np.array(knots), np.array(heights))


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_values_and_derivatives(expression):
    function = function_of(expression)
    assert_close(function(to_tensor(X)).numpy(), function(X))
    assert function(to_tensor(X, "float32")).dtype == function(X.astype("float32")).dtype
    assert_close(vmap(function)(np.stack([X, X[::-1]])), [function(X), function(X[::-1])])
    direction = np.cos(40 * X) / 10
    expected = slope(lambda step: function(X + step * direction))
    assert_close(jvp(function, (X,), (direction,))[1], expected, 1e-8)
    assert_close(np.tensordot(jacrev(function)(X), direction, 3), expected, 1e-8)
    gradient = grad(lambda x: np.sum(np.sin(function(x) / 10.0)))
    expected = slope(lambda step: gradient(X + step * direction))
    assert_close(jvp(gradient, (X,), (direction,))[1], expected, 1e-7)


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_small_arrays_and_their_gradients_can_be_fused(expression):
    def both(node):
        x, function = wrap(node), function_of(expression)
        return [as_node(function(x)), as_node(grad(lambda x: 1.0 * np.sum(function(x) ** 2))(x))]

    graph = simplify(trace(both, [Spec(X.shape, X.dtype)], False))
    assert all(node.primitive.lower for node in graph.nodes)


KNOTS = "np.array([0.0, 1, 3])"
# The expression, the point, the gradient, and the Hessian's diagonal.
AWKWARD = [
    ("np.max(x**3)", [2, 1, 2], [6, 0, 6], [6, 0, 6]),
    ("np.min(x**2, initial=4, where=x < 9)", [2, 9, 5], [2, 0, 0], [1, 0, 0]),
    ("np.max(np.sqrt(x))", [4, 0, 0], [0.25, 0, 0], [-1 / 32, 0, 0]),
    ("np.nanmax(np.sqrt(x))", [4, -1, 4], [0.125, 0, 0.125], [-1 / 64, 0, -1 / 64]),
    ("np.nansum(np.sqrt(x))", [4, -1, 1], [0.25, 0, 0.5], [-1 / 32, 0, -0.25]),
    ("np.mean(np.log(x), where=x > 0)", [1, 0, -1], [1, 0, 0], [-1, 0, 0]),
    ("np.nanvar(x)", [1, NAN, 3], [-1, 0, 1], [0.5, 0, 0.5]),
    ("np.var(x)", [1e15, 1e15, 1e15 + 1], [-2 / 9, -2 / 9, 4 / 9], [4 / 9] * 3),
    ("np.std(x)", [0.1] * 3, [0] * 3, [NAN] * 3),
    ("np.std(x) ** 2", [0.1] * 3, [0] * 3, [4 / 9] * 3),
    ("np.sort(x**2)[1]", [3, 1, 3], [3, 0, 3], [1, 0, 1]),
    ("np.sort(np.sqrt(x))[1]", [-1, 1, 0], [0, 0.5, 0], [0, -0.25, 0]),
    ("np.median(x**2)", [3, 3, 3], [2] * 3, [2 / 3] * 3),
    ("np.maximum.accumulate(x**2).sum()", [3, 3, 3], [11, 5, 2], [11 / 3, 5 / 3, 2 / 3]),
    ("np.maximum.accumulate(np.sqrt(x))[2]", [0, 1, 0], [0, 0.5, 0], [0, -0.25, 0]),
    ("np.cumsum(np.sqrt(x))[0]", [1, 0, -1], [0.5, 0, 0], [-0.25, 0, 0]),
    ("np.cumprod(np.sqrt(x))[1]", [1, 4, -1], [1, 0.25, 0], [-0.5, -1 / 32, 0]),
    ("np.convolve(np.sqrt(x), [2.0, 1.0])[0]", [1, 0, -1], [1, 0, 0], [-0.5, 0, 0]),
    (f"np.interp(0.5, {KNOTS}, np.sqrt(x))", [1, 1, -1], [0.25, 0.25, 0], [-0.125, -0.125, 0]),
    (f"np.interp(x, {KNOTS}, [0, 2, 8]).sum()", [0, 1, 3], [2, 3, 3], [0] * 3),
    (f"np.interp(x, {KNOTS}, [0, 2, nan], 1, 1).sum()", [-INF, 0.5, 4], [0, 2, 0], [0] * 3),
]


@pytest.mark.parametrize(("expression", "point", "gradient", "curvature"), AWKWARD)
def test_awkward_points(expression, point, gradient, curvature):
    function, x = function_of(expression), np.array(point, float)
    with np.errstate(all="ignore"):
        for inner, outer in itertools.product([jacfwd, jacrev], repeat=2):
            np.testing.assert_allclose(inner(function)(x), gradient, 1e-13)
            np.testing.assert_allclose(np.diag(outer(inner(function))(x)), curvature, 1e-13)


def test_awkward_points_in_a_kernel():
    functions = [function_of(row[0]) for row in AWKWARD]

    def derivatives(points):
        return [(grad(f)(x), hessian(f)(x)) for f, x in zip(functions, points, strict=True)]

    results = jit(vmap(derivatives))([np.array([row[1]] * 3, float) for row in AWKWARD])
    for (gradients, hessians), (text, _, gradient, curvature) in zip(results, AWKWARD, strict=True):
        np.testing.assert_allclose(gradients[2], gradient, 1e-13, err_msg=text)
        np.testing.assert_allclose(np.diag(hessians[2]), curvature, 1e-13, err_msg=text)


@pytest.mark.parametrize("mode", [jacfwd, jacrev])
@pytest.mark.parametrize("x", [[2.0, 0, 3, 5], [0.0, 2, -0.0, 3], [0.0, 0, 7, 0], [0.0] * 4])
def test_products_with_zeros_to_third_order(x, mode):
    function = lambda x: np.concatenate([np.cumprod(x), np.prod(x, keepdims=True)])  # noqa: E731
    for order in (1, 2, 3):
        function = mode(function)
        found = function(np.array(x))
        for row, length in enumerate([1, 2, 3, 4, 4]):
            for at in itertools.product(range(4), repeat=order):
                rest = math.prod(x[other] for other in range(length) if other not in at)
                assert found[row][at] == (rest if len(set(at)) == order and max(at) < length else 0)


def test_sorting_and_searching_in_a_kernel():
    rows = np.random.default_rng(0).choice([-INF, 0, 1, 2, 3, INF, NAN], (200, 7))

    def results(x):
        ordered = np.sort(x)
        places = [np.searchsorted(ordered, x, side) for side in ("left", "right")]
        extremes = np.argmax(x), np.argmin(x), np.max(x), np.any(x > 2), np.all(x), np.median(x)
        return ordered, np.sort(x[:5]), np.argsort(x, kind="stable"), *places, *extremes

    expected = list(zip(*map(results, rows), strict=True))
    for found in (vmap(results)(rows), jit(vmap(results))(rows)):
        for column, wanted in zip(found, expected, strict=True):
            np.testing.assert_array_equal(column, wanted, strict=True)


def test_arrays_too_long_to_unroll():
    rows = np.random.default_rng(0).permuted([np.geomspace(0.9, 1 / 0.9, 301)] * 2, axis=1)

    def function(x):
        running = np.cumprod(x) + np.cumsum(x) / 99 + np.convolve(x, x[:9], "same") + np.sort(x)
        return np.sum(np.sin(running + np.maximum.accumulate(x))) + np.prod(x) + np.max(x)

    found = jit(vmap(grad(function)))(rows)
    assert_close(found, [grad(function)(x) for x in rows])
    direction = np.cos(400 * rows[0]) / 10
    assert_close(found[0] @ direction, slope(lambda h: function(rows[0] + h * direction)), 1e-8)


def test_an_empty_product_has_no_slope():
    assert_close(jacrev(lambda x: np.prod(x[:0]) * x)(X[0, 0]), np.eye(4))


@pytest.mark.parametrize(
    ("expression", "error", "message"),
    [
        ("np.max(x[:0])", ValueError, "no max of no entries"),
        ("np.max(x, where=MASK)", ValueError, "Give initial="),
        ("np.sum(x, where=X)", TypeError, "where= must be boolean"),
        ("np.sum(x, initial=GRID)", ValueError, "initial= must be a scalar"),
        ("np.average(x, weights=0 * X)", ZeroDivisionError, "sum to zero"),
        ("np.average(x, 0, GRID)", ValueError, r"weights have shape \(4,\)"),
        ("np.var(x, ddof=1, correction=1)", ValueError, "Give only one"),
        ("np.gradient(x, edge_order=2)", ValueError, "at least 3 entries along axis 0"),
        ("np.gradient(x, GRID, axis=1)", ValueError, "3 coordinates"),
        ("np.interp(x, GRID, GRID[1:])", ValueError, "same positive length"),
        ("np.searchsorted(x, 1)", ValueError, "one axis"),
        ("np.convolve(x[0, 0], GRID, 'wrap')", ValueError, "mode must be"),
    ],
)
def test_errors(expression, error, message):
    with pytest.raises(error, match=message):
        function_of(expression)(to_tensor(X))

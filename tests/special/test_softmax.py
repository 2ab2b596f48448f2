import itertools

import mpmath
import numpy as np
import pytest
import scipy.special

from autodiff import func, special

INF = np.inf
ROWS = np.array(
    [
        [0.3, -1.1, 0.9],
        [50, 0, -3],
        [0, -60, -61],
        [-1, 40, 0],
        [2, 2, 1.5],
        [1, -INF, 0.25],
        [1e15, 1e15 - 1, 1e15 - 30],
    ]
)
WEIGHTS = np.array([3.0, 0.5, 2.0])


def log_total(x, weights=(1, 1, 1)):
    return mpmath.log(sum(w * mpmath.exp(each) for w, each in zip(weights, x, strict=True)))


TABLE = {
    "logsumexp": (special.logsumexp, log_total),
    "weighted": (lambda x: special.logsumexp(x, b=WEIGHTS), lambda x: log_total(x, WEIGHTS)),
    "softmax": (lambda x: special.softmax(x)[0], lambda x: mpmath.exp(x[0] - log_total(x))),
    "log_softmax": (lambda x: special.log_softmax(x)[0], lambda x: x[0] - log_total(x)),
}


@mpmath.workdps(60)
def exact(reference, row, order):
    found = np.empty((3,) * order)
    for index in itertools.combinations_with_replacement(range(3), order):
        counts = [index.count(at) for at in range(3)]
        moves = np.isfinite(row[list(index)]).all()
        value = mpmath.diff(lambda *x: reference(x), list(row), counts) if moves else 0
        for place in itertools.permutations(index):
            found[place] = value
    return found


@pytest.mark.parametrize("name", TABLE)
def test_every_entry_of_every_order_is_relatively_accurate(name):
    function, reference = TABLE[name]
    expected = [[exact(reference, row, order) for row in ROWS] for order in range(4)]
    for differentiate in (func.jacrev, func.jacfwd):
        orders = [function]
        for _ in range(3):
            orders.append(differentiate(orders[-1]))

        def everything(x, orders=orders):
            return [each(x) for each in orders]

        mapped = func.vmap(everything)
        results = [zip(*map(everything, ROWS), strict=True), mapped(ROWS)]
        results += [func.jit(mapped)(ROWS)] if differentiate is func.jacrev else []
        for found in results:
            for order, (result, wanted) in enumerate(zip(found, expected, strict=True)):
                np.testing.assert_allclose(result, wanted, rtol=1e-12 if order else 1e-14)


def test_many_equal_entries_lose_nothing():
    gradient = func.grad(special.logsumexp)(np.zeros(100_000))
    np.testing.assert_allclose(gradient, 1e-5, rtol=1e-15)


def test_a_row_of_minus_infinity_spoils_nothing():
    def function(x):
        return special.logsumexp([special.logsumexp([x - INF, 2 * x - INF]), x**3])

    assert func.value_and_grad(function)(2.0) == (8, 12)
    assert func.jit(func.hessian(function))(2.0) == 12


def test_weights_have_derivatives_even_at_zero():
    a, b = np.array([1.0, 5.0, -2.0]), np.array([2.0, 0.0, -1.0])
    shares = np.exp(a) / (b @ np.exp(a))
    hessian = func.hessian(lambda b: special.logsumexp(a, b=b))(b)
    np.testing.assert_allclose(hessian, -np.outer(shares, shares), rtol=1e-14)
    gradient = func.grad(lambda a: special.logsumexp(a, b=b))(np.array([1.0, 900.0, -2.0]))
    np.testing.assert_allclose(gradient, b * shares, rtol=1e-14)


@pytest.mark.parametrize("axis", [None, 0, -1, (0, 2), ()])
def test_axes_and_options_are_scipys(axis):
    a, b = np.random.default_rng(0).normal(size=(2, 2, 3, 4)) * 3
    for name in ("softmax", "log_softmax"):
        found, expected = (getattr(each, name)(a, axis) for each in (special, scipy.special))
        np.testing.assert_allclose(found, expected, rtol=1e-13, atol=1e-15, strict=True)
    for options in itertools.product([None, b, b[0, 0], 2], [False, True], [False, True]):
        found, expected = (each.logsumexp(a, axis, *options) for each in (special, scipy.special))
        np.testing.assert_allclose(found, expected, rtol=1e-13, strict=True)


@pytest.mark.parametrize(
    ("a", "b", "value", "sign"),
    [
        ([-INF, -INF], None, -INF, 0),
        ([-INF, -INF], [1, -2], -INF, 0),
        ([INF, 1], None, INF, 1),
        ([INF, INF], None, INF, 1),
        ([INF, 1], [-1, 1], INF, -1),
        ([INF, INF], [2, -1], np.nan, np.nan),
        ([INF, 1], [0, 1], 1, 1),
        ([np.nan, 1], None, np.nan, np.nan),
        ([np.nan, 1], [1, 1], np.nan, np.nan),
        ([1, 1], [1, -1], -INF, 0),
        ([1, 2], [0, 0], -INF, 0),
        ([1e308, -1e308], None, 1e308, 1),
        ([], None, -INF, 0),
        ([], [], -INF, 0),
    ],
)
def test_special_values(a, b, value, sign):
    np.testing.assert_array_equal(special.logsumexp(a, b=b, return_sign=True), (value, sign))

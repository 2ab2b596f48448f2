"""Values and derivatives against mpmath, and special values and dispatch against SciPy."""

import functools
from inspect import signature

import mpmath
import numpy as np
import pytest
import scipy.special

import autodiff
from autodiff import func, special
from autodiff.numpy_api.registry import SCIPY_UFUNCS
from kernels_numba.tiers import LARGE

HIGHEST = 5
BESSEL = ("iv", "ive", "jv", "kn", "kv", "kve", "yn", "yv")
NEAR_ZERO = [0, 1e-7, -1e-3]
GAMMA = [1e-9, 0.3, 0.5, 1 + 1e-9, 2.4, 8.49, 8.51, 30, 1e9, -1e-30, -0.2, -1.5, -3 + 1e-9, -40.7]
LOGISTIC = [*NEAR_ZERO, -800, -50, -3, 0.7, 50, 800]
TABLE = {
    "erf": (special.erf, mpmath.erf, [*NEAR_ZERO, 0.49, -0.51, 1.3, -3.1, 6]),
    "erfc": (special.erfc, mpmath.erfc, [*NEAR_ZERO, 0.49, 0.51, -1.3, 3.1, -9, 25, 26.1]),
    "ndtr": (special.ndtr, mpmath.ncdf, [*NEAR_ZERO, -0.7, -0.72, 1.3, 9, -12.3, -35, -37.1]),
    "gammaln": (special.gammaln, lambda x: mpmath.log(abs(mpmath.gamma(x))), GAMMA),
    "softplus": (special.softplus, lambda x: mpmath.log1p(mpmath.exp(x)), LOGISTIC),
    "log_expit": (special.log_expit, lambda x: -mpmath.log1p(mpmath.exp(-x)), LOGISTIC),
    "logit": (
        scipy.special.logit,
        lambda p: mpmath.log(p / (1 - mpmath.mpf(p))),
        [1e-9, 0.2, 0.3, 0.5 + 1e-9, 1 - 1e-9],
    ),
    "sinc": (np.sinc, mpmath.sincpi, [*NEAR_ZERO, 0.31, 0.33, -0.6, 0.95, 1, -2.5, 1e6 + 0.3]),
    "i0": (np.i0, lambda x: mpmath.besseli(0, x), [*NEAR_ZERO, 1, -8, 21.9, 22, -26.9, 27, 712]),
}


@functools.cache
def exact(name):
    _, reference, points = TABLE[name]
    rows = []
    for x in points:
        # Where a function is nearly flat, differences cancel all the digits before its slope.
        with mpmath.workdps(150 if name in ("softplus", "log_expit") else 35):
            step = mpmath.mpf(10) ** -20 * (abs(x) if name == "gammaln" else 1)
            row = [mpmath.diff(reference, x, order, h=step) for order in range(HIGHEST + 1)]
        rows.append([0 if abs(each) < 1e-35 and x in (0, 1) else each for each in row])
    return np.array(rows, float).T


def eager(function, points, highest=HIGHEST):
    x = autodiff.to_tensor(points, stop_gradient=False)
    found = [function(x)]
    for _ in range(highest):
        found += autodiff.grad(found[-1].sum(), x, create_graph=True)
    return [each.numpy() for each in found]


def all_orders(function, differentiate):
    orders = [function]
    for _ in range(HIGHEST):
        orders.append(differentiate(orders[-1]))
    return lambda x: [each(x) for each in orders]


def one_by_one(function, points):
    return np.array([eager(function, x) for x in points]).T


def forward(function, points):
    def slope(f):
        return lambda x: func.jvp(f, (x,), (1.0,))[1]

    return func.vmap(all_orders(function, slope))(points)


def compiled(function, points):
    return func.jit(func.vmap(all_orders(function, func.grad)))(points)


@pytest.mark.parametrize("engine", [eager, one_by_one, forward, compiled])
@pytest.mark.parametrize("name", TABLE)
def test_every_order_is_relatively_accurate(name, engine):
    function, _, points = TABLE[name]
    found, expected = engine(function, np.array(points, float)), exact(name)
    np.testing.assert_allclose(found[0], expected[0], rtol=1e-14)
    np.testing.assert_allclose(found[1:], expected[1:], rtol=1e-12)


@pytest.mark.parametrize("name", ["erfc", "gammaln"])
def test_large_arrays_are_as_accurate(name):
    function, _, points = TABLE[name]
    found = eager(function, np.resize(np.array(points, float), LARGE), 2)
    np.testing.assert_allclose(np.array(found)[:, : len(points)], exact(name)[:3], rtol=1e-14)


def test_polygamma_broadcasts_its_orders():
    orders, points = np.array([[0], [1], [2], [7], [30], [100]]), [0.3, 1, 11.5, 90, -2.3]
    with mpmath.workdps(40):
        expected = [[float(mpmath.psi(int(n), x)) for x in points] for (n,) in orders]
    np.testing.assert_allclose(special.polygamma(orders, points), expected, rtol=3e-14)
    slopes = func.jacobian(lambda x: special.polygamma([0, 1], x))(2.5)
    np.testing.assert_allclose(slopes, scipy.special.polygamma([1, 2], 2.5), rtol=1e-14)


@pytest.mark.parametrize("order", [-1, 0.5, np.nan, 101, [1, -2]])
def test_polygamma_refuses_other_orders(order):
    with pytest.raises(ValueError, match="whole number from 0 to 100"):
        special.polygamma(order, 1.0)


@pytest.mark.parametrize("name", SCIPY_UFUNCS)
def test_scipys_ufuncs_give_scipys_values_on_tensors(name):
    ufunc = getattr(scipy.special, name)
    points = [0, 1, 2, -1, -2, 0.3, -0.3, -1.7, 5.5, 60, np.nan]
    points += [] if name in ("i0", "i1") else [np.inf]
    points += [] if name in ("i0", "i1", "gammaln") else [-np.inf]
    arrays = np.meshgrid(*[points] * ufunc.nin)
    if name in ("kn", "yn"):
        arrays = np.meshgrid([0, 1, 2, 5], points)
    with np.errstate(all="ignore"):
        found = ufunc(*map(autodiff.to_tensor, arrays))
        single = ufunc(*(autodiff.to_tensor(x, "float32") for x in arrays))
    np.testing.assert_allclose(found.numpy(), ufunc(*arrays), rtol=1e-13)
    assert single.dtype == np.float32


@pytest.mark.parametrize("name", SCIPY_UFUNCS)
def test_scipys_ufuncs_have_derivatives(name):
    ufunc = getattr(scipy.special, name)

    def function(x):
        return ufunc(2, x) if name in BESSEL else ufunc(*[x] * ufunc.nin)

    expected = (function(0.3 + 1e-6) - function(0.3 - 1e-6)) / 2e-6
    np.testing.assert_allclose(func.grad(function)(0.3), expected, rtol=1e-8)


def test_another_of_scipys_ufuncs_is_named_in_the_error():
    with pytest.raises(autodiff.UnsupportedError, match=r"scipy\.special\.struve is not supported"):
        func.grad(scipy.special.struve, 1)(1, 1.0)


@pytest.mark.parametrize("name", ["logsumexp", "softmax", "log_softmax", "softplus", "polygamma"])
def test_scipys_other_functions_never_drop_a_derivative(name):
    def slope(module):
        function = functools.partial(getattr(module, name), *[1] * (name == "polygamma"))
        return func.jacobian(function)(np.array([0.5, 2.0]))

    try:
        found = slope(scipy.special)
    except autodiff.TraceError:
        return
    np.testing.assert_allclose(found, slope(special))


@pytest.mark.parametrize("name", special.__all__)
def test_plain_data_gives_arrays_and_float32_stays(name):
    function = getattr(special, name)
    first = [2] * (sum(x.default is x.empty for x in signature(function).parameters.values()) - 1)
    is_complex = name in ("lambertw", "wofz")
    double, single = (np.complex128, np.complex64) if is_complex else (np.float64, np.float32)
    assert type(function(*first, 2)) is double
    for x, dtype in [([[1, 2]], double), (np.ones((1, 2), np.float32), single)]:
        found = function(*first, x, **({"axis": 1} if name == "logsumexp" else {}))
        assert (type(found), found.dtype, found.flags.writeable) == (np.ndarray, dtype, True)
        assert function(*first, autodiff.to_tensor(x)).dtype == dtype


@pytest.mark.parametrize("prepare", [lambda f: f, func.jit])
def test_xlogy_at_a_weight_of_zero(prepare):
    def function(v):
        return special.xlogy(v[0], v[1])

    both = prepare(lambda v: (func.grad(function)(v), func.hessian(function)(v)))
    with np.errstate(all="ignore"):
        for y, inverse in [(4.0, 0.25), (0.0, np.inf)]:
            gradient, hessian = both(np.array([0, y]))
            np.testing.assert_allclose(gradient, [np.log(y), 0])
            np.testing.assert_array_equal(hessian, [[0, inverse], [inverse, 0]])

"""The functions whose values come from SciPy, against differences of mpmath's at high precision."""

import itertools
import subprocess
import sys

import mpmath
import numpy as np
import pytest
import scipy.special
from mpmath import mpf

import autodiff
from autodiff import func, special

S = scipy.special


def exact(reference, point, orders, digits=90):
    """A mixed derivative, by central differences."""
    with mpmath.workdps(digits):
        steps = [mpf(10) ** -12 * (min(abs(x), abs(1 - mpf(x)), 1) or 1) for x in point]
        total = 0
        for places in itertools.product(*(range(order + 1) for order in orders)):
            rows = list(zip(point, places, orders, steps, strict=True))
            weights = [(-1) ** (n - k) * mpmath.binomial(n, k) / h**n for _, k, n, h in rows]
            moved = [x + (k - mpf(n) / 2) * h for x, k, n, h in rows]
            total += reference(*moved) * mpmath.fprod(weights)
        return float(mpmath.re(total))


def taped(function, point, orders):
    xs = [autodiff.to_tensor(np.array(x, float), stop_gradient=False) for x in point]
    found = function(*xs)
    for x, order in zip(xs, orders, strict=True):
        for _ in range(order):
            (found,) = autodiff.grad(found.sum(), x, create_graph=True)
    return found.numpy()


def log_ndtr(x):
    return mpmath.log(mpmath.ncdf(x)) if x < 0 else mpmath.log1p(-mpmath.ncdf(-x))


def scaled_i(v):
    return lambda x: mpmath.besseli(v, x) * mpmath.exp(-abs(x))


def erfcx(x):
    return mpmath.exp(x * x) * mpmath.erfc(x)


ONE_ARGUMENT = {
    "erfcx": (S.erfcx, erfcx, [-20, -2, 0, 0.99, 1, 3, 30, 1e5]),
    "dawsn": (
        S.dawsn,
        lambda x: -erfcx(1j * x).imag * mpmath.sqrt(mpmath.pi) / 2,
        [0, 1, 7.1, -30],
    ),
    "log_ndtr": (S.log_ndtr, log_ndtr, [-1e6, -60, -1.51, -1.49, 0, 2, 30]),
    "ndtri": (S.ndtri, lambda p: mpmath.erfinv(2 * p - 1) * mpmath.sqrt(2), [1e-12, 0.5, 0.9]),
    "erfinv": (S.erfinv, mpmath.erfinv, [0, 1e-8, 0.5, -0.999]),
    "erfcinv": (S.erfcinv, lambda x: mpmath.erfinv(1 - x), [1e-9, 1.5]),
    "j0": (S.j0, mpmath.j0, [0, 1e-8, 1, -30]),
    "j1": (S.j1, mpmath.j1, [0, 1e-8, -1, 30]),
    "jv": (lambda x: S.jv(-2.5, x), lambda x: mpmath.besselj(-2.5, x), [1e-5, 3, 700]),
    "yv": (lambda x: S.yv(0.3, x), lambda x: mpmath.bessely(0.3, x), [1e-5, 3]),
    "iv": (lambda x: S.iv(2, x), lambda x: mpmath.besseli(2, x), [0, -3, 700]),
    "kv": (lambda x: S.kv(2.3, x), lambda x: mpmath.besselk(2.3, x), [1e-5, 3, 600]),
    "i0e": (S.i0e, scaled_i(0), [1e-8, -3, 20, 26.5, -40, 1e7]),
    "i1e": (S.i1e, scaled_i(1), [1e-8, -3, 20, 26.5, -40, 1e7]),
    "ive": (lambda x: S.ive(20.5, x), scaled_i(20.5), [3, 53, 1e4]),
    "kve": (lambda x: S.kve(2.3, x), lambda x: mpmath.besselk(2.3, x) * mpmath.exp(x), [0.1, 1e4]),
    "spherical_jn": (
        lambda x: special.spherical_jn(2, x),
        lambda x: x * x / 15 * mpmath.hyp0f1(3.5, -x * x / 4),
        [0, 1e-6, -2, 50],
    ),
    "spherical_yn": (
        lambda x: special.spherical_yn(0, x, derivative=True),
        lambda x: mpmath.cos(x) / x**2 + mpmath.sin(x) / x,
        [1e-6, -2, 50],
    ),
    "expi": (S.expi, mpmath.ei, [-600, -1, 1e-9, 2, 700]),
    "exp1": (S.exp1, mpmath.e1, [1e-9, 2, 600]),
    "ellipk": (S.ellipk, mpmath.ellipk, [-1e8, -0.5, -0.49, 0, 1e-9, 0.49, 0.5, 1 - 1e-7]),
    "ellipe": (S.ellipe, mpmath.ellipe, [-1e8, -0.5, -0.49, 0, 1e-9, 0.49, 0.5, 1 - 1e-7]),
    "ellipkm1": (S.ellipkm1, lambda p: mpmath.ellipk(1 - p), [1e-20, 1, 3]),
}


@pytest.mark.parametrize("name", ONE_ARGUMENT)
def test_three_orders_hold_in_the_tails_and_at_zero(name):
    function, reference, points = ONE_ARGUMENT[name]
    for order in range(4):
        expected = np.array([exact(reference, [x], [order]) for x in points])
        found = taped(function, [points], [order])
        at_root = (found == 0) & (abs(expected) < 1e-20) & np.isin(points, [0, 0.5])
        np.testing.assert_allclose(found[~at_root], expected[~at_root], rtol=5e-11)


@pytest.mark.parametrize(
    ("name", "slope", "v"),
    [("y0", S.yvp, 0), ("y1", S.yvp, 1), ("k0", S.kvp, 0), ("k1", S.kvp, 1)],
)
def test_fixed_orders_of_the_second_kind(name, slope, v):
    x = np.array([1e-8, 1, 30])
    for order in range(4):
        found = taped(getattr(special, name), [x], [order])
        np.testing.assert_allclose(found, slope(v, x, order), rtol=1e-12)


def gammainc(a, x):
    return x**a * mpmath.exp(-x) / mpmath.gamma(a + 1) * mpmath.hyp1f1(1, a + 1, x)


def betainc(a, b, x):
    if x < a / (a + b):
        return mpmath.betainc(a, b, 0, x, regularized=True)
    return 1 - mpmath.betainc(b, a, 0, 1 - x, regularized=True)


def stdtr(df, t):
    ratio = mpmath.hyp2f1(0.5, (df + 1) / 2, 1.5, -t * t / df) / mpmath.beta(df / 2, 0.5)
    return 0.5 + t * ratio / mpmath.sqrt(df)


PAIRS = [(0, 0), (1, 0), (0, 1), (2, 0), (1, 2), (3, 0)]
TRIPLES = [(1, 0, 0), (0, 1, 0), (0, 0, 1), (1, 1, 0), (0, 3, 0), (1, 1, 1), (0, 1, 2)]
GAMMA = [(1e-6, 1e-4), (1e-6, 3), (0.3, 1e-30), (0.3, 1.29), (0.3, 1.31), (2.5, 30), (1000.5, 1010)]
BETA = [(1e-5, 2.2, 0.1), (2.2, 1e-5, 0.1), (0.5, 0.4, 1e-9), (200.3, 0.1, 0.999), (3.3, 9.1, 0.99)]
SEVERAL = {
    "beta": (S.beta, mpmath.beta, [(1, 2), (-1.5, 0.2), (30, 0.01)], PAIRS),
    "betaln": (
        S.betaln,
        lambda a, b: mpmath.log(mpmath.beta(a, b)),
        [(1e9, 0.5), (1e-8, 3), (300, 20)],
        PAIRS,
    ),
    "gammainc": (S.gammainc, gammainc, GAMMA, PAIRS),
    "gammaincc": (S.gammaincc, lambda a, x: 1 - gammainc(a, x), GAMMA[-2:], PAIRS),
    "betainc": (S.betainc, betainc, BETA, TRIPLES),
    "betaincc": (S.betaincc, lambda *point: 1 - betainc(*point), BETA[-1:], TRIPLES),
    "stdtr": (S.stdtr, stdtr, [(3.3, 0.2), (3.3, -1e5), (0.4, 2), (5.1, 1e-9)], PAIRS),
}


@pytest.mark.parametrize("name", SEVERAL)
def test_mixed_derivatives_in_the_shapes(name):
    function, reference, points, all_orders = SEVERAL[name]
    for orders in all_orders:
        expected = [exact(reference, point, orders, 110) for point in points]
        found = taped(function, list(zip(*points, strict=True)), orders)
        np.testing.assert_allclose(found, expected, rtol=1e-11)


@pytest.mark.parametrize(
    ("function", "point", "orders", "expected"),
    [
        (S.gammainc, (1, 0), (0, 3), 1),
        (S.gammainc, (2, 0), (0, 3), -2),
        (S.gammainc, (2.5, 0), (1, 1), 0),
        (S.gammainc, (0.5, 0), (0, 1), np.inf),
        (S.gammainc, (2, np.inf), (1, 0), 0),
        (S.gammainc, (2, -1), (0, 1), np.nan),
        (S.betainc, (2, 3, 0), (0, 0, 2), 12),
        (S.betainc, (2, 3, 1), (0, 0, 3), 24),
        (S.betainc, (1, 3, 0), (0, 1, 1), 1),
        (S.betainc, (2, 3, 1), (1, 0, 0), 0),
        (S.betainc, (2, 3, 1.5), (0, 0, 1), np.nan),
        (S.stdtr, (1, 0), (0, 3), -2 / np.pi),
        (S.i1e, (0,), (1,), 0.5),
        (S.k0, (0,), (1,), -np.inf),
        (S.y0, (-1,), (1,), np.nan),
        (S.exp1, (-1,), (1,), np.nan),
        (S.ellipk, (1,), (1,), np.inf),
        (S.log_ndtr, (-np.inf,), (2,), -1),
        (lambda x: S.iv(0.5, x), (0,), (2,), -np.inf),
    ],
)
def test_ends_of_the_domain(function, point, orders, expected):
    np.testing.assert_allclose(taped(function, point, orders), expected, rtol=1e-14)


def wofz(z):
    return erfcx(-1j * z)


COMPLEX = {
    "wofz": (
        S.wofz,
        wofz,
        [0.1j, 1 + 0.5j, 2 + 1.1j, 5, 8, 9 + 1e-9j, -300 + 0.9j, 1e4j + 1, 2 - 3j],
    ),
    "lambertw": (S.lambertw, mpmath.lambertw, [1e-30 + 1e-9j, 2 + 1j, -3 + 0.1j, 1e30 + 1e29j]),
    "lower branch": (
        lambda z: S.lambertw(z, -1),
        lambda z: mpmath.lambertw(z, -1),
        [-3 - 1e-3j, 2j],
    ),
}


@pytest.mark.parametrize("name", COMPLEX)
def test_complex_functions_in_both_parts_of_the_argument(name):
    function, reference, points = COMPLEX[name]
    z = np.array(points)
    for orders in [(0, 0), (1, 0), (0, 1), (1, 1), (3, 0)]:
        with mpmath.workdps(130):
            slopes = [mpmath.diff(reference, mpmath.mpc(each), sum(orders)) for each in points]
        expected = np.array(slopes, complex) * 1j ** orders[1]
        real, imag = (
            taped(lambda x, y, part=part: part(function(x + 1j * y)), [z.real, z.imag], orders)
            for part in (np.real, np.imag)
        )
        np.testing.assert_allclose(real + 1j * imag, expected, rtol=1e-11)


def test_the_voigt_profile_keeps_its_gaussian_tail():
    for x in (3.0, 9.0, 20.0):
        curvature = func.hessian(lambda x: S.wofz(x).real)(x)
        assert curvature == pytest.approx((4 * x * x - 2) * np.exp(-x * x), rel=1e-13, abs=0)


def test_lambertw_of_real_numbers_on_several_branches():
    def both(x):
        return S.lambertw(x, [0, -1]).real

    x = np.array([-0.3, -1e-5])
    w = both(x[:, None])
    expected = w / (x[:, None] * (1 + w))
    np.testing.assert_allclose(func.jit(func.vmap(func.jacrev(both)))(x), expected, rtol=1e-13)
    assert func.grad(func.hessian(lambda x: special.lambertw(x).real))(0.0) == 9
    assert special.lambertw(-2.0) == S.lambertw(-2.0)
    assert func.jit(S.wofz)(np.float32([1])).dtype == np.complex64


def test_float32_broadcasts_and_compiles():
    a, x = np.float32([[0.5], [4]]), np.float32([0.1, 2, 9])

    def slopes(a, x):
        return func.grad(lambda a: np.sum(special.gammainc(a, x) * special.jv([0, 1, 2], x)))(a)

    rows = [[exact(gammainc, (float(p), float(q)), (1, 0)) for q in x] for p in a[:, 0]]
    expected = np.sum(rows * S.jv([0, 1, 2], x.astype(float)), axis=1, keepdims=True)
    for found in (func.jit(slopes)(a, x), func.jit(func.vmap(slopes, (0, None)))(a, x)):
        np.testing.assert_allclose(found, expected, rtol=2e-6)
        assert found.dtype == np.float32


def test_plain_data_gives_scipys_values():
    assert special.gammaincc(2, 3) == S.gammaincc(2, 3)
    np.testing.assert_array_equal(special.spherical_jn([0, 3], -2), S.spherical_jn([0, 3], -2))


@pytest.mark.parametrize("mode", [func.jacfwd, func.jacrev])
def test_a_derivative_by_the_order_is_refused(mode):
    with pytest.raises(autodiff.UnsupportedError, match=r"kv has no derivative .* its order"):
        mode(S.kv)(1.5, 2.0)
    assert func.jit(mode(S.kv, 1))(1.5, 2.0) == pytest.approx(S.kvp(1.5, 2.0), rel=1e-14)


def test_an_order_that_does_not_move_may_be_a_parameter():
    root = func.implicit_root(lambda x, v, level: S.jv(v, x) - level)
    slope = 1 / S.jvp(0.5, np.pi)
    for mode in (func.jacfwd, func.jacrev):
        assert mode(root, 2)(3.0, 0.5, 0.0) == pytest.approx(slope, rel=1e-13)
        assert mode(func.jit(S.jv), 1)(0.5, np.pi) == pytest.approx(1 / slope, rel=1e-13)


def test_without_scipy_the_error_says_how_to_install_it():
    program = (
        "import sys; sys.modules['scipy'] = None; from autodiff import special; "
        "print(special.erf(0.0)); special.j0(1.0)"
    )
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert run.stdout.split() == ["0.0"]
    assert "pip install scipy" in run.stderr


@pytest.mark.parametrize("size", [0, 1e-9, 0.1, 0.5])
@pytest.mark.parametrize(
    ("function", "reference"),
    [
        (lambda w: np.sinc(np.linalg.norm(w) / np.pi), mpmath.sinc),
        (lambda w: S.j0(2 * np.hypot(*w)), lambda r: mpmath.j0(2 * r)),
        (lambda w: np.i0(np.sqrt(w @ w)), lambda r: mpmath.besseli(0, r)),
    ],
)
def test_an_even_function_of_a_length_is_smooth_at_zero(function, reference, size):
    w = np.array([0.6, -0.8]) * size
    for orders, modes in [((2, 0), "rf"), ((1, 1), "ff"), ((2, 2), "rrfr")]:
        derivative = function
        for mode in modes:
            derivative = (func.jacfwd if mode == "f" else func.jacrev)(derivative)
        expected = exact(lambda x, y: reference(mpmath.hypot(x, y)), w, orders, 130)
        index = (0,) * orders[0] + (1,) * orders[1]
        assert derivative(w)[index] == pytest.approx(expected, rel=1e-11, abs=1e-40)


def test_the_tape_still_differentiates_by_the_length_itself():
    length = np.linalg.norm(autodiff.to_tensor([0.03, 0.04], stop_gradient=False))
    (slope,) = autodiff.grad(np.sinc(length), length)
    assert slope.numpy() == pytest.approx(exact(mpmath.sincpi, [0.05], [1]), rel=1e-13)

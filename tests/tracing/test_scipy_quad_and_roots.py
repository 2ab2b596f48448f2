"""`quad`, `newton` and `brentq` under `traceable`, against closed forms."""

import math

import numba
import numpy as np
import pytest
from scipy import integrate, optimize, special, stats

from autodiff import UnsupportedError
from autodiff.func import grad, hessian, jacfwd, jacrev, jit, traceable, vmap

P = np.array([0.7, 1.6])


def decay(t, rate, shift=0.0):
    return math.exp(-rate * (t - shift))


def ramp(t, p):
    if t < p[0]:
        return 0.0
    return (t - p[0]) ** 2 * p[1]


def cube(t, p):
    return t**3 - p[0] / p[1]


@numba.njit
def compiled_cube(t, p):
    total = 0.0
    if t > 0:
        for _ in range(40):
            total += t**3 / 40
    else:
        total = t
    return total - p[0] / p[1]


def branching(p):
    root = optimize.brentq(cube, 0, 5, args=(p,))
    if root > 0.5:
        return root * integrate.quad(lambda t: p[0], 0, 1)[0]
    return -root


def cube_root(p):
    return (p[0] / p[1]) ** (1 / 3)


PAIRS = {
    "closure and limit": (
        lambda p: integrate.quad(lambda t: np.exp(-p[0] * t * t), 0, p[1])[0],
        lambda p: special.erf(p[1] * np.sqrt(p[0])) * np.sqrt(np.pi / p[0]) / 2,
    ),
    "args and infinity": (
        lambda p: integrate.quad(decay, p[1], np.inf, args=(p[0], 1.0))[0],
        lambda p: np.exp(-p[0] * (p[1] - 1)) / p[0],
    ),
    "tiny": (
        lambda p: integrate.quad(lambda t: 1e-30 * p[1] * t ** p[0], 0, 1, epsabs=0)[0] * 1e30,
        lambda p: p[1] / (p[0] + 1),
    ),
    "branch in the integrand": (
        lambda p: integrate.quad(ramp, 0, 2, args=p, points=[p[0]])[0],
        lambda p: (2 - p[0]) ** 3 * p[1] / 3,
    ),
    "weight": (
        lambda p: integrate.quad(lambda t: p[1] * decay(t, p[0]), 0, np.inf, weight="cos", wvar=2)[
            0
        ],
        lambda p: p[1] * p[0] / (p[0] ** 2 + 4),
    ),
    "density": (
        lambda p: integrate.quad(stats.norm(p[0], p[1]).pdf, -np.inf, 1)[0],
        lambda p: special.ndtr((1 - p[0]) / p[1]),
    ),
    "nested": (
        lambda p: integrate.quad(lambda y: integrate.quad(lambda t: p[0] * t, 0, y)[0], 0, p[1])[0],
        lambda p: p[0] * p[1] ** 3 / 6,
    ),
    "complex": (
        lambda p: (
            integrate.quad(lambda t: np.exp(1j * p[0] * t), 0, p[1], complex_func=True)[0].imag
        ),
        lambda p: (1 - np.cos(p[0] * p[1])) / p[0],
    ),
    "secant": (lambda p: optimize.newton(cube, p[0], args=(p,)), cube_root),
    "halley": (
        lambda p: optimize.newton(
            cube, 1, lambda t, p: 3 * t * t, (p,), fprime2=lambda t, p: 6 * t
        ),
        cube_root,
    ),
    "array of roots": (
        lambda p: optimize.newton(lambda t: t * t - p, np.ones(2), lambda t: 2 * t).prod(),
        lambda p: np.sqrt(p[0] * p[1]),
    ),
    "njit": (lambda p: optimize.brentq(compiled_cube, -1, 2, args=(p,)), cube_root),
    "bracket": (lambda p: optimize.brentq(lambda t: cube(t, p), 0, p[1] + 1), cube_root),
    "root of an integral": (
        lambda p: optimize.brentq(
            lambda x: integrate.quad(lambda t: p[1] * t, 0, x)[0] - p[0], 0, 9
        ),
        lambda p: np.sqrt(2 * p[0] / p[1]),
    ),
    "branch on the root": (branching, lambda p: cube_root(p) * p[0]),
}


@pytest.mark.parametrize("name", PAIRS)
def test_two_orders_in_every_mode(name):
    function, closed = PAIRS[name]
    f, batch = traceable(function), np.stack([P, P * 1.1])
    pairs = [
        (jacrev(f)(P), grad(closed)(P)),
        (jacfwd(f)(P), grad(closed)(P)),
        (hessian(f)(P), hessian(closed)(P)),
        (jit(grad(f))(P), grad(closed)(P)),
        (jit(vmap(grad(f)))(batch), vmap(grad(closed))(batch)),
        (grad(lambda x: vmap(f)(x).sum())(batch), vmap(grad(closed))(batch)),
        (grad(jit(f))(P), grad(closed)(P)),
    ]
    for found, expected in pairs:
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("name", ["closure and limit", "secant", "bracket"])
def test_float32_and_third_order(name):
    function, closed = PAIRS[name]
    single = grad(traceable(function))(P.astype(np.float32))
    assert single.dtype == np.float32
    np.testing.assert_allclose(single, grad(closed)(P), rtol=1e-5)
    third = jacrev(jacrev(jacrev(traceable(function))))(P)
    np.testing.assert_allclose(third, jacfwd(hessian(closed))(P), rtol=1e-9)


def test_a_jump_that_moves_is_refused_and_others_are_not():
    def step(p):
        return integrate.quad(lambda t: np.where(t < p[0], p[1], 0.0), 0, 1)[0]

    def kink(p):
        return integrate.quad(lambda t: abs(t - p), 0, 1, points=[p])[0]

    for derivative, point in [(grad(traceable(step)), P), (hessian(traceable(kink)), 0.7)]:
        with pytest.raises(UnsupportedError, match=r"jumps at 0\.7.*Split the integral"):
            derivative(point)
    assert grad(traceable(kink))(0.7) == pytest.approx(0.4, rel=1e-12)
    assert grad(traceable(lambda height: step([0.7, height])))(2.0) == pytest.approx(0.7, rel=1e-8)


@pytest.mark.parametrize(
    "integrand",
    [
        lambda t, p: np.where(t < p, 1.0, 0.0),
        lambda t, p: np.floor(t / p),
        lambda t, p: t % p,
        lambda t, p: np.arctan(1 / (t - p)),
        lambda t, p: np.angle(1j * (t - p) - 1),
        lambda t, p: np.sqrt(1j * (t - p) - 1).imag,
    ],
)
def test_steps_poles_and_cuts_are_jumps(integrand):
    with pytest.raises(UnsupportedError, match=r"jumps at 0\.7"):
        grad(traceable(lambda p: integrate.quad(integrand, 0, 1, (p,))[0]))(0.7)


def test_a_quotient_that_only_rounds_badly_is_no_jump():
    area = traceable(lambda p: integrate.quad(lambda t: (np.exp(t - p) - 1) / (t - p), 0, 1)[0])
    assert grad(area)(0.3) == pytest.approx(special.exprel(-0.3) - special.exprel(0.7))


@pytest.mark.parametrize("end", [1, np.inf])
def test_the_narrow_peak_of_a_steep_step_is_found(end):
    def filled(level):
        return integrate.quad(lambda t: t * special.expit((level - t) * 1e5), 0, end)[0]

    assert grad(traceable(filled))(0.3) == pytest.approx(0.3, rel=1e-9)


def test_a_point_that_is_no_root_has_no_derivative():
    jump = traceable(lambda p: optimize.brentq(lambda t: np.sign(t - p) + t / 9 * p, -1, 1))
    early = traceable(lambda p: optimize.newton(lambda t: t**3 - p, 9.0, maxiter=2, disp=False))
    assert np.isnan(grad(jump)(0.3))
    assert np.isnan(grad(early)(0.3))


FLAT = {
    "cube": lambda t: t**3,
    "fifth power": lambda t: (t - 0.3) ** 5,
    "signed square": lambda t: t * abs(t),
    "expanded cube": lambda t: t**3 - 3 * t**2 + 3 * t - 1,
    "sine": lambda t: t - np.sin(t),
}


@pytest.mark.parametrize("name", FLAT)
def test_a_degenerate_root_has_no_finite_derivative(name):
    def root(a, end):
        return optimize.brentq(lambda t: FLAT[name](t) - a, -1.1, end, maxiter=500)

    slopes = vmap(grad(traceable(root)), (None, 0))
    assert not np.isfinite(slopes(0.0, np.array([1.5, 2, 3.7]))).any()
    # Close by, the root is simple.
    expected = 1 / grad(FLAT[name])(root(1e-6, 2))
    assert grad(traceable(root))(1e-6, 2) == pytest.approx(expected, rel=1e-8)


def test_only_the_degenerate_entries_of_newtons_roots_have_none():
    roots = traceable(lambda a: optimize.newton(lambda t: t**3 - a, np.ones(2), maxiter=99).sum())
    slopes = jit(grad(roots))(np.array([0.0, 8.0]))
    assert np.isnan(slopes[0]) and slopes[1] == pytest.approx(1 / 12)


@pytest.mark.parametrize(
    ("function", "a", "ends", "expected"),
    [
        (lambda t: np.exp(t) - 1, 0.0, (-1, 2), 1),
        (lambda t: (t + 1e9) - 1e9, 0.3, (-1, 2), 1),
        (lambda t: np.tanh(t - 1e9), 0.0, (1e9 - 1, 1e9 + 2), 1),
        (lambda t: 1e-200 * t, 1e-200, (-1, 2), 1e200),
        (np.sqrt, 0.0, (0, 1), 0),
        (np.cbrt, 0.0, (-1, 2), 0),
    ],
)
def test_a_root_that_is_only_steep_or_badly_rounded_keeps_its_slope(function, a, ends, expected):
    slope = grad(traceable(lambda a: optimize.brentq(lambda t: function(t) - a, *ends)))
    with np.errstate(divide="ignore"):
        assert slope(a) == pytest.approx(expected, abs=1e-7)


def test_errors():
    with pytest.raises(ValueError, match="different signs"):
        jit(traceable(lambda p: optimize.brentq(lambda t: t * t + p, 0, 1)))(1.0)
    with pytest.raises(UnsupportedError, match=r"couples them.*implicit_root"):
        coupled = traceable(lambda p: optimize.newton(lambda t: t + t[::-1] / 9 - p, np.ones(2)))
        jacrev(coupled)(P)
    with pytest.raises(UnsupportedError, match="full_output"):
        grad(traceable(lambda p: integrate.quad(np.cos, 0, p, full_output=1)[0]))(1.0)


def test_constants_go_to_scipy_with_any_option():
    def function(p):
        root, report = optimize.brentq(special.airy(0)[0].__rsub__, 0, 1, full_output=True)
        return p * root * report.converged

    assert grad(traceable(function))(1.0) == pytest.approx(special.airy(0)[0])

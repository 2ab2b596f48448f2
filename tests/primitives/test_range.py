"""Derivatives to third order from 1e-300 to 1e300, against differences in mpmath."""

import functools
import itertools
import math

import mpmath
import numpy as np
import pytest
import scipy.special

from autodiff.func import grad, hessian, jit, jvp, vmap

SCALES = [0.7 * 10.0**power for power in (-300, -200, -150, -100, -20, 0, 20, 100, 150, 200, 300)]
MODES = ["f", "r", "ff", "fr", "rf", "rr", "fff", "frf", "rfr", "rrr"]
SMALLEST, LARGEST = 1e-305, 1e305


def by_name(names):
    return {name: (getattr(np, name), getattr(mpmath, name.replace("arc", "a"))) for name in names}


def power(exponent):
    return lambda x: x**exponent, lambda x: x ** mpmath.mpf(exponent)


UNARY = {
    **by_name(["log", "log1p", "log10", "sqrt", "cbrt", "arctan", "arcsinh", "arccosh"]),
    **{f"power {each}": power(each) for each in (-2, -1.3, -0.5, 0.3, 1.5, 2, 2.5)},
    "log2": (np.log2, lambda x: mpmath.log(x, 2)),
    "reciprocal": (np.reciprocal, lambda x: 1 / x),
    "entr": (scipy.special.entr, lambda x: -x * mpmath.log(x)),
}
# These have no value far out, or saturate or oscillate there.
NEAR_ZERO = {
    **by_name(["expm1", "sin", "tan", "sinh", "tanh", "arcsin", "arctanh", "exp", "cos", "cosh"]),
    "erf": (scipy.special.erf, mpmath.erf),
    "logit": (scipy.special.logit, lambda x: mpmath.log(x / (1 - x))),
    "gammaln": (scipy.special.gammaln, mpmath.loggamma),
    "digamma": (scipy.special.psi, mpmath.digamma),
}
BINARY = {
    **by_name(["hypot", "arctan2"]),
    "divide": (np.divide, lambda x, y: x / y),
    "xlogy": (scipy.special.xlogy, lambda x, y: x * mpmath.log(y)),
}
FUNCTIONS = UNARY | NEAR_ZERO | BINARY


def inner(x, scale):
    return scale * (1 + x / 2 + x * x / 4 + x * x * x / 8)


def composed(name, function):
    if name in BINARY:
        return lambda x, scale: function(inner(x, scale), inner(x * x * x + 1, scale))
    return lambda x, scale: function(inner(x, scale))


def difference(function, point, positions):
    if not positions:
        return function(*point)
    at, step = positions[0], point[positions[0]] / 2**60
    above, below = (
        difference(function, [*point[:at], point[at] + move, *point[at + 1 :]], positions[1:])
        for move in (step, -step)
    )
    return (above - below) / (2 * step)


@functools.cache
def exact(name, is_composed, point, positions):
    function = FUNCTIONS[name][1]
    function = composed(name, function) if is_composed else function
    # Each difference may cancel as many bits as the operands have in their exponents.
    cancelled = sum(abs(math.frexp(x)[1]) for x in point) * (
        1 if is_composed else len(positions) + 1
    )
    with mpmath.workprec(400 if "gamma" in name else 1300 + cancelled):
        found = difference(function, list(map(mpmath.mpf, point)), positions)
    return float(found) if isinstance(found, mpmath.mpf) else np.nan


def derivative(function, mode, at):
    def found(*point):
        def along(x):
            return function(*point[:at], x, *point[at + 1 :])

        if mode == "f":
            return jvp(along, (point[at],), (np.ones(np.shape(point[at])),))[1]
        return grad(lambda x: np.sum(along(x)))(point[at])

    return found


def in_range(number):
    return SMALLEST < abs(number) < LARGEST


def check(name, is_composed, points, modes, positions, run=lambda function: function):
    points = [point for point in points if in_range(exact(name, is_composed, point, ()))]
    function = composed(name, FUNCTIONS[name][0]) if is_composed else FUNCTIONS[name][0]
    for mode, at in zip(modes, positions, strict=True):
        function = derivative(function, mode, at)
    with np.errstate(all="ignore"):
        found = run(function)(*np.transpose(points))
    expected = np.array([exact(name, is_composed, point, positions) for point in points])
    fits = abs(expected) < LARGEST
    np.testing.assert_allclose(found[fits], expected[fits], 1e-10, SMALLEST, err_msg=modes)


def scales_for(name):
    return [scale for scale in SCALES if scale < 1 or name not in NEAR_ZERO]


def check_composed(name, modes, **options):
    """Reverse mode must hold the slope at the inner value, so that has to be in range."""
    scales = scales_for(name)
    if "r" in modes and name not in BINARY:
        scales = [scale for scale in scales if in_range(exact(name, False, (scale,), (0,)))]
    check(name, True, [(0.3, scale) for scale in scales], modes, (0,) * len(modes), **options)


@pytest.mark.parametrize("name", UNARY | NEAR_ZERO)
def test_a_function_of_one_operand(name):
    for modes in MODES:
        check(name, False, [(x,) for x in scales_for(name)], modes, (0,) * len(modes))


@pytest.mark.parametrize("name", BINARY)
def test_a_function_of_two_operands(name):
    scales = [0.7 * 10.0**power for power in (-300, -150, -80, 100)]
    points = [(x, y / 3) for x, y in itertools.product(scales, scales)]
    for modes in MODES:
        for positions in itertools.combinations_with_replacement((0, 1), len(modes)):
            check(name, False, points, modes, positions)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_around_an_inner_function_of_any_scale(name):
    for modes in MODES:
        check_composed(name, modes)


@pytest.mark.parametrize("modes", ["ff", "rfr"])
@pytest.mark.parametrize("name", ["log", "power -1.3", "arctan", "gammaln", *BINARY])
def test_compiled(name, modes):
    check_composed(name, modes, run=lambda function: jit(vmap(function)))


def test_the_logarithm_of_a_tiny_probability():
    with mpmath.workprec(200):
        expected = float(mpmath.diff(lambda x: mpmath.log(mpmath.ncdf(x)), -27, 2))
    curvature = hessian(lambda x: np.log(scipy.special.ndtr(x)))
    np.testing.assert_allclose([curvature(-27.0), jit(curvature)(-27.0)], expected, 1e-11)


def test_ldexp_by_a_power_that_is_out_of_range():
    assert jvp(lambda x: np.ldexp(x, 1501), (2.0**-900,), (2.0**-800,))[1] == 2.0**701


@pytest.mark.parametrize("size", [2, 3000])
@pytest.mark.parametrize("run", [lambda function: function, jit], ids=["eager", "compiled"])
def test_a_cast_keeps_a_tangent_that_underflows_apart_from_an_absent_one(run, size):
    chosen = np.arange(size) % 2 == 0

    def forward(x):
        def root(x):
            return np.sqrt(np.where(chosen, x, 0).astype(np.float32))

        return jvp(root, (x,), (x - 1e-60,))[1]

    def reverse(x):
        return grad(lambda x: np.sum(np.sqrt(x).astype(float)[::2] * -1e-60))(x.astype(np.float32))

    for slopes in (forward, reverse):
        np.testing.assert_array_equal(run(slopes)(np.zeros(size)), np.where(chosen, np.nan, 0))


@pytest.mark.parametrize("join", [lambda x, u, v: np.where(x > 1, u, v), lambda x, u, v: u + v])
def test_a_fused_product_that_underflows_does_not_become_absent(join):
    def root(x):
        return np.sqrt(join(x, np.where(x > 2, x, 0), np.where(x < 1, x * 1e-200 * 1e-200, 0)))

    slopes = jit(vmap(lambda x, tangent: jvp(root, (x,), (tangent,))[1]))
    assert np.isnan(slopes(np.zeros(8), np.resize([1.0, -1.0], 8))).all()


@pytest.mark.parametrize("shape", [(200,), (30_000,), (3000, 3)])
def test_a_long_float32_sum_in_a_kernel(shape):
    x = np.full((8, *shape), 0.1, np.float32)
    found = jit(vmap(lambda sample: np.mean(sample, axis=0)))(x)
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, 0.1, 3e-7)

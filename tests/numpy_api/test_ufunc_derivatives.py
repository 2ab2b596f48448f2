"""Derivatives of elementwise functions against mpmath, and their conventions at kinks."""

import functools
import itertools

import mpmath
import numpy as np
import pytest

from autodiff.func import grad, jit, jvp, vmap

INF, NAN = np.inf, np.nan
SMALL, NEAR_ONE = [1e-200, 1e-9, 0.3], [0.9, 1 - 1e-12]
TAILS, HUGE = [1.7, 25.0, 50.0, 700.0], [1e9, 1e70, 1e100, 1e140, 1e200]
SCALES = [1e-200, 1e-70, 1e-9, 0.3, *TAILS, *HUGE]
PAIRS = [(0.3, 1.7), (1.0, 1e-9), (1e200, 3e200), (1e-200, 3e-200), (1e-70, 3e-70), (1e70, 3e70)]
PAIRS += [(1e-100, 1e-300), (1e-300, 1e-110), (1e300, 1e110), (-2.0, 1e-200), (1e70, -0.3)]
GAPS = [(0.3, 1.7), (1e-9, 0.0), (50.0, 0.0), (-700.0, 1.0), (800.0, 801.5), (-800.0, -825.0)]


def signed(*groups):
    return [sign * size for group in groups for size in group for sign in (1, -1)]


EXACT = {
    np.tan: (mpmath.tan, signed(SMALL, TAILS, [np.pi / 2, 1e200])),
    np.sinh: (mpmath.sinh, signed(SMALL, TAILS, [710.2])),
    np.cosh: (mpmath.cosh, signed(SMALL, TAILS)),
    np.expm1: (mpmath.expm1, signed(SMALL, TAILS)),
    np.exp2: (lambda x: 2**x, signed(SMALL, TAILS, [800.0])),
    np.log1p: (mpmath.log1p, [*SCALES, -1e-9, 1e-12 - 1]),
    np.log: (mpmath.log, SCALES),
    np.log2: (lambda x: mpmath.log(x, 2), SCALES),
    np.log10: (mpmath.log10, SCALES),
    np.sqrt: (mpmath.sqrt, SCALES),
    np.cbrt: (lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x)), signed(SCALES)),
    np.reciprocal: (lambda x: 1 / x, signed(SCALES)),
    np.arcsin: (mpmath.asin, signed(SMALL, NEAR_ONE)),
    np.arccos: (mpmath.acos, signed(SMALL, NEAR_ONE)),
    np.arctanh: (mpmath.atanh, signed(SMALL, NEAR_ONE)),
    np.arctan: (mpmath.atan, signed(SCALES)),
    np.arcsinh: (mpmath.asinh, signed(SCALES)),
    np.arccosh: (mpmath.acosh, [1 + 1e-12, *TAILS, *HUGE]),
    np.hypot: (mpmath.hypot, PAIRS),
    np.arctan2: (mpmath.atan2, PAIRS),
    np.divide: (lambda x, y: x / y, PAIRS),
    np.power: (mpmath.power, [(0.3, 1.7), (1e-200, 1.0), (1e-60, 0.0), (1e70, 2.0), (3.0, 1e-20)]),
    np.logaddexp: (lambda x, y: mpmath.log(mpmath.exp(x) + mpmath.exp(y)), GAPS),
    np.logaddexp2: (lambda x, y: mpmath.log(2**x + 2**y, 2), GAPS),
}


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


def reverse(function, at):
    return grad(lambda *x: np.sum(function(*x)), at)


def forward(function, at):
    def along(*x):
        return jvp(lambda t: function(*x[:at], t, *x[at + 1 :]), (x[at],), (np.ones_like(x[at]),))[
            1
        ]

    return along


def evaluate(function, paths, points, mode):
    """For each path of argument positions, that derivative at each point."""
    step = forward if mode == "forward" else reverse

    def everything(*x):
        return [functools.reduce(step, path, function)(*x) for path in paths]

    columns = np.array(points, float).reshape(len(points), -1).T
    return (jit(vmap(everything)) if mode == "compiled" else everything)(*columns)


@functools.cache
def exact(ufunc, point, path):
    """By a central difference, with steps in proportion and enough digits for every tail."""
    function, point = EXACT[ufunc][0], np.atleast_1d(point).tolist()
    steps = [mpmath.ldexp(min(abs(x), 1) if ufunc is np.tan else abs(x) or 1, -100) for x in point]
    for digits in (200, 600, 1700):
        with mpmath.workdps(digits):
            terms = []
            for signs in itertools.product((1, -1), repeat=len(path)):
                moved = list(map(mpmath.mpf, point))
                for at, sign in zip(path, signs, strict=True):
                    moved[at] += sign * steps[at]
                terms.append(value(function, digits, *moved) * (-1) ** signs.count(-1))
            total = mpmath.fsum(terms)
            # A value near 0 may itself have cancelled from 1, as a logarithm's does.
            if abs(total) > mpmath.mpf(10) ** (40 - digits) * max(1, *map(abs, terms)):
                break
    return float(total / mpmath.fprod(2 * steps[at] for at in path))


@functools.cache
def value(function, digits, *point):
    return function(*point)


MODES = pytest.mark.parametrize("mode", ["reverse", "forward", "compiled"])


@MODES
@pytest.mark.parametrize("ufunc", EXACT, ids=lambda ufunc: ufunc.__name__)
def test_four_orders_are_relatively_accurate(ufunc, mode):
    points, positions = EXACT[ufunc][1], range(ufunc.nin)
    orders = (itertools.combinations_with_replacement(positions, n) for n in (1, 2, 3, 4))
    paths = list(itertools.chain(*orders))
    for path, found in zip(paths, evaluate(ufunc, paths, points, mode), strict=True):
        expected = [exact(ufunc, point, path) for point in points]
        np.testing.assert_allclose(found, expected, 1e-12, 1e-305, err_msg=str(path))


# A function, a point, and its derivatives along some paths.
# fmt: off
CONVENTIONS = [
    (np.maximum, (3, 3), {(0,): 0.5, (1,): 0.5, (0, 1): 0}),
    (np.fmin, (3, 3), {(0,): 0.5, (1,): 0.5}),
    (np.fmax, (NAN, 3), {(0,): 0, (1,): 1}),
    (lambda x, y: np.fmin(np.sqrt(x), y * y), (-1, 3), {(0,): 0, (0, 0): 0, (1, 1): 2}),
    (lambda x, y: np.maximum(np.log(x), y), (0, 3), {(0,): 0, (0, 0): 0, (1,): 1}),
    (lambda x, y: np.sqrt(np.maximum(x, y)), (-1, 0), {(0,): 0, (0, 0): 0, (1,): INF}),
    (lambda x, y: np.clip(x, y, 5), (2, 2), {(0,): 0.5, (1,): 0.5}),
    (lambda x, y: np.nan_to_num(np.sqrt(x)) + np.select([x > 0, y > 0], [np.log(x), y]), (-1, 2),
     {(0,): 0, (0, 0): 0, (1,): 1}),
    (np.hypot, (0, 0), {(0,): 0, (1,): 0, (0, 0): NAN}),
    (lambda x, y: np.hypot(x, y) ** 2, (0, 0), {(0,): 0, (0, 0): 2}),
    (lambda x, y: abs(x) + y * abs(y), (0, 0), {(0,): 0, (0, 0): 0, (1,): 0, (1, 1): 0}),
    (lambda x, y: abs(x - y) ** 2, (3, 3), {(0,): 0, (0, 0): 2, (0, 1): -2, (0, 0, 0): 0}),
    (lambda x, y: abs(x - y) ** 2, (1, 3), {(0,): -4, (0, 0): 2, (0, 1): -2, (0, 0, 0): 0}),
    (lambda x, y: np.square(np.fabs(x)) + abs(y) ** 4.0, (0, 0),
     {(0, 0): 2, (1, 1): 0, (1, 1, 1, 1): 24}),
    (lambda x, y: np.linalg.norm(np.stack([x, y]), 4, 0), (0, -1), {(1,): -1, (0, 0, 0, 0): 6}),
    (np.hypot, (-INF, 2), {(0,): -1, (1,): 0, (1, 1): 0}),
    (np.hypot, (1.5e308, 1.5e308), {(0,): NAN}),
    (np.arctan2, (0, 0), {(0,): NAN}),
    (lambda x, y: np.arctan(x) + np.arcsinh(y), (INF, -INF), {(0,): 0, (0, 0): 0, (1, 1): 0}),
    (np.logaddexp, (-INF, 2), {(0,): 0, (1,): 1, (1, 1): 0, (0, 1, 1): 0}),
    (np.logaddexp, (INF, 2), {(0,): 1, (1,): 0, (0, 0): 0}),
    (np.logaddexp2, (-INF, -INF), {(0,): 0.5, (1,): 0.5}),
    (np.power, (0, 0), {(0,): 0, (0, 0, 0): 0, (1,): -INF, (0, 1): NAN}),
    (np.power, (0, 2), {(0, 0): 2, (0, 0, 0): 0, (1,): 0, (1, 1, 0): 0, (0, 0, 1): -INF}),
    (np.power, (1e-200, 0), {(0, 0): 0, (0, 0, 0): 0}),
    (np.power, (-2, 3), {(0,): 12, (0, 0): -12, (0, 0, 0): 6, (1,): NAN}),
    (np.remainder, (1, 0.1), {(0,): 1, (1,): -9}),
    (np.fmod, (-7, 2), {(0,): 1, (1,): 3}),
    (np.heaviside, (0, 0.3), {(0,): 0, (1,): 1}),
    (np.copysign, (2, -0.0), {(0,): -1, (1,): 0}),
    (lambda x, y: np.modf(x)[0] + np.frexp(y)[0] + np.floor(y), (2, 5), {(0,): 1, (1,): 0.125}),
]
# fmt: on


@MODES
@pytest.mark.parametrize(("function", "point", "expected"), CONVENTIONS)
def test_conventions(function, point, expected, mode):
    found = evaluate(function, list(expected), [point], mode)
    np.testing.assert_allclose(np.ravel(found), list(expected.values()), 1e-15)

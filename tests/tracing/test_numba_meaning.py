"""An `@njit` function on tensors gives what its dispatcher gives on arrays.

PYTEST_DONT_REWRITE, as Numba cannot compile a rewritten `assert`.
"""

# ruff: noqa: NPY002, as those are the functions that Numba implements
import functools
import math
import random
import types

import numba
import numpy as np
import pytest
from numba import njit
from numba.extending import overload, overload_attribute, overload_method, register_jitable

from autodiff.core.errors import TraceError, UnsupportedError
from autodiff.func import grad, jit, traceable, value_and_grad, vmap
from autodiff.testing import double_grad_check, grad_check

X = np.array([1.5, -0.5, 2.0])
SINGLE = np.array([1e8, 1, -1e8], np.float32)
PIXELS = np.array([200, 100, 7], np.uint8)
TIES = np.arange(40.0) % 3


def gain(x):
    return x


@overload(gain)
def gain_by_type(x):
    return (lambda x: 2 * x) if isinstance(x, numba.types.Float) else (lambda x: 3 * x.sum())


@overload_method(numba.types.Array, "squared_length")
def squared_length(a, extra=0.0):
    return lambda a, extra=0.0: (a * a).sum() + extra


@overload_attribute(numba.types.Array, "final_entry")
def final_entry(a):
    return lambda a: a[-1]


@register_jitable
def sign(x):
    return (x > 0) - (x < 0)


def accumulate(x):
    total = 0.0
    for entry in x:
        total += entry
    return total


def largest_first(x):
    best = -np.inf
    for entry in x:
        if entry > best:
            best = entry
    return (best + x[1]) + x[2]


def unified_integer(x, n):
    k = 2
    if n > 5:
        k = 0.5
    return x * k**-n


def running_sum(x):
    a = x.copy()
    head, tail = a[:-1], a[1:]
    tail += head
    head *= tail
    np.add(tail, head, tail)
    return a.sum()


def counted(x, n):
    count = 2.5 * x
    return x * n * count


def stored_wraps(x):
    state = np.ones(1, np.uint8)
    state[0] = state[0] * 300 + np.int8(200)
    return x * state[0]


def caught_division(x, y):
    try:
        return x / y
    except Exception:
        return 3 * x


def seeded(x):
    np.random.seed(1)
    random.seed(2)
    return x * (np.random.random() + np.random.normal(1.0, 2.0, size=2)[1] + random.random())


def without_source():
    names = {}
    exec("def f(x, n):\n    return x * (n ** -1 + ~(n > 0) + (x > 0) + (x > 1))", names)
    return names["f"]


truncated = njit("int64(float64)")(lambda x: 2.5 * x)
halved = njit(lambda x: x[0] / np.float32(2))
in_single = numba.vectorize(["float32(float32)"])(lambda x: x * 0.1)
steps = numba.vectorize(lambda x: (x > 0) + (x > 1))

CASES = {
    "argument widens": (njit("float64(float64)")(lambda x: x + 1e-9 - 1), np.float32(1)),
    "argument narrows": (njit("float64(float32)")(lambda x: x * 1.0), 0.1),
    "argument truncates": (njit("float64(float64, int64)")(lambda x, n: x * n), 3.0, 2.7),
    "result truncates": (lambda x: x * truncated(x), 1.5),
    "locals": (njit(locals={"count": numba.int32})(counted), 1.5, 2),
    "sum of float32": (accumulate, SINGLE),
    "builtin sum": (lambda x: sum(x), SINGLE),
    "float32 array": (lambda x: (x + 1e-9 - x)[0] + np.maximum(x, 0.1)[1], SINGLE / 1e8),
    "float32 compared": (lambda x: x * (x == 0.1) + 2 * x * (0.1 < x < 1), np.float32(0.1)),
    "float keeps float32": (lambda x: float(x[0]) + x[1] + x[2] + math.fabs(x[1]), SINGLE),
    "unified float32": (largest_first, SINGLE),
    "unified integer": (unified_integer, 3.0, 1),
    "small integers": (lambda x, p: x * (p[0] + p[1]) * (p[0] * p[1]), 1.0, PIXELS),
    "array expression": (lambda x: (x * ((PIXELS + PIXELS) / 2) + np.sqrt(PIXELS * PIXELS))[0], X),
    "astype wraps": (lambda x: (x * (x * x * 200).astype(np.int16).astype(np.uint8)).sum(), X),
    "isinstance": (lambda x: 2.0 * x if isinstance(x, float) else 3.0 * x, np.float32(1)),
    "wrap": (lambda x, s: x * ((s * 6364136223846793005 + 1442695040888963407) >> 40), 1.0, 12345),
    "unary": (lambda x: x * (-PIXELS[0] + ~PIXELS[1] + np.power(2, -1) + np.bool_(x)), 1.0),
    "stored wraps": (stored_wraps, 1.0),
    "negative power": (lambda x, n: x * (2**-n + (-1) ** -n + n**-1 + 2**-1), 1.0, 3),
    "floor": (lambda x, n: x * (n // -2 + n % -2 + (n << 2) + divmod(x, n)[1]), 7.5, 5),
    "inverted": (lambda x, fixed: 2 * x if ~fixed else 3 * x, 2.0, True),
    "is": (lambda x: 2 * x if (x > 0) is True else 3 * x, 2.0),
    "signs": (lambda x: x[0] * sign(x[0]) + x[1] * sign(x[1]) - x[2] * -(x[2] > 0), X),
    "signs of arrays": (lambda x: (x * sign(x) + ((x > 0) + (x > 1)) * x).sum(), X),
    "max with NaN": (lambda x, y: x * (max(0.0, y[0]) + min(y[1], y[0])), 2.0, X * [np.nan, 1, 1]),
    "max of zeros": (lambda x, y: x * math.copysign(1, max(0 * x, y)), 2.0, -0.0),
    "round": (lambda x, y: x * (round(y, 2) + round(x) + int(-y) + math.floor(y)), 2.5, 2.675),
    "domain": (lambda x, y: x * (math.isnan(math.sqrt(y)) + np.isnan(y**0.5)), 1.0, -1.0),
    "numpy's errors": (njit(error_model="numpy")(lambda x, y: x * min(1 / y, 2)), 1.0, 0.0),
    "caught division": (caught_division, 1.0, 0.0),
    "ties": (lambda x: x[1] * x.argsort()[5], TIES),
    "overlap": (running_sum, X),
    "overload": (lambda x: gain(x[0]) * gain(x), X),
    "method": (lambda x: x.squared_length(1.0) * x.final_entry, X),
    "vectorize": (lambda x: (in_single(x) * steps(x)).sum() * 1.0, X.astype(np.float32)),
    "seeded": (seeded, 1.0),
    "no source": (without_source(), 1.5, 2),
}


@functools.cache
def case(name):
    f, *arguments = CASES[name]
    return f if hasattr(f, "py_func") else njit(f), *arguments


@pytest.mark.parametrize("name", CASES)
def test_the_value_is_the_dispatchers(name):
    f, x, *rest = case(name)
    found = [
        value_and_grad(f)(x, *rest)[0],
        vmap(lambda x: traceable(f)(x, *rest))(np.array([x]))[0],
    ]
    with np.errstate(all="ignore"):  # every argument is unknown, and so is every path
        found.append(jit(f)(x, *rest))
    expected = f(x, *rest)
    found.append(value_and_grad(f)(x, *rest)[0])  # the comparison with it must not warn
    np.testing.assert_allclose(found, [expected] * 4, rtol=1e-7 if "vec" in name else 1e-12)


@pytest.mark.parametrize("name", ["overlap", "overload", "method", "signs", "signs of arrays"])
def test_the_slope_is_the_dispatchers(name):
    assert double_grad_check(*case(name))


def test_an_argument_of_small_integers_wraps():
    @njit
    def f(x, p):
        q = p.copy()
        q[0] += 100
        wrapped = (p + p).sum() + (p[1:] - p[:-1]).sum() + np.diff(p)[0] + np.square(p)[0] + q[0]
        return x * (wrapped + (p.astype(np.int64) + p)[0] + (p + 100)[0])

    slope = jit(grad(f))
    for p, reference in ((PIXELS, f), (PIXELS.astype(np.int64), f.py_func)):  # int64 never wraps
        found = (
            slope(1.0, p),
            *vmap(f, (0, None))(np.ones(1), p),
            *jit(vmap(f))(X[:1] / X[0], p[None]),
        )
        assert found == (reference(1.0, p),) * 3


def test_a_seed_of_64_bits_is_unsigned():
    @njit
    def f(x, seed):
        seed = seed * np.uint64(0x9E3779B97F4A7C15) + np.uint64(seed > 3)
        big, seven = np.uint64(2**63 + 2**61), np.uint64(7)
        small = seed % seven + (seed >> np.uint64(61)) + seed // big + (seed > big) + (seed < seven)
        return x * seed, x * small, x * (seed // seven), x * (seed % big), x * np.int64(seed)

    seeds = np.arange(12, dtype=np.uint64)
    expected = np.transpose([f(1.0, seed) for seed in seeds])
    np.testing.assert_array_equal(jit(vmap(f, (None, 0)))(1.0, seeds), expected)
    with pytest.raises(UnsupportedError, match="does not fit int64"):
        vmap(njit(lambda seed: seed << np.uint64(63)))(seeds)


def test_plain_code_gets_pythons_numbers():
    def f(x):
        return halved(x) + 1e-9 - halved(x) + truncated(x[1]) ** -1

    assert value_and_grad(traceable(f))(SINGLE / 1e8 + [0, 1, 0])[0] == pytest.approx(
        f(SINGLE / 1e8 + [0, 1, 0]), rel=1e-12
    )


def test_a_helper_has_the_meaning_of_its_caller():
    @register_jitable
    def reciprocal(n):
        return n**-1

    compiled = njit(lambda x: x * reciprocal(2))
    assert grad(traceable(lambda x: compiled(x) + 10 * x * reciprocal(2)))(1.0) == 5


def test_a_function_that_is_decorated_inside():
    def f(x):
        inner = njit("float64(float64, int64)", locals={"count": numba.int64})(counted)
        return inner(x, 2.7) + njit(lambda x: x * ~(x < 0))(x)

    assert grad(traceable(f))(1.0) == f(1.0)


def test_random_numbers_come_from_numbas_generator():
    reseed, noisy = njit(lambda: np.random.seed(3)), njit(lambda x: x * np.random.rand())
    before = np.random.get_state()[1].copy()
    reseed()
    expected = [noisy(1.0), noisy(1.0)]
    reseed()
    assert [grad(noisy)(1.0), grad(noisy)(1.0)] == expected
    assert (np.random.get_state()[1] == before).all()
    with pytest.raises(TraceError, match=r"test_numba_meaning.py:\d+: .*drawn once"):
        vmap(noisy)(X)
    with pytest.raises(UnsupportedError, match="only constants"):
        grad(njit(lambda x: np.random.normal(x, 1.0)))(1.0)


def test_a_changed_global_is_todays_and_warns_once_numba_has_frozen_it():
    scale, unused = 2.0, 1.0
    f = njit(lambda x: scale * x if x > 0 else unused)
    assert grad(f)(1.0) == 2
    scale = 3.0
    assert (grad(f)(1.0), f(1.0), jit(f)(1.0)) == (3, 3, 3)
    unused = 5.0
    assert grad(f)(1.0) == 3
    scale = 4.0
    with pytest.warns(RuntimeWarning, match="gives 4.0 here, but 3.0.*`scale`") as seen:
        assert grad(f)(1.0) == 4
    assert seen[0].filename == __file__
    with pytest.warns(RuntimeWarning, match="`scale`"):
        assert vmap(f)(np.ones(1)) == 4
    with pytest.warns(RuntimeWarning):
        assert not grad_check(functools.partial(f), 1.0, raise_exception=False)


@pytest.mark.parametrize("edited", ["array", "module", "helper"])
def test_an_edit_that_numba_missed_warns_where_values_are_unknown(edited):
    table, settings, offset = np.ones(2), types.ModuleType("settings"), 0.0
    settings.gain = 1.0
    helper = register_jitable(lambda x: x + offset)
    f = njit(lambda x: helper(x) * table[0] * settings.gain)
    assert f(1.0) == vmap(f)(np.ones(1)) == 1
    table[0], settings.gain = 1.0 + (edited == "array"), 1.0 + (edited == "module")
    offset = 1.0 * (edited == "helper")
    with pytest.warns(RuntimeWarning, match="not the function that Numba compiled"):
        assert vmap(f)(np.ones(1)) == 2


def test_a_changed_global_of_a_ufunc_warns():
    scale = 2.0
    f = numba.vectorize(["float64(float64)"])(lambda x: scale * x)
    assert grad(f)(1.0) == 2
    scale = 3.0
    with pytest.warns(RuntimeWarning, match="`scale`"):
        assert grad(f)(1.0) == 3


def test_a_varying_key_is_refused():
    @njit
    def f(x):
        table = {1.5: 2.0}
        table[x] = 7.0
        return table[1.5]

    with pytest.raises(UnsupportedError, match="key of a dict"):
        grad(f)(1.5)


def test_a_redefined_helper_warns_if_it_differs():
    helper = njit(lambda x: 2 * x)
    f = njit(lambda x: helper(x))
    helper = (f(1.0), njit(lambda x: 2 * x))[1]
    assert jit(f)(1.0) == 2
    helper = njit(lambda x: 3 * x)
    with pytest.warns(RuntimeWarning, match="`helper`"):
        assert jit(f)(1.0) == 3


def test_an_edited_array_or_module_warns():
    weights, settings = np.ones(3), types.ModuleType("settings")
    settings.scale = 2.0
    f, g = njit(lambda x: (weights * x).sum()), njit(lambda x: settings.scale * x)
    assert (f(X), g(1.0)) == (3, 2)
    weights[0] = settings.scale = 5.0
    for function, x in ((f, X), (g, 1.0)):
        with pytest.warns(RuntimeWarning, match="when Numba runs it"):
            grad(function)(x)


def test_rounding_is_no_reason_to_warn():
    @njit(fastmath=True)
    def chaotic(x):
        for _ in range(200):
            x = 3.9 * x - 3.9 * x * x
        return x

    cancelling = njit(fastmath=True)(lambda x: (x + 1e3) - 1e3 - x)
    for f in (chaotic, cancelling):
        f(0.3)
        assert np.isfinite(grad(f)(0.3))


def test_an_except_outside_waits_for_no_error_that_numba_does_not_raise():
    root = njit(lambda x: math.sqrt(x))

    def f(x):
        try:
            return root(x)
        except ValueError:
            return 7 * x

    assert np.isnan([f(-1.0), jit(traceable(f))(-1.0)]).all()

"""A transformed function computes what it computes on plain values, or is refused."""

import collections.abc
import contextlib
import functools
import logging
import math
import numbers
import os
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg

import autodiff
from autodiff import TraceError, UnsupportedError, to_tensor
from autodiff.func import grad, jit, jvp, scan, traceable, value_and_grad, vmap

OURS = (TraceError, UnsupportedError)
TRANSFORMS = {
    "grad": lambda f: grad(f)(1.5),
    "jvp": lambda f: jvp(f, (1.5,), (1.0,)),
    "jit": lambda f: jit(f)(1.5),
    "vmap": lambda f: vmap(f)(np.ones(2)),
    "scan": lambda f: scan(lambda carry, _: (f(carry), None), 1.5, length=2),
    "nested": lambda f: jit(vmap(grad(f)))(np.ones(2)),
    "functional": lambda f: autodiff.vjp(f, to_tensor(1.5)),
}


def same(found, right):
    np.testing.assert_array_equal(np.asarray(found, float), np.asarray(right, float), strict=True)


def unsupported(x):
    return np.unwrap(np.unique(np.fft.fft(x * np.ones(2)).real)).sum()


def by_class(x):
    try:
        return unsupported(x)
    except TypeError:
        return 0 * x


def by_anything(x):
    try:
        return unsupported(x)
    except:  # noqa: E722
        return 0 * x


def by_suppress(x):
    with contextlib.suppress(Exception):
        return unsupported(x)
    return 0 * x


def by_replacing(x):
    try:
        return unsupported(x)
    except TypeError as error:
        raise KeyError("mine") from error


def by_numpy(x):
    out = np.arange(2) / 2
    try:
        out[0] = x
    except ValueError:
        return 0 * x
    return out[0]


def by_attribute(x):
    try:
        return x * len((x * np.ones(2)).tobytes())
    except AttributeError:
        return 0 * x


def around_a_transform(x):
    try:
        return grad(by_class)(x)
    except TypeError:
        return 0 * x


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("prepare", [lambda f: f, traceable], ids=["plain", "traceable"])
@pytest.mark.parametrize(
    "f",
    [by_class, by_anything, by_suppress, by_replacing, by_numpy, by_attribute, around_a_transform],
)
def test_our_errors_do_not_vanish(f, prepare, transform):
    with pytest.raises(OURS):
        TRANSFORMS[transform](prepare(f))


def test_other_uses_of_except_keep_working(monkeypatch):
    monkeypatch.setattr(logging, "raiseExceptions", False)
    log = logging.Logger("quiet")
    log.addHandler(logging.StreamHandler())

    def f(x):
        log.error("%f", x[0])
        with contextlib.suppress(KeyError):
            x = x * {}["absent"]
        with contextlib.suppress(TypeError):
            x = float(x)  # an error for a plain array too
        try:
            return unsupported(x[0])
        except autodiff.UnsupportedError:
            return x @ x

    same(grad(f)(np.array([1.0, 2.0])), [2, 4])


def test_a_bare_except_does_not_stop_a_fresh_start():
    def count(x):
        return 1 if x > 0 else 2

    def f(x):
        try:
            return x * count(x)
        except:  # noqa: E722
            return 0.0

    same(vmap(traceable(f))(np.array([3.0, -3.0])), [3, -6])


@pytest.mark.parametrize(
    ("step", "bad"),
    [
        (lambda x: math.log(x), -1.0),
        (lambda x: math.exp(x), 1e3),
        (lambda x: 1 / x, 0.0),
        (lambda x: x**400, 1e3),
    ],
)
def test_pythons_own_errors_reach_an_except(step, bad):
    @traceable
    def f(x):
        try:
            return step(x)
        except (ValueError, ArithmeticError):
            return 7 * x

    same(value_and_grad(f)(bad), [7 * bad, 7])
    assert jit(f)(2.0) == pytest.approx(step(2.0), rel=1e-15)
    with pytest.raises(UnsupportedError, match="your `except`"), np.errstate(all="ignore"):
        jit(f)(bad)


OPERATORS = [
    (lambda a, b: [(a > 0) + (b > 0), (a > 0) - (b < 0), -(a > 0), ~(a > 0) & (b > 0)], (1.0, 2.0)),
    (lambda a, b: [sum(x > 0 for x in (a, b)), (a > 0) * 3, (a > 0) & (b > 9)], (1.0, 2.0)),
    (lambda a, b: [a == "auto", b != "auto", a in ("auto", None)], (1.0, 2.0)),
    (lambda a, b: [a + b, a << b, abs(a), a / b, a > b], (True, True)),
    (lambda n, m: [n**-2, n // m, n % m, *divmod(n, m), n * m, n**3, n / m], (7, -2)),
    (lambda x, y: [*divmod(x, y), x.is_integer(), y.is_integer(), round(x)], (-2.5, 2.0)),
    (lambda x, y: [round(x, 2), round(y, 1), round(1e3 * y, -2), round(x, 20)], (0.285, 0.35)),
    (lambda x, y: [round(x, 2), round(y, 2), round(x * 1e300, 15)], (1.115, 0.125)),
]


@pytest.mark.parametrize(("f", "args"), OPERATORS)
def test_operators_on_python_numbers(f, args):
    same(jit(f)(*args), f(*args))


def test_an_inverted_bool_is_an_integer_and_warns():
    with pytest.warns(RuntimeWarning, match="np.logical_not"):
        same(jit(lambda x: ~(x > 0))(1.0), -2)


def test_a_comparison_is_an_index():
    f = traceable(lambda x: x * (2.0, 3.0)[x > 0])
    same([jit(f)(-1.0), grad(f)(1.0)], [-2, 3])


def test_an_error_that_compiled_code_replaces_does_not_vanish():
    def f(x):
        try:
            return x * len("%d" % x)  # noqa: UP031
        except TypeError:
            return x

    with pytest.raises(TraceError):
        jit(f)(10.0)


def test_a_carried_flag_is_negated():
    def step(done, x):
        return done | (x > 1), np.where(~done, x, 0.0)

    same(scan(step, False, np.array([1.0, 2.0, 3.0]))[1], [1, 2, 0])


@pytest.mark.parametrize(
    "f", [lambda n: n**3, lambda n: n * n * n, lambda n: n << 50, lambda n: round(n * 1e13)]
)
def test_python_integers_do_not_wrap(f):
    compiled = jit(f)
    assert compiled(100) == f(100)
    with pytest.raises(UnsupportedError, match=os.path.basename(__file__)):
        compiled(3_000_000)


def test_integer_division_by_zero_raises():
    with pytest.raises(ZeroDivisionError):
        jit(lambda n: 5 // n)(0)


def flagged(x, flag):
    return 2 * x if flag is True else x


def stored_flag(x):
    positive = x > 0
    return x if positive is False else 2 * x


@pytest.mark.parametrize("flag", [True, False])
def test_is_true(flag):
    same(jit(traceable(flagged))(1.0, flag), flagged(1.0, flag))
    same(jit(traceable(lambda x, d: x + (d["on"] is not False)))(1.0, {"on": flag}), 1 + flag)
    same(grad(stored_flag)(flag - 0.5), 1 + flag)
    with pytest.raises(TraceError):
        jit(flagged)(1.0, flag)


@functools.singledispatch
def dispatched(x):
    return 0


dispatched.register(float, lambda x: 1)
dispatched.register(np.ndarray, lambda x: 2)


def matched(x):
    match x:
        case float(value):
            return value
        case np.ndarray():
            return 2
    return 0


def questions(x):
    return [
        *(isinstance(x, kind) for kind in (float, int, np.ndarray, np.floating, numbers.Real)),
        *(hasattr(x, "__len__"), hasattr(x, "__iter__")),
        *(np.isscalar(x), np.ndim(x), np.iterable(x), dispatched(x), matched(x)),
    ]


def more_questions(x):
    return [
        *(type(x) is kind for kind in (float, int, np.float64, np.ndarray)),
        *(isinstance(x, kind) for kind in (collections.abc.Iterable, collections.abc.Sized)),
        *(hasattr(x, "shape"), type(x) in (int, float), float is float, isinstance(int, type)),
    ]


@pytest.mark.parametrize("x", [1.0, 1, np.float64(1), np.float32(1), np.ones(2)], ids=repr)
def test_type_checks(x):
    same(jit(questions)(x), questions(x))
    same(jit(traceable(questions))(x), questions(x))
    same(jit(traceable(more_questions))(x), more_questions(x))
    assert jit(lambda x: isinstance(x, autodiff.Tensor))(x)
    assert not isinstance(to_tensor(x), np.ndarray | float)


def is_number(x):
    return isinstance(x, float)


def of_number(x):
    return math.exp(x)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: math.exp(x) if isinstance(x, float) else np.exp(x),
        lambda x: np.exp(x) if hasattr(x, "__len__") else math.exp(x),
        lambda x: np.exp(x) if hasattr(x, "__iter__") else math.exp(x),
        lambda x: of_number(x) if is_number(x) else np.exp(x),
        lambda x: np.exp(np.array([x]) if np.isscalar(x) else x).sum(),
        lambda x: np.exp(to_tensor(x) if isinstance(x, float) else x),
        lambda x: np.exp(x) / math.sqrt(1) if isinstance(x, float) else 0 * x,
    ],
)
def test_a_type_check_avoids_a_branch_that_needs_plain_values(f):
    for function in grad(f), jit(f), jit(grad(f)):
        assert function(1.0) == pytest.approx(math.e, rel=1e-15)


def test_code_that_tells_tensors_from_arrays_still_can():
    def f(x):
        return x @ (x if isinstance(x, np.ndarray) else x.numpy())

    same(grad(f)(np.array([1.0, 2.0])), [1, 2])


def test_a_type_check_avoids_a_branch_on_an_unknown_value():
    def ramp(x):
        if np.isscalar(x):
            return x if x > 0 else 0.0
        return np.where(x > 0, x, 0.0)

    same([jit(ramp)(2.0), grad(ramp)(2.0)], [2, 1])


TABLE = {1: 10.0, 2.5: 20.0, "1": 30.0, "k1": 40.0}


def by_named_key(x):
    key = f"k{x:.0f}"
    return TABLE.get(key, 0.0)


@pytest.mark.parametrize("prepare", [lambda f: f, traceable], ids=["plain", "traceable"])
@pytest.mark.parametrize(
    "f",
    [
        lambda x: TABLE.get(x, 0.0),
        lambda x: TABLE[x],
        lambda x: x in {1, 2},
        lambda x: {(1, 1): 1.0}.get((x, 1), 0.0),
        lambda x: TABLE.get(str(x), 0.0),
        by_named_key,
        lambda x: len({x, 1}),
        lambda x: len(collections.Counter([x, x + 0])),
        lambda x: sum(map(TABLE.get, [x], [0.0])),
        lambda x: str(x) == "1",
    ],
)
@pytest.mark.parametrize("x", [1, 1.0])
def test_an_unknown_key_is_refused(f, prepare, x):
    with pytest.raises(TraceError, match="key"):
        jit(prepare(f))(x)


def test_an_unknown_value_can_be_printed(capsys):
    assert jit(lambda x: (print(f"{x:.2f}", str(x)[:6]), x)[1])(1.0) == 1
    assert capsys.readouterr().out.endswith(" Tensor\n")


def test_known_keys_are_looked_up():
    same(grad(lambda x: x[0] * TABLE.get(np.argmax(x), 0.0))(np.array([1.0, 2.0])), [10, 0])
    same(grad(lambda x: x * by_named_key(x))(1.0), 40)
    same(grad(lambda x: x * TABLE.get(x, 3.0))(1.5), 3)
    with pytest.raises(TraceError, match="keys of a dict"):
        grad(lambda x: x * TABLE.get(x, 3.0))(2.5)


def test_a_default_stands_for_what_a_number_lacks():
    same(grad(traceable(lambda x: x * getattr(x, "size", 5)))(1.0), 5)


def test_vectorize_keeps_the_order_of_its_argument():
    def f(x):
        doubled = np.vectorize(lambda entry: 2 * entry)(x.T)
        doubled.T.reshape(-1)[0] = 9  # a view only if `doubled` is in Fortran's order
        return doubled

    same(jit(traceable(f))(np.ones((2, 3))), f(np.ones((2, 3))))


def test_a_stored_key_goes_by_value_in_traceable_code():
    f = traceable(lambda x: x * {x: 3.0}.get(2.0, 0.0))
    same(grad(f)(2.0), 3)
    with pytest.raises(TraceError, match="key"):
        jit(f)(2.0)


def test_a_key_of_text_is_stored_as_the_number_would_be():
    def f(x):
        table = {}
        table[f"{x}"] = 3.0
        return x * table.get("2.0", 0.0)

    same(grad(f)(2.0), 3)


def test_tensors_are_still_keys_by_identity():
    square = functools.cache(lambda x: x * x)

    def f(x, y):
        rates = {x: 2.0, y: 3.0}
        return rates[x] * square(x) + rates.get(y) * square(y)

    square(1.0)
    same(grad(f, (0, 1))(1.0, 1.0), [4, 6])
    same(jit(grad(f, (0, 1)))(1.0, 1.0), [4, 6])
    assert len({to_tensor(1.0), to_tensor(1.0), to_tensor(1), to_tensor(1)}) == 4


@pytest.mark.parametrize("keys", [(2.5, 0.5), ("b", "a")])
def test_a_dict_argument_keeps_its_order(keys):
    f = jit(lambda table: np.stack([*table.values()]))
    for order in (keys, keys[::-1]):
        table = {key: float(keys.index(key)) for key in order}
        same(f(table), [*table.values()])


INF, NAN = math.inf, math.nan
PAIRS = [(1e17, 3.0), (5.0, 2.0), (7.0, 2.0), (-7.0, 2.0), (0.3, 0.1), (1.0, INF), (1e308, 1.5e308)]
EXACT = [
    (lambda x, y: math.remainder(x, y), PAIRS),
    (lambda x, y: math.fmod(x, y), PAIRS),
    (lambda x, y: math.nextafter(x, y) + math.copysign(0, y), PAIRS),
    (lambda x, y: [math.ulp(x), math.ulp(y)], [*PAIRS, (0.0, -sys.float_info.max)]),
    (lambda x, y: math.isclose(x, y) + math.isnan(x), [(INF, INF), (1, 1 + 1e-12), (NAN, 1)]),
    (lambda x, y: [max(x, y), min(x, y), max(0.0, y), min([y, x, 1])], [(NAN, 2), (2, NAN)]),
    (lambda x, y: [math.floor(x), math.ceil(y), math.trunc(x), round(y)], [(-2.5, 2.5)]),
    (lambda x, y: math.fsum([x, 1, -x, y, x**0.5, -1, -(x**0.5)]), [(1e100, 1e-100)]),
    (lambda x, y: math.fsum({"a": x, "b": y, "c": -x}.values()), [(1e16, 1.0), (1.0, INF)]),
    (
        lambda x, y: [math.hypot(3 * x, 4 * x, y), math.dist((3 * x, 4 * x, y), (0, 0, 0))],
        [(2.0**700, 0.0), (2.0**-700, 0.0), (1.0, 12.0), (NAN, INF)],
    ),
]


@pytest.mark.parametrize(("f", "points"), EXACT)
def test_math_and_builtins(f, points):
    compiled = jit(traceable(f))
    for x, y in np.array(points).tolist():
        same(compiled(x, y), f(x, y))
        with np.errstate(all="ignore"):
            same(jvp(traceable(f), (x, y), (1.0, 1.0))[0], f(x, y))


def test_slopes_of_exact_functions():
    total = traceable(lambda x: math.fsum(x * x) + math.remainder(x[0], x[1]))
    same(jit(grad(total))(np.array([7.0, 2.0, 1.0])), [15, 0, 2])
    same(value_and_grad(traceable(math.fsum))(np.array([1e16, 1, -1e16]))[0], 1)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.r_[x, 2 * x],
        lambda x: np.c_[x, x[0]],
        lambda x: np.c_[x[None], x[None]],
        lambda x: np.r_[x[0], 0, 1:3, [x[1, 1], 5]],
        lambda x: np.r_["-1", x, x],
        lambda x: np.shares_memory(joined := np.r_[x.T, x.T], joined.ravel()),
        lambda x: np.r_["0,2", x.T, 1:3, x[0]],
        lambda x: np.r_["0,2", x[0], x[1]],
        lambda x: np.r_["1,2,0", x[0], x[1]],
        lambda x: np.r_[x[0, 0] : x[1, 1] : 4j],
    ],
)
def test_joiners(f):
    x = np.arange(4.0).reshape(2, 2)
    same(jit(traceable(f))(x), f(x))


def test_messages_name_the_users_call():
    matrix = scipy.sparse.eye_array(2, format="csc")
    with pytest.raises(TraceError, match=f"{os.path.basename(__file__)}.*SciPy's spsolve"):
        grad(lambda b: scipy.sparse.linalg.spsolve(matrix, b).sum())(np.ones(2))
    with pytest.raises(UnsupportedError, match="NumPy calls it axis="):
        to_tensor(np.eye(2)).sum(dim=0)


def test_scipy_with_the_array_api():
    code = "import autodiff, scipy.special as s; assert autodiff.func.grad(s.expit)(0.0) == 0.25"
    environment = os.environ | {"SCIPY_ARRAY_API": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)

"""Every real ufunc and its kin against NumPy: values, dtypes, NaN, infinities and signed zeros."""

import numpy as np
import pytest

from autodiff import to_tensor
from autodiff.func import jit, vmap

UFUNCS = sorted(
    {each for each in vars(np).values() if isinstance(each, np.ufunc) and not each.signature}
    - {np.isnat},
    key=lambda each: each.__name__,
)
HELPERS = {
    "clip": lambda x, y: np.clip(x, y, 2),
    "clip above": lambda x, y: np.clip(x, None, y),
    "clip method": lambda x, y: x.clip(min=1),
    "round": lambda x, y: (np.round(x), x.round(2), np.around(x, -1), np.fix(x)),
    "nan_to_num": lambda x, y: (np.nan_to_num(x), np.nan_to_num(x, nan=1, posinf=2, neginf=3)),
    "parts": lambda x, y: (np.real(x), np.imag(x), x.real, x.imag, np.isreal(x), np.iscomplex(x)),
    "angle": lambda x, y: np.angle(x, deg=True),
    "infinities": lambda x, y: (np.isposinf(x), np.isneginf(x)),
    "isclose": lambda x, y: (np.isclose(x, y), np.isclose(x, y, 0.2, 0.1, equal_nan=True)),
    "select": lambda x, y: np.select([x > 1, y > 0], [x, y], 7),
}
# NumPy's own sign of a zero from these depends on the processor and the position in the array.
ANY_ZERO = {"fmax", "fmin", "maximum", "minimum", "clip", "clip above"}


def grid(dtype):
    if dtype == "bool":
        values = [False, True]
    elif dtype == "int64":
        values = [0, 1, -1, 2, -3, 7, 25, 63, 64, -12, 2**53 + 1, 2**63 - 1, -(2**63)]
    else:
        limits = np.finfo(dtype)
        sizes = [0.0, 0.1, 0.5, 1.0, 1.5, 2.5, 3.0, 25.125, 1e17, np.inf]
        sizes += [limits.smallest_subnormal, 9 * limits.smallest_normal, limits.max]
        values = [np.nan, *sizes, *(-size for size in sizes)]
    return [each.ravel() for each in np.meshgrid(*[np.array(values, dtype)] * 2)]


def functions(dtype):
    """Those that NumPy defines for the dtype."""
    found = {each.__name__: lambda *xy, u=each: u(*xy[: u.nin]) for each in UFUNCS}
    found |= {} if dtype == "bool" else HELPERS
    if dtype.startswith("float"):
        found["ldexp"] = lambda x, y: tuple(np.ldexp(x, n) for n in (3, -1, -140, -1073, 2090))
    else:
        found["power"] = lambda x, y: x ** (y & 3)
        del found["reciprocal"]  # of 0, it depends on the platform
        found.pop("round", None)  # through floats, which the largest do not survive
    if dtype == "bool":
        del found["spacing"], found["nextafter"]  # NumPy steps in float16
    for name, function in list(found.items()):
        try:
            function(*grid(dtype))
        except TypeError:
            del found[name]
    return found


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


def assert_matches(name, found, expected, dtype):
    if isinstance(expected, tuple):
        for pair in zip(found, expected, strict=True):
            assert_matches(name, *pair, dtype)
        return
    found, kind = np.asarray(found), expected.dtype.kind
    # Narrow integers are int64 here, and floats that NumPy makes of booleans are float64.
    widened = "int64" if kind in "iu" else "float64" if (kind, dtype) == ("f", "bool") else None
    assert found.dtype == (widened or expected.dtype), name
    if kind != "f":
        np.testing.assert_array_equal(found, expected, name)
        return
    limits = np.finfo(expected.dtype)
    found = found.astype(expected.dtype)
    # Its two terms can cancel, in NumPy too.
    floor = limits.eps if name.startswith("logaddexp") else limits.smallest_subnormal
    np.testing.assert_allclose(found, expected, 4 * limits.eps, floor, True, name)
    zeros = (expected == 0) & (name not in ANY_ZERO)
    np.testing.assert_array_equal(np.signbit(found[zeros]), np.signbit(expected[zeros]), name)


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize("dtype", ["float64", "float32", "int64", "bool"])
def test_values_and_dtypes(dtype, compiled):
    table, arrays = functions(dtype), grid(dtype)

    def everything(x, y):
        return {name: function(x, y) for name, function in table.items()}

    found = jit(vmap(everything))(*arrays) if compiled else everything(*map(to_tensor, arrays))
    for name, expected in everything(*arrays).items():
        assert_matches(name, found[name], expected, dtype)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_compiled_remainders_are_exact(dtype):
    random = np.random.default_rng(0)
    y = random.normal(size=4000).astype(dtype)
    quotients = random.normal(size=4000) * 2 ** random.uniform(-2, 60, 4000)
    x = np.concatenate([quotients[:2000].round(), quotients[2000:]]).astype(dtype) * y

    def all_three(x, y):
        return np.fmod(x, y), *divmod(x, y)

    np.testing.assert_array_equal(jit(vmap(all_three))(x, y), all_three(x, y))


@pytest.mark.parametrize(
    "function",
    [
        lambda n: np.hypot.outer(n, n[:2]),
        lambda n: np.maximum.outer(n, 2.5),
        lambda n: (n << 2) + (1 << abs(n)) + (n >> 1) + n // 4 + n % -4,
        lambda n: np.round(n, -1) + np.round(n, 1),
        lambda n: np.clip(2.5, n, 30),
        lambda n: (0 * n) ** 0 + (0.0 * n) ** (0 * n),
        lambda n: np.allclose(n, n + 1e-9),
        lambda n: np.allclose(n, abs(n)),
        lambda n: np.array_equal(n, n),
        lambda n: np.array_equal(n, n[:2]),
        lambda n: np.array_equal(n * np.nan, n * np.nan, equal_nan=True),
        lambda n: np.isrealobj(n) and not np.iscomplexobj(n),
    ],
)
def test_other_forms(function):
    n = np.array([-15, 3, 25])
    np.testing.assert_array_equal(function(to_tensor(n)), function(n), strict=True)


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: x << 1, TypeError, "np.left_shift needs integer operands, not float64"),
        (lambda x: np.ldexp(x, x), TypeError, "needs integer exponents"),
        (lambda x: np.select([x], [x]), TypeError, "needs boolean conditions"),
        (lambda x: np.select([x > 0], [x, x]), ValueError, "1 conditions and 2 choices"),
        (lambda x: x.clip(0, 1, min=0), ValueError, "a bound twice"),
        (lambda x: np.round(x, 1.5), TypeError, "integer"),
    ],
)
def test_errors(function, error, message):
    with pytest.raises(error, match=message):
        function(to_tensor([1.0, 2.0]))

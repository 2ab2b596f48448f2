import itertools

import mpmath
import numpy as np
import pytest
from complex_checks import assert_same, check, random
from numpy.testing import assert_allclose, assert_array_equal

from autodiff import UnsupportedError, to_tensor
from autodiff.func import grad, jit, jvp, vmap

_NAMES = """sqrt exp expm1 exp2 log log1p log2 log10 sin cos tan sinh cosh tanh arcsin arccos
arctan arcsinh arccosh arctanh square reciprocal"""
HOLOMORPHIC = _NAMES.split()
V, W, R = random(3), random(3, seed=5), random(3, seed=6, like=1.0)
A, B = random(3, 3, seed=7) + 2 * np.eye(3), random(3, 2, seed=8)


@pytest.mark.parametrize("name", [*HOLOMORPHIC, "abs", "angle", "sign", "sinc", "conj", "imag"])
def test_one_argument(name):
    check(getattr(np, name), 2 * V)


def assert_close_in_size(found, expected, points, tolerance):
    """Each part to within rounding of the whole, and on the same side of every cut."""
    with np.errstate(all="ignore"):
        size = np.maximum(abs(expected.real), abs(expected.imag))
        is_close = abs(found - expected) <= tolerance * size + np.finfo(found.dtype).tiny
    is_right = is_close | (found == expected) | ~np.isfinite(expected)
    assert is_right.all(), [
        *zip(points[~is_right], found[~is_right], expected[~is_right], strict=True)
    ]


@pytest.mark.parametrize("dtype", [np.complex128, np.complex64])
@pytest.mark.parametrize("name", [*sorted({*HOLOMORPHIC} - {"log1p", "exp2", "square"}), "abs"])
def test_compiled_values_on_the_cuts_and_at_the_ends_of_the_range(name, dtype):
    limits, function = np.finfo(dtype), getattr(np, name)
    sizes = [0.0, limits.tiny, limits.tiny**0.5, limits.eps, 0.5, 1, 1 + limits.eps, 3, 30]
    sizes += [np.log(limits.max) + 0.2, limits.max**0.5 * 4, limits.max / 3]
    parts = [sign * float(size) for size in sizes for sign in (1, -1)]
    points = np.array([complex(*pair) for pair in itertools.product(parts, parts)], dtype)
    with np.errstate(all="ignore"):
        expected = function(points.astype(complex)).astype(function(points).dtype)
    assert_close_in_size(jit(function)(points), expected, points, 8 * limits.eps)


def exactly(name, points, slope=False):
    """mpmath's values, or its slopes times the points."""
    function = getattr(mpmath, name.replace("arc", "a"))

    def at(z):
        return mpmath.diff(lambda t: function(t * z), 1, h=1e-30) if slope else function(z)

    with mpmath.workdps(400):  # an inverse sine cancels in as many digits as z has
        return np.array([complex(at(mpmath.mpc(complex(z)))) for z in points]).astype(points.dtype)


@pytest.mark.parametrize("dtype", [np.complex128, np.complex64])
@pytest.mark.parametrize(
    "name", ["sign", "sqrt", "log", "log1p", "arcsin", "arccos", "arcsinh", "arccosh"]
)
def test_where_the_length_overflows(name, dtype):
    limits, function = np.finfo(dtype), getattr(np, name)
    parts = [float(limits.max) * share for share in (1, -0.83, 0.24, -1e-20)]
    points = np.array([complex(*pair) for pair in itertools.product(parts, parts)], dtype)
    expected = exactly(name, points)
    for found in (function(to_tensor(points)).numpy(), jit(function)(points)):
        assert_allclose(found, expected, rtol=8 * limits.eps)
    if name != "sign":
        along = jvp(function, (points,), (points,))[1]
        assert_allclose(along, exactly(name, points, slope=True), rtol=64 * limits.eps)


def test_the_sign_of_tiny_and_infinite_numbers():
    points = np.array([5e-324 - 5e-324j, 3e-320 + 4e-320j, 0, complex(np.inf, 2), -np.inf])
    expected = [*exactly("sign", points[:3]), 1, -1]
    for found in (np.sign(to_tensor(points)).numpy(), jit(np.sign)(points)):
        assert_allclose(found, expected, rtol=1e-15)
    z = 1.5e308 + 1.5e308j
    assert_allclose(jvp(np.sign, (z,), (1j * z,))[1], (1j - 1) * 0.5**0.5, rtol=1e-14)


@pytest.mark.parametrize("name", ["arcsin", "arccos", "arcsinh", "arccosh"])
def test_inverse_functions_at_infinity(name):
    parts, function = [np.inf, -np.inf, 1e308, -2.0, 0.0, -0.0], getattr(np, name)
    points = np.array([complex(*pair) for pair in itertools.product(parts, parts)])
    found, expected = jit(function)(points), function(points)
    assert_allclose([found.real, found.imag], [expected.real, expected.imag], 1e-15, 1e-300)


@pytest.mark.parametrize("name", ["sinh", "cosh"])
def test_a_part_stays_finite_where_one_of_its_factors_would_not(name):
    points = np.array([710.7 + 0.8j, -710.7 + 2.4j, 740 + np.pi / 2 * 1j, -1000 + 1e-200j])
    found, expected = jit(getattr(np, name))(points), exactly(name, points)
    assert_allclose([found.real, found.imag], [expected.real, expected.imag], rtol=1e-14)


def test_reductions_stay_in_range():
    for z in ([1.5e308 + 1j] * 2, [0.1 + 0.1j] * 3, [1e200j, 1e-200, 1e200, 1e-200]):
        assert complex(np.max(to_tensor(z))) == np.max(z)
    assert_allclose(np.prod(to_tensor(z)).numpy(), 1j, rtol=1e-15)
    assert_allclose(np.linalg.svdvals(to_tensor([[1e308j]])).numpy(), 1e308, rtol=1e-15)
    assert_allclose(grad(lambda z: np.max(z).imag)(np.array([2j, 1j, 2j])), [-0.5j, 0, -0.5j])


@pytest.mark.parametrize("name", ["sqrt", "log", "log1p", "tanh", "arcsin", "arccosh", "arctanh"])
def test_derivatives_far_from_one(name):
    points = np.array([3e-100 + 4e-100j, -2e90 + 1e90j, -0.3 - 2j, 25 + 1j])
    points = points[[0, 2, 3]] if name == "tanh" else points
    exact, function = getattr(mpmath, name.replace("arc", "a")), getattr(np, name)
    with mpmath.workdps(400):
        for order in (1, 2):
            function = grad(function, holomorphic=True)
            expected = [complex(mpmath.diff(exact, mpmath.mpc(z), order)) for z in points]
            for found in (vmap(function)(points), jit(vmap(function))(points)):
                assert_allclose(found, expected, rtol=1e-12)


def test_division_squares_nothing():
    for size in (1e-300, 1e300):
        found = jit(np.divide)(V * size, W * size)
        assert_allclose(found, V / W, rtol=1e-14)


def test_powers_of_zero():
    zero = to_tensor(0j)
    assert [complex(zero**w) for w in (0, 1, 2.5, 2 + 1j)] == [1, 0, 0, 0]
    assert grad(lambda z: z**2 + z**1, holomorphic=True)(0j) == 1


@pytest.mark.parametrize("z", [0j, 1e-12 + 0j, 1e-200j])
def test_derivatives_of_powers_near_zero(z):
    def series(z):
        return np.sum(z ** np.array([0, 1, 2, 3, 4.5]))

    for expected in (1 + 2 * z, 2 + 6 * z, 6):
        series = grad(series, holomorphic=True)
        assert_allclose(series(z), expected, rtol=1e-14)


def written(z, w):
    out = np.zeros_like(z, shape=(2, 3))
    out[0] = z
    out[1, ::2] += w[:2] * 2
    out.imag[1, 1] = z.real[0]
    row = out[0]
    row *= w
    np.add.at(out, ([1, 1], [0, 0]), w[1:])
    return out


# fmt: off
CASES = {
    "arithmetic": (lambda z, w: (z * w - 2) / (w + 1j) + 3 / z - (-z), V, W),
    "with reals": (lambda z, r: (r * z + r) / (2 + r) + r / z + 1j * r, V, R),
    "real to real": (lambda r: abs(np.exp(1j * r) + r * V) ** 2, R),
    "powers": (lambda z, w, r: (z**w, z**r, z**3, z**-2, z**0.5, 2.0**z, (2 + r) ** w),
               V[:2], W[:1], R[:1]),
    "where": (lambda z, r: np.where(r > 0, z, r), V, R),
    "rearranged": (lambda a: (a.T[::-1], a.reshape(9), np.roll(a, 1, 0), np.triu(a), a[[0, 0]]), A),
    "joined": (lambda z, r: (np.concatenate([z, r]), np.stack([r, z]), np.pad(z, 1)), V, R),
    "sums": (lambda a: (a.sum(0), a.mean(), np.cumsum(a, 1), np.trace(a), np.diff(a)), A),
    "average": (lambda z, r: (np.average(z), np.average(z, weights=2 + r)), V, R),
    "meshgrid": (lambda z, r: np.meshgrid(z, r), V, R),
    "running products": (lambda a: (a.prod(), np.prod(a, 1), np.cumprod(a, 0)), A),
    "spreads": (lambda a: (a.var(), np.std(a, 0, ddof=1)), A),
    "matmul": (lambda a, b, r: (a @ b, r @ a, a.dot(r), np.kron(b[:2], a[:1])), A, B, R),
    "einsum": (lambda a, z, w: np.einsum("ij,i,j->j", a, z, w), A, V, W),
    "conjugates": (lambda z, w: (np.vdot(z, w), np.vecdot(z, w), np.correlate(z, w, "full")), V, W),
    "products": (lambda z, w: (np.outer(z, w), np.cross(z, w), np.convolve(z, w)), V, W),
    "polyval": (np.polyval, V, W),
    "interp": (lambda z, r: np.interp(r, [-1, 0.05, 1], z), V, R),
    "written": (written, V, W),
    "norms": (lambda a: [np.linalg.norm(a, p) for p in (None, 1, 2, "nuc")], A[:2, :2]),
    "solve": (lambda a, b, r: (np.linalg.solve(a, b), np.linalg.solve(a, r)), A, B, R),
    "inv": (lambda a: (np.linalg.inv(a), np.linalg.matrix_power(a, -2)), A[:2, :2]),
    "pinv": (np.linalg.pinv, B),
    "det": (np.linalg.det, A),
    "large det": (np.linalg.det, random(5, 5)),
    "slogdet": (lambda a: tuple(np.linalg.slogdet(a)), A),
    "cholesky": (lambda a: np.linalg.cholesky(a @ a.conj().T), A),
    "eigh": (lambda a: tuple(np.linalg.eigh(a)), A),
    "eigh, upper": (lambda a: tuple(np.linalg.eigh(a, "U")), A),
    "svdvals": (np.linalg.svdvals, B),
}
# fmt: on


@pytest.mark.parametrize("name", CASES)
def test_against_numpy(name):
    check(*CASES[name])


@pytest.mark.parametrize(
    "function",
    [
        lambda z, x: z * 2.5 + x,
        lambda z, x: x * 1j,
        lambda z, x: x * np.complex128(1j),
        lambda z, x: z * np.float64(2),
        lambda z, x: z + np.arange(3),
        lambda z, x: (abs(z), np.angle(z), np.sqrt(z), z**2, np.fft.fft(x), z @ z),
        lambda z, x: (x.astype(complex), z.astype(complex), z == x, np.isnan(z)),
    ],
)
def test_dtypes_are_numpys(function):
    z, x = V.astype(np.complex64), R.astype(np.float32)
    assert_same(function(to_tensor(z), to_tensor(x)), function(z, x), 1e-6)
    assert_same(jit(function)(z, x), function(z, x), 1e-6)


@pytest.mark.parametrize(
    "function",
    [
        lambda a: (np.isclose(a, a.T), np.allclose(a, a + 1e-12j), np.allclose(a, a.conj())),
        lambda a: (np.array_equal(a, a), np.array_equal(a, a.conj()), np.array_equal(a, a[0])),
        lambda a: np.isclose(a * np.nan, a * np.nan, equal_nan=True),
        lambda a: (
            np.add(a.real, 1, dtype=np.complex128),
            np.multiply.outer(a[0], a),
            a.astype(bool),
        ),
        lambda a: np.broadcast_arrays([a[0, 0], a[0, 1], 2], a.real),
        lambda a: (np.linalg.multi_dot([a, a.real, a[0]]), np.linalg.svd(a, compute_uv=False)),
        lambda a: [np.linalg.vector_norm(a, axis=0, ord=order) for order in (1, 3, np.inf)],
        lambda a: [np.linalg.cond(np.stack([a, a * 0]), p) for p in (None, -2, 1, "fro")],
    ],
)
def test_values_alone(function):
    assert_same(function(to_tensor(A)), function(A))


def test_any_layout_gives_the_same():
    function = jit(grad(lambda a: np.sum(abs(np.sin(a) @ a))))
    for given in (np.asfortranarray(A), A.astype(">c16"), np.repeat(A, 2, 1)[:, ::2], A.tolist()):
        assert_array_equal(function(given), function(A))


@pytest.mark.parametrize(
    ("function", "error", "words"),
    [
        (lambda z: z < 1, TypeError, "complex"),
        (np.median, UnsupportedError, "z.real"),
        (np.floor, UnsupportedError, "z.real"),
        (lambda z: z.astype(float), TypeError, "z.real"),
        (lambda z: float(z[0]), TypeError, "z.real"),
        (lambda z: z.real.copy().__setitem__(0, z[0]), TypeError, "complex"),
        (lambda z: z.real.copy().__iadd__(z), TypeError, "dtype=complex"),
        (lambda z: z.astype(np.clongdouble), UnsupportedError, "not supported"),
    ],
)
def test_no_part_is_lost_in_silence(function, error, words):
    with pytest.raises(error, match=words):
        function(to_tensor(V))


def test_a_keyword_is_refused_by_name_unless_it_is_the_default():
    with pytest.raises(UnsupportedError, match=r"np\.prod does not support initial="):
        np.prod(to_tensor(V), initial=2)
    assert_allclose(np.exp(to_tensor(V), casting="same_kind").numpy(), np.exp(V))

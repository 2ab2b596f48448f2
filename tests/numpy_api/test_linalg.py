"""The factorisations of np.linalg, against NumPy, finite differences and exact arithmetic."""

import itertools

import differences
import mpmath
import numpy as np
import pytest
import scipy.linalg
from differences import assert_close
from numpy.linalg import LinAlgError, cholesky, det, eigh, eigvalsh, inv, slogdet, solve

from autodiff import to_tensor
from autodiff.compiler.pipeline import kernels
from autodiff.core.errors import UnsupportedError
from autodiff.core.handle import wrap
from autodiff.func import grad, hessian, jacfwd, jacrev, jit, jvp, vmap
from autodiff.primitives.linalg.solving import solve_triangular

both_modes = pytest.mark.parametrize("mode", [jacfwd, jacrev])
SECOND_ORDER = list(itertools.product([jacfwd, jacrev], repeat=2))


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def dominant(*stack, size):
    """Not symmetric, though either triangle makes a positive definite matrix."""
    return 0.2 * normal(*stack, size, size) + np.diag(2.0 + np.arange(size))


def triangular(a, b, lower, unit_diagonal=False):
    if isinstance(a, np.ndarray):
        return scipy.linalg.solve_triangular(a, b, lower=lower, unit_diagonal=unit_diagonal)
    return wrap(solve_triangular(a.node, b.node, lower, unit_diagonal))


FUNCTIONS = {
    "det": det,
    "sign": lambda a: slogdet(a[..., ::-1]).sign,
    "logabsdet": lambda a: slogdet(a[..., ::-1]).logabsdet,
    "inv": inv,
    "solve vector": lambda a: solve(a, a[0, 0]),
    "solve shared matrix": lambda a: solve(a[0], a[..., :2] ** 2),
    "solve crossed stacks": lambda a: solve(a[:, None], a[..., :1] ** 2),
    "cholesky": cholesky,
    "cholesky upper": lambda a: cholesky(a, upper=True),
    "eigenvalues": lambda a: eigh(a).eigenvalues,
    "eigenvectors": lambda a: eigh(a, "U").eigenvectors ** 2,
    "eigvalsh": lambda a: eigvalsh(a, UPLO="U"),
    "svdvals": lambda a: np.linalg.svdvals(a[..., :3]),
    "svd values": lambda a: np.linalg.svd(a[:, :3], compute_uv=False),
    "svd tall": lambda a: np.linalg.svd(a[..., :3], full_matrices=False).U ** 2,
    "svd wide": lambda a: np.linalg.svd(a[:, :3], full_matrices=False).Vh ** 2,
    "qr square": lambda a: np.concatenate(np.linalg.qr(a, "complete"), -1),
    "qr tall": lambda a: np.concatenate(np.linalg.qr(a[..., :3]), -2),
    "qr wide": lambda a: np.concatenate(np.linalg.qr(a[:, :3]), -1),
    "qr r": lambda a: np.linalg.qr(a[:, :3], mode="r"),
    "pinv tall": lambda a: np.linalg.pinv(a[..., :3]),
    "pinv wide": lambda a: np.linalg.pinv(a[:, :3]),
    "lstsq": lambda a: np.linalg.lstsq(a[0, :3], a[1, :3])[0],
    "lstsq residuals": lambda a: np.sum(np.linalg.lstsq(a[0, :, :3], a[1, 0])[1], keepdims=True),
    "lower": lambda a: triangular(a[0], a[1], True),
    "unit upper": lambda a: triangular(a[0], a[1], False, True),
    **{f"power {n}": lambda a, n=n: np.linalg.matrix_power(a, n) for n in (-3, 0, 1, 6)},
}


@pytest.mark.parametrize("size", [1, 2, 4, 5])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_and_slopes(name, size):
    function, a = FUNCTIONS[name], dominant(2, size=size)
    assert_close(function(to_tensor(a)).numpy(), function(a))
    assert function(to_tensor(a, "float32")).dtype == np.float32
    expected = differences.jacobian(function, a)
    for mode in (jacfwd, jacrev):
        assert_close(mode(function)(a), expected, 1e-9)


@pytest.mark.parametrize("shape", [(0, 0), (0, 3, 3), (0, 5, 5), (2, 0, 0)])
@pytest.mark.parametrize("function", [det, inv, cholesky, eigvalsh, lambda a: solve(a, a)])
def test_empty_operands(function, shape):
    a = np.zeros(shape)
    assert_close(function(to_tensor(a)).numpy(), function(a))
    assert grad(lambda a: np.sum(function(a)))(a).shape == shape


def test_integers_follow_numpy():
    a = np.array([[2, 1], [1, 3]])
    for function in (det, inv, cholesky, eigvalsh, FUNCTIONS["power 6"], FUNCTIONS["power 0"]):
        found = function(to_tensor(a)).numpy()
        assert found.dtype == function(a).dtype
        assert_close(found, function(a))


@pytest.mark.parametrize("lower", [False, True])
def test_a_large_triangular_system(lower):
    a, b = dominant(size=131), normal(131, 2)
    assert_close(triangular(to_tensor(a), to_tensor(b), lower).numpy(), triangular(a, b, lower))


def exact_det_derivative(a, directions):
    """By columns: each direction takes the place of a different one."""
    total = 0
    with mpmath.workdps(80):
        for columns in itertools.permutations(range(len(a)), len(directions)):
            b = a.copy()
            for column, direction in zip(columns, directions, strict=True):
                b[:, column] = direction[:, column]
            total += exact_det(b)
    return float(total)


def exact_det(a):
    rows, result = [list(map(mpmath.mpf, row)) for row in a.tolist()], 1
    while rows:
        at = max(range(len(rows)), key=lambda at: abs(rows[at][0]))
        pivot, *top = rows.pop(at)
        if not pivot:
            return 0
        result *= (-1) ** at * pivot
        rows = [[x - r[0] / pivot * y for x, y in zip(r[1:], top, strict=True)] for r in rows]
    return result


@pytest.mark.parametrize("noise", [0, 1e-7])
@pytest.mark.parametrize(
    ("size", "rank"), [(3, 1), (4, 2), (4, 3), (5, 0), (5, 1), (5, 2), (5, 4), (6, 4), (6, 6)]
)
def test_det_has_every_derivative_at_every_rank(size, rank, noise):
    a = np.round(2 * normal(size, rank)) @ np.round(2 * normal(rank, size, seed=1))
    a, directions = a + noise * normal(size, size, seed=2), normal(4, size, size, seed=3)
    forward = reverse = det
    for order, v in enumerate(directions[: 3 + (size == 5)], 1):
        forward = lambda x, f=forward, v=v: jvp(f, (x,), (v,))[1]  # noqa: E731
        reverse = lambda x, f=reverse, v=v: np.sum(grad(f)(x) * v)  # noqa: E731
        expected = exact_det_derivative(a, directions[:order])
        scale = max(1, np.prod(np.linalg.svdvals(a)[: max(size - order, 0)]))
        assert_close(np.array([forward(a), reverse(a)]) / scale, [expected / scale] * 2, 1e-11)


@both_modes
def test_det_of_a_graded_singular_matrix_has_accurate_small_slopes(mode):
    entries = np.array([1e12, 3, 0, 1e-9, 2, 1e-20])
    expected = np.zeros((6, 6))
    expected[2, 2] = np.prod(np.delete(entries, 2))
    np.testing.assert_allclose(mode(det)(np.diag(entries)), expected, rtol=1e-14)


@pytest.mark.parametrize("size", [3, 4, 6])
def test_small_matrices_are_pivoted_in_one_kernel(size):
    a, b = normal(9, size, size), normal(9, size, seed=1)
    a[0, 0, 0], a[1, 0, 0], a[2, 1, 1] = 0, 1e-18, np.nan
    a[3] = np.eye(size)[::-1]
    a[4] *= np.logspace(-8, 8, size)[:, None]
    a[5] += 1e5

    def everything(a, b):
        definite = a @ a.T + (1 + np.sum(a * a)) * np.eye(size)
        return det(a), *slogdet(a), inv(a), solve(a, b), cholesky(definite)

    before = len(kernels)
    found = jit(vmap(everything))(a, b)
    assert len(kernels) <= before + 1
    for row in set(range(9)) - {2}:
        for result, expected in zip(found, everything(a[row], b[row]), strict=True):
            scale = abs(expected).max() or 1
            assert_close(result[row] / scale, expected / scale, 1e-9)
    assert all(np.isnan(result[2]).any() for result in found)


def test_det_costs_little_more_than_its_written_out_form():
    from autodiff_perf.case import OURS, OURS_PER_SAMPLE
    from autodiff_perf.spellings import CASES

    (case,), costs, results = CASES, [], []
    for library in (OURS, OURS_PER_SAMPLE):
        kept = dict(kernels)
        kernels.clear()
        results.append(case.contenders(library)[0].function(*case.inputs(8)))
        costs.append(sum(kernel.facts.nanoseconds for kernel in kernels.values()))
        kernels.update(kept)
    assert_close(*results)
    assert 0 < costs[0] < 1.3 * costs[1]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (inv, "Singular"),
        (grad(lambda a: np.sum(solve(a, np.ones(len(a))))), "Singular"),
        (lambda a: triangular(a - 1, a, True), "Singular"),
        (cholesky, "not positive definite"),
    ],
)
@pytest.mark.parametrize("size", [3, 7])
def test_a_matrix_that_cannot_be_factorised_raises(function, message, size):
    a = np.stack([dominant(size=size), np.ones((size, size))])
    with pytest.raises(LinAlgError, match=message):
        function(to_tensor(a[1]))
    with pytest.raises(LinAlgError, match=message):
        jit(vmap(function))(a)


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda a: det(a[0]), LinAlgError, "square"),
        (lambda a: eigh(a[:2]), LinAlgError, "square"),
        (lambda a: eigvalsh(a, "X"), ValueError, "UPLO"),
        (lambda a: solve(a, a[:2]), ValueError, "stack of vectors"),
        (lambda a: np.linalg.svd(a[:2]), UnsupportedError, "full_matrices=False"),
        (lambda a: np.linalg.qr(a[:, :2], "complete"), UnsupportedError, "mode='reduced'"),
        (lambda a: np.linalg.qr(a, "thin"), ValueError, "mode is"),
        (lambda a: np.linalg.pinv(a[0]), LinAlgError, "needs a matrix"),
        (lambda a: np.linalg.lstsq(a * a[0], a[0]), LinAlgError, "full rank"),
        (lambda a: np.linalg.lstsq(a, a[:2]), LinAlgError, "got shapes"),
        (lambda a: solve(a, 1.0), ValueError, "needs b of shape"),
        (lambda a: np.linalg.matrix_power(a, 0.5), TypeError, "integer exponent"),
    ],
)
def test_bad_arguments(function, error, message):
    with pytest.raises(error, match=message):
        function(to_tensor(np.eye(3)))


@pytest.mark.parametrize("size", [2, 5])
@pytest.mark.parametrize(
    "name", ["det", "logabsdet", "inv", "solve vector", "cholesky", "eigenvalues", "eigenvectors"]
)
def test_a_bad_matrix_that_is_not_selected_spoils_nothing(name, size):
    a = dominant(2, size=size)

    def first(a):
        return np.sum(np.sin(FUNCTIONS[name](a)[0]))

    expected = grad(first)(a), hessian(first)(a)
    a[1] = 1 if name in ("det", "logabsdet") else np.nan
    for outer, inner in SECOND_ORDER:
        assert_close(inner(first)(a), expected[0], 1e-10)
        assert_close(outer(inner(first))(a), expected[1], 1e-10)


def test_slogdet_of_a_singular_matrix_has_no_slope():
    slope = grad(lambda a: slogdet(a).logabsdet)
    for function in (slope, jit(slope)):
        assert np.isnan(function(np.array([[0.0, 1], [0, 1]]))).all()


def with_spectrum(*values):
    q = np.linalg.qr(normal(len(values), len(values))).Q
    return q * values @ q.T, q


def symmetrised(a):
    return (a + a.T) / 2


@both_modes
@pytest.mark.parametrize("values", [(2, 2, 7), (0, 0, 0, 1), (-1, 3, 3, 3)])
def test_ties_split_evenly(mode, values):
    a, q = with_spectrum(*values)
    tied = np.equal.outer(values, values)
    expected = np.einsum("ik,jk,lk->lij", q, q, tied / tied.sum(1))
    assert_close(mode(lambda a: eigvalsh(symmetrised(a)))(a), expected)


@both_modes
def test_small_eigenvalues_of_a_graded_matrix_do_not_tie(mode):
    values = np.array([1e-20, 2e-20, 1])
    found = mode(lambda x: np.sum(np.log(eigvalsh(x * np.eye(3)))))(values)
    assert_close(found * values, np.ones(3))


@both_modes
def test_only_a_simple_eigenvalue_has_a_differentiable_vector(mode):
    a, _ = with_spectrum(2, 2, 7)

    def top(a):
        return eigh(a)[1][:, 2] ** 2

    assert_close(mode(top)(a), differences.jacobian(top, a), 1e-9)
    assert np.isnan(mode(lambda a: eigh(a)[1][0, 0])(a)[1, 0])


@pytest.mark.parametrize(("outer", "inner"), SECOND_ORDER)
def test_curvature_at_a_tie_is_right_or_nan(outer, inner):
    a, _ = with_spectrum(2, 2, 7)

    def largest(a):
        return eigvalsh(a)[2]

    assert_close(outer(inner(largest))(a), differences.jacobian(grad(largest), a), 1e-9)
    for function in (lambda a: np.sum(eigvalsh(a) ** 3), lambda a: eigh(a)[1][0, 2] ** 2):
        found, expected = outer(inner(function))(a), differences.jacobian(grad(function), a)
        assert_close(np.where(np.isnan(found), expected, found), expected, 1e-8)


@pytest.mark.parametrize(("outer", "inner"), SECOND_ORDER)
@pytest.mark.parametrize("columns", [3, 4])
@pytest.mark.parametrize("values", [(3, 2, 1, 0), (3, 1, 1, 0), (3, 0, 0, 0)])
def test_singular_values_that_tie_or_vanish(outer, inner, columns, values):
    left, right = (np.linalg.qr(normal(size, size, seed=size)).Q for size in (4, columns))
    a = left[:, :columns] * values[:columns] @ right

    def squares(a):
        return np.sum(np.linalg.svdvals(a) ** 2)

    def largest(a):
        return np.linalg.svdvals(a)[0]

    nuclear = left[:, :columns] * np.sign(values[:columns]) @ right
    assert_close(inner(lambda a: np.sum(np.linalg.svdvals(a)))(a), nuclear)
    assert_close(outer(inner(largest))(a), differences.jacobian(grad(largest), a), 1e-9)
    found, expected = outer(inner(squares))(a).reshape(a.size, -1), 2 * np.eye(a.size)
    assert_close(np.where(np.isnan(found), expected, found), expected)


@both_modes
@pytest.mark.parametrize(("rows", "columns", "rank"), [(3, 2, 1), (3, 3, 2), (4, 5, 2)])
def test_pinv_at_a_constant_rank(mode, rows, columns, rank):
    def factors(x):
        return x[:rows], x[rows:].T

    def whole(x):
        return np.linalg.pinv(np.matmul(*factors(x)), rcond=1e-12)

    def by_factors(x):
        b, c = factors(x)
        return c.T @ inv(c @ c.T) @ inv(b.T @ b) @ b.T

    x = normal(rows + columns, rank)
    assert_close(jit(mode(whole))(x), mode(by_factors)(x), 1e-10)
    expected = jacfwd(mode(by_factors))(x)
    for outer in (jacfwd, jacrev):
        assert_close(outer(mode(whole))(x), expected, 1e-10)


@both_modes
def test_pinv_has_no_slope_where_its_cutoff_drops_a_true_value(mode):
    assert np.isnan(mode(lambda a: np.linalg.pinv(a, 0.1))(np.diag([1, 0.05]))).all()


@both_modes
def test_qr_has_no_slope_where_columns_depend_on_each_other(mode):
    a = np.outer([1.0, 2, 3], [0.3, 0.7])
    assert np.isnan(mode(lambda a: np.linalg.qr(a).Q[:, 1])(a)).any((1, 2)).all()

"""`sparse.solve`, against dense NumPy and its finite differences."""

import sys
import weakref

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg
from differences import assert_close, jacobian, slope
from numpy.linalg import LinAlgError

from autodiff import sparse, to_tensor
from autodiff.func import (
    custom_jvp,
    grad,
    hessian,
    hvp,
    jacfwd,
    jacrev,
    jit,
    jvp,
    scan,
    value_and_grad,
    vmap,
)
from kernels_numba import sparse_lu

# Not symmetric. Entry (0, 0) is given twice, and entry (2, 0) is a stored zero.
ROWS, COLUMNS = np.array([0, 0, 1, 2, 0, 1, 2]), np.array([0, 1, 1, 2, 0, 2, 0])
VALUES, B = np.array([3.0, 1.0, 5.0, 2.0, 1.0, -1.0, 0.0]), np.array([1.0, 2.0, 3.0])
BOTH = np.concatenate([VALUES, B])


def dense_solve(values, rows, columns, b):
    matrix = np.zeros((len(b), len(b)))
    np.add.at(matrix, (rows, columns), values)
    return np.linalg.solve(matrix, b)


def loss(z, rows=ROWS, columns=COLUMNS, solve=sparse.solve):
    return np.sum(np.sin(solve(z[:7], rows, columns, z[7:])))


def reference(z, rows=ROWS, columns=COLUMNS):
    return loss(z, rows, columns, dense_solve)


def laplacian(side, shift=0.0):
    line = scipy.sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(side, side))
    return (scipy.sparse.kronsum(line, line) - shift * scipy.sparse.eye_array(side**2)).tocoo()


@pytest.fixture
def alive(monkeypatch):
    """The factorisations that exist, without those that earlier tests have left."""
    monkeypatch.setattr(sparse_lu, "_alive", weakref.WeakValueDictionary())
    return sparse_lu._alive


@pytest.fixture
def factorisations(alive, monkeypatch):
    calls, original = [], scipy.sparse.linalg.splu
    monkeypatch.setattr(
        scipy.sparse.linalg, "splu", lambda *a, **k: calls.append(a) or original(*a, **k)
    )
    return calls


@pytest.mark.parametrize("b", [B, B[:, None], np.outer(B, [1, -2]), np.ones((3, 0)), [1, 2, 3]])
def test_plain_arguments_give_a_plain_solution(b):
    x = sparse.solve(list(VALUES), ROWS.astype(np.int32), list(COLUMNS), b)
    assert type(x) is np.ndarray
    assert_close(x, dense_solve(VALUES, ROWS, COLUMNS, b))


@pytest.mark.parametrize(("dtype", "tolerance"), [("f8", 1e-8), ("f4", 1e-6)])
@pytest.mark.parametrize("engine", [lambda f: f, jit], ids=["eager", "jit"])
def test_first_and_second_derivatives_in_every_mode(engine, dtype, tolerance):
    def derivatives(z):
        modes = jacfwd, jacrev
        return [mode(loss)(z) for mode in modes], [a(b(loss))(z) for a in modes for b in modes]

    firsts, seconds = engine(derivatives)(BOTH.astype(dtype))
    expected = jacobian(lambda z: jacobian(reference, z), BOTH)
    for found in firsts:
        assert_close(found, jacobian(reference, BOTH), tolerance)
    for found in seconds:
        assert found.dtype == dtype
        assert_close(found, expected, tolerance)


def test_the_pattern_may_be_an_argument_or_differ_by_sample():
    compiled, rows, columns = jit(grad(loss)), np.stack([ROWS, COLUMNS]), np.stack([COLUMNS, ROWS])
    expected = [
        jacobian(lambda z, at=at: reference(z, *at), BOTH) for at in zip(rows, columns, strict=True)
    ]
    assert_close([compiled(BOTH, *at) for at in zip(rows, columns, strict=True)], expected, 1e-9)
    assert_close(jit(vmap(grad(loss), (None, 0, 0)))(BOTH, rows, columns), expected, 1e-9)
    with pytest.raises(ValueError, match=r"One of the rows .* out of range. It has 3 rows"):
        compiled(BOTH, ROWS - 1, COLUMNS)


@pytest.mark.parametrize("engine", [lambda f: f, jit], ids=["eager", "jit"])
def test_a_loop_whose_matrix_depends_on_its_carry(engine):
    def step(u, values, solve):
        return solve(values * (1 + u[COLUMNS] ** 2), ROWS, COLUMNS, u + B)

    def by_scan(values):
        return scan(lambda u, _: (step(u, values, sparse.solve), None), B, length=20)[0].sum()

    def by_hand(values):
        u = B
        for _ in range(20):
            u = step(u, values, dense_solve)
        return u.sum()

    assert_close(engine(grad(by_scan))(VALUES), jacobian(by_hand, VALUES), 1e-9)


@pytest.mark.parametrize(
    ("job", "count"),
    [
        (lambda: value_and_grad(loss)(BOTH), 1),
        (lambda: hessian(loss)(BOTH), 1),
        (lambda: jit(hvp(loss))(BOTH, BOTH), 1),
        (lambda: jit(grad(loss))(BOTH, ROWS, COLUMNS), 1),
        (lambda: loss(to_tensor(BOTH, stop_gradient=False)).backward(), 1),
        (lambda: grad(lambda z: loss(z) * loss(z))(BOTH), 1),
        (lambda: vmap(lambda b: sparse.solve(VALUES, ROWS, COLUMNS, b))(np.eye(3)), 1),
        (lambda: jit(vmap(grad(loss)))(BOTH + np.arange(4)[:, None] / 9), 4),
        (
            lambda: jit(
                grad(
                    lambda v: scan(
                        lambda u, _: (sparse.solve(v, ROWS, COLUMNS, u), None), B, length=9
                    )[0].sum()
                )
            )(VALUES),
            1,
        ),
    ],
)
def test_each_matrix_is_factorised_once(job, count, factorisations):
    job()
    assert len(factorisations) == count


def test_a_compiled_function_sees_arguments_that_were_edited():
    compiled, z, rows = jit(loss), BOTH.copy(), ROWS.copy()
    for target, at, value in (z, 0, 3.0), (z, 0, 7.0), (rows, 1, 2):
        target[at] = value
        assert_close(compiled(z, rows), reference(z, rows))


def test_backward_frees_the_factorisation(alive):
    matrix = laplacian(20)
    values = to_tensor(matrix.data, stop_gradient=False)
    total = sparse.solve(values * 2, matrix.row, matrix.col, np.ones(400)).sum()
    assert len(alive) == 1
    total.backward()
    assert not alive


def test_a_batch_too_large_to_keep_is_still_right(monkeypatch):
    monkeypatch.setattr(sparse_lu, "MOST_KEPT_ENTRIES", 1)
    samples = BOTH + np.arange(3)[:, None] / 9
    assert_close(vmap(grad(loss))(samples), [jacobian(reference, z) for z in samples], 1e-9)


@pytest.mark.parametrize("shift", [0.0, 0.7, 2.9, 3.95])
def test_a_mesh_is_solved_to_rounding_whether_definite_or_not(shift):
    matrix, random = laplacian(40, shift), np.random.default_rng(0)
    b, direction = random.normal(size=1600), random.normal(size=matrix.nnz) / 100

    def solution(values):
        return sparse.solve(values, matrix.row, matrix.col, b)

    x = solution(matrix.data)
    assert abs(matrix @ x - b).max() < 1e-13 * abs(x).max()
    expected = slope(lambda h: solution(matrix.data + h * direction) @ b)
    assert_close(grad(lambda v: solution(v) @ b)(matrix.data) @ direction, expected, 1e-7)


def floating_mesh():
    """With no boundary condition, and weights that round, so that no pivot is exactly zero."""
    links = -scipy.sparse.triu(laplacian(30), 1)
    links.data *= np.random.default_rng(0).uniform(0.1, 1, links.nnz)
    links = links + links.T
    matrix = (scipy.sparse.diags_array(links.sum(0)) - links).tocoo()
    return matrix.data, matrix.row, matrix.col, np.ones(900)


@pytest.mark.parametrize(
    "system",
    [
        (0 * VALUES, ROWS, COLUMNS, B),
        (VALUES, ROWS % 2, COLUMNS, B),
        (np.array([1.0, -1, 1]), [0, 0, 1], [0, 0, 1], B[:2]),
        (np.arange(1, 10) / 10, *np.indices((3, 3)).reshape(2, 9), B),
        (np.zeros(0), [], [], B),
        floating_mesh(),
    ],
    ids=["zeros", "empty row", "cancelling", "rounded", "no entries", "floating mesh"],
)
def test_a_singular_matrix_raises_in_values_and_derivatives(system):
    values, rows, columns, b = system

    def total(values, b):
        return sparse.solve(values, rows, columns, b).sum()

    for function in total, jit(grad(total, 1)):
        with pytest.raises(LinAlgError, match=r"Singular matrix.*boundary condition"):
            function(values, b)


def test_bad_scaling_is_not_singularity():
    rows, columns = np.array([1e-30, 1, 1e25]), np.array([1e20, 1e-22, 1])
    x = sparse.solve(VALUES * rows[ROWS] * columns[COLUMNS], ROWS, COLUMNS, B * rows)
    assert_close(x * columns, dense_solve(VALUES, ROWS, COLUMNS, B))
    steps = np.arange(100)
    doubling = (
        np.r_[np.ones(100), np.full(99, -2.0)],
        np.r_[steps, steps[1:]],
        np.r_[steps, steps[:-1]],
    )
    assert_close(sparse.solve(*doubling, np.eye(100)[0]) / 2.0**steps, np.ones(100))


def test_a_solve_that_is_not_selected_leaks_no_nan():
    def chosen(z):
        return np.where(z[0] > 0, loss(z), z[1])

    broken = np.r_[-1, 2, np.nan, BOTH[3:]]
    assert np.isnan(loss(broken))
    for mode in jacfwd, jacrev:
        assert mode(chosen)(broken).tolist() == np.eye(10)[1].tolist()


def test_a_custom_rule_may_solve_for_its_tangent():
    solve = custom_jvp(lambda b: dense_solve(VALUES, ROWS, COLUMNS, np.asarray(b)))
    solve.defjvp(lambda x, t: (solve(*x), sparse.solve(VALUES, ROWS, COLUMNS, *t)))
    assert_close(jacrev(solve)(B), dense_solve(VALUES, ROWS, COLUMNS, np.eye(3)))
    assert_close(jvp(solve, (B,), (B,))[1], solve(B))


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ((VALUES, ROWS, COLUMNS + 1, B), ValueError, "3 is out of range for the columns"),
        ((VALUES, ROWS - 1, COLUMNS, B), ValueError, "-1 is out of range for the rows"),
        ((VALUES, ROWS * 1.0, COLUMNS, B), TypeError, "must be integers"),
        ((VALUES[1:], ROWS, COLUMNS, B), ValueError, "vectors of one length"),
        ((VALUES, ROWS, COLUMNS, 1.0), ValueError, r"b of shape \(n,\) or \(n, k\)"),
    ],
)
def test_bad_arguments(arguments, error, words):
    with pytest.raises(error, match=words):
        sparse.solve(*arguments)


def test_without_scipy_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "scipy.sparse", None)
    with pytest.raises(ImportError, match="pip install scipy"):
        sparse.solve([1.0], [0], [0], [1.0])

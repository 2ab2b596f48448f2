"""SciPy's sparse matrices with tensor values, against SciPy itself and its finite differences."""

import copy  # noqa: F401
import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from differences import assert_close, jacobian
from scipy.sparse.linalg import cg, factorized, splu, spsolve  # noqa: F401

from autodiff import TraceError, UnsupportedError
from autodiff.func import grad, hessian, jacfwd, jacrev, jit, scan, traceable, vmap

# Not symmetric. Entry (0, 0) is given twice, and entry (2, 0) is a stored zero.
ROWS, COLUMNS = np.array([0, 0, 1, 2, 0, 1, 2]), np.array([0, 1, 1, 2, 0, 2, 0])
X = np.array([3.0, 1.0, 5.0, 2.0, 1.0, -1.0, 0.0])
B = np.array([1.0, 2.0, 3.0])
DENSE = np.array([[4.0, 0, 1], [0, 3, 0], [-1, 2, 5]])
FIXED, FIXED_MATRIX = sp.csr_array(DENSE), sp.csc_matrix(DENSE)
FREE = np.array([True, False, True])


def triplets(x, kind="csr_array"):
    return getattr(sp, kind)((x, (ROWS, COLUMNS)), shape=(3, 3))


def edited(x):
    matrix = triplets(x)
    view = matrix.T
    matrix.data[1] = x[0] ** 2
    matrix *= x[1]
    matrix /= 2
    other = matrix.copy()
    other.data = np.sin(other.data)
    return view @ B + other @ B


def in_order(x):
    matrix = sp.csr_array((x[:3] * 1, [2, 0, 1], [0, 3]))
    matrix.sort_indices()
    return matrix.data * np.sum(matrix)


def merged(x):
    matrix = triplets(x, "coo_array")
    matrix.sum_duplicates()
    return matrix.data * matrix.row + matrix.col


EXPRESSIONS = """
spsolve(triplets(x, "csc_array"), B)
spsolve(triplets(x), x[:3, None])
spsolve(triplets(x, "coo_matrix").tocsr(), np.outer(x[:3], B))
spsolve(FIXED, x[:3])
spsolve(triplets(x).T, B)
spsolve(triplets(x)[FREE][:, FREE], B[FREE])
spsolve(sp.eye_array(3) + x[0] * FIXED.T - FIXED * x[1] / 7, B)
splu(triplets(x).tocsc()).solve(B, "T")
splu(FIXED_MATRIX).solve(x[:3]) + splu(FIXED_MATRIX).solve(B) + splu(FIXED_MATRIX).L @ B
factorized(triplets(x, "csc_matrix"))(B) + factorized(FIXED_MATRIX)(x[:3])
triplets(x, "coo_array") @ x[:3] + x[:3] @ triplets(x) + B @ triplets(x) + triplets(x).dot(B)
triplets(x, "csr_matrix") * B + FIXED_MATRIX * x[:3] + x[:3] * FIXED_MATRIX
sp.csr_array((x[:3], ([0, 1, 1], [2, 0, 1]))).T @ B[:2]
sp.csr_array((x[:4], [2, 0, 1, 1], [0, 2, 2, 4])).toarray()
sp.csc_array((x[:4], [2, 0, 1, 1], [0, 2, 2, 4]), shape=(4, 3)).todense()
sp.coo_array(([x[0], 2.0], ([0, 1], [1, 0])), dtype=x.dtype).toarray()
sp.csc_array(x[:6].reshape(2, 3)) @ B
sp.csc_matrix(triplets(x)) * B
triplets(x).data * triplets(x).indices + triplets(x).nnz
triplets(x).tocsc().data[:4] * triplets(x).tocsc().indptr
(triplets(x) @ triplets(x * x)).toarray()
(FIXED.T @ triplets(x) @ FIXED).toarray()
(FIXED_MATRIX * triplets(x, "coo_matrix")).toarray()
(triplets(x) * FIXED + FIXED * triplets(x, "coo_array") + triplets(x) * B).toarray()
(FIXED.multiply(x[:3, None]) - triplets(x) / x[0]).toarray()
(FIXED / x[0] - (-FIXED[:, ::-1].tocoo()) * x[1]).toarray()
sum([triplets(x), FIXED]).toarray() + (DENSE - triplets(x)) + (FIXED + np.outer(x[:3], B))
triplets(x).sum(0) + triplets(x).sum(axis=-1) * triplets(x).sum() + triplets(x).diagonal()
triplets(x).diagonal(1) + triplets(x).diagonal(-2) + triplets(x).trace()
triplets(x)[0, 0] * triplets(x)[1, 0] + triplets(x)[[0, 1], [1, 2]]
triplets(x)[1:, ::-1].toarray()
sp.diags_array([x[:2], x[2:5], [1.0, 0.0]], offsets=[-1, 0, 1]).toarray()
sp.diags([x[0], -2.0], [0, 1], shape=(2, 3), format="csc") * B
sp.diags(x).toarray()
sp.spdiags(x[:6].reshape(2, 3), [0, -1], 3, 3).toarray()
sp.block_array([[triplets(x), FIXED], [None, triplets(x).T]]).toarray()
sp.vstack([triplets(x), FIXED], format="csr") @ B
sp.block_diag([sp.triu(triplets(x), 1), sp.tril(triplets(x))]).toarray()
sp.kron(triplets(x), sp.eye_array(2)).toarray()
copy.deepcopy(triplets(x)) @ B
edited(x)
in_order(x)
merged(x)
""".strip().splitlines()


def evaluate(expression):
    return eval(f"lambda x: {expression}")


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_values_and_derivatives_agree_with_scipy(expression):
    function = evaluate(expression)
    expected = jacobian(function, X)
    assert_close(jacrev(traceable(function))(X), expected, 1e-9)
    assert_close(vmap(jacfwd(traceable(function)))(X[None])[0], expected, 1e-9)
    assert_close(vmap(traceable(function))(np.stack([X + 1, X]))[1], function(X))


def solved(x, rows, columns):
    matrix = sp.coo_array((x, (rows, columns)), shape=(3, 3)).tocsc()
    return np.sum(spsolve(2 * matrix + FIXED, matrix.T @ B) ** 2) + matrix.diagonal()[0]


@pytest.mark.parametrize(("dtype", "tolerance"), [("f8", 1e-7), ("f4", 1e-5)])
def test_the_pattern_may_be_an_argument_of_jit(dtype, tolerance):
    compiled = jit(hessian(traceable(solved)))
    for rows, columns in (ROWS, COLUMNS), (COLUMNS, ROWS[::-1]):
        expected = jacobian(lambda x: jacobian(lambda y: solved(y, rows, columns), x), X)  # noqa: B023
        assert_close(compiled(X.astype(dtype), rows, columns), expected, tolerance)


def test_a_compressed_pattern_may_be_an_argument_of_jit():
    def product(x, indices, starts):
        return sp.csr_array((x, indices, starts), shape=(3, 3)) @ B

    assert_close(jit(traceable(product))(FIXED.data, FIXED.indices, FIXED.indptr), DENSE @ B)


def test_a_loop_may_capture_a_matrix():
    def march(x):
        matrix = triplets(x).tocsc()
        return scan(lambda u, _: (spsolve(matrix, u), None), B, length=3)[0]

    expected = jacobian(lambda x: np.linalg.matrix_power(triplets(x).toarray(), -3) @ B, X)
    assert_close(jit(jacrev(traceable(march)))(X), expected, 1e-9)


def summed_in_a_loop(x):
    matrix = sp.csr_array((3, 3))
    for step in range(40):
        matrix = matrix + triplets(x) * np.cos(step / 50)
    return spsolve(matrix, B)


def scaled_in_a_loop(x):
    matrix, u = triplets(x), B
    for _ in range(40):
        matrix *= 1 + x[1] / 100
        matrix.data = matrix.data + 0.01
        u = spsolve(matrix, u + B)
    return u


def solved_until_settled(x):
    u, change = B, 1.0
    while change > 1e-15:
        new = spsolve(triplets(x) + sp.diags_array(u * u), B)
        u, change = new, abs(new - u).max()
    return u


def chosen_by_a_branch(x):
    matrix = triplets(x)
    if x[0] > 0:
        matrix = matrix @ matrix
    else:
        matrix.data = 2 * matrix.data
    return matrix @ B


@pytest.mark.parametrize(
    "function", [summed_in_a_loop, scaled_in_a_loop, solved_until_settled, chosen_by_a_branch]
)
def test_pythons_loops_and_branches(function):
    samples = np.stack([X, X - 8 * np.eye(7)[0]])
    expected = [jacobian(function, x) for x in samples]
    assert_close(vmap(jacfwd(traceable(function)))(samples), expected, 1e-9)
    assert_close(jit(traceable(function))(X), function(X))


def test_a_singular_matrix_raises_only_on_the_path_that_is_taken():
    def guarded(x, limit):
        return spsolve(triplets(x), B).sum() if x[3] > limit else x.sum()

    samples, slopes = np.stack([X, 0 * X]), vmap(grad(traceable(guarded)), (0, None))
    assert_close(slopes(samples, 0), [jacobian(lambda x: guarded(x, 0), X), np.ones(7)], 1e-9)
    with pytest.raises(np.linalg.LinAlgError, match="Singular"):
        slopes(samples, -1)


def test_type_tests_answer_as_for_scipy():
    def answers(x):
        found.append(
            [
                (
                    sp.issparse(m),
                    sp.isspmatrix_csc(m),
                    isinstance(m, sp.csr_array),
                    m.format,
                    type(m) is sp.csr_array,
                    hasattr(m, "row"),
                    hasattr(m, "indptr"),
                    m.shape,
                )
                for m in (triplets(x), triplets(x, "coo_matrix"), FIXED, FIXED_MATRIX * x[0])
            ]
        )
        return x[0]

    found = []
    answers(X)
    grad(traceable(answers))(X)
    assert found[0] == found[1]


def test_a_matrix_of_constants_keeps_all_of_scipy():
    def constant_work(x):
        matrix = sp.lil_array((3, 3))
        matrix[:] = np.eye(3) * 2
        matrix = np.abs(matrix.tocsr()).power(2)
        kept.append(matrix)
        return x[:3] @ cg(matrix, B)[0]

    kept = []
    assert_close(grad(traceable(constant_work))(X)[:3], B / 4)
    restored = pickle.loads(pickle.dumps(kept[0]))
    assert type(restored) is sp.csr_array
    assert_close(restored.toarray(), 4 * np.eye(3))


@pytest.mark.parametrize(
    ("expression", "error", "words"),
    [
        ("cg(triplets(x), B)", UnsupportedError, "SciPy's cg is not supported.*triplets"),
        ("triplets(x).tolil()", UnsupportedError, r"\.tolil is not supported"),
        ("triplets(x) + 1", UnsupportedError, "Adding a number"),
        ("triplets(x) != 0", UnsupportedError, "Comparison"),
        ("triplets(x).__setitem__((0, 0), 1)", UnsupportedError, "Assignment"),
        ("FIXED.copy().__imul__(x[0])", UnsupportedError, "of constants. Make a new one"),
        ("setattr(FIXED.copy(), 'data', x[:6])", UnsupportedError, "Assigning to .data"),
        ("FIXED.tolil().__setitem__((0, 0), x[0])", UnsupportedError, "Make a new one"),
        ("FIXED.maximum(x[0])", UnsupportedError, "maximum with a tensor"),
        ("triplets(x, 'csr_matrix') + DENSE", UnsupportedError, "np.matrix"),
        ("sp.csr_array((x, (ROWS, COLUMNS)), shape=(2, 3))", ValueError, "2 is out of range"),
        ("sp.csr_array((x[1:], (ROWS, COLUMNS)))", ValueError, "vectors of one length"),
        ("sp.csr_array((x, COLUMNS, [0, 5, 3, 7]))", ValueError, "rises from 0 to the 7"),
        ("spsolve(triplets(x)[:2], B[:2])", ValueError, "must be square"),
        ("sp.coo_array((x, (x.argsort(), COLUMNS)))", TraceError, "Pass shape="),
        ("sp.csr_array((x, (x.argsort(), ROWS)), (7, 7)).data", TraceError, "Capture them"),
    ],
)
def test_what_cannot_be_done_says_so(expression, error, words):
    with pytest.raises(error, match=words):
        jit(traceable(evaluate(expression)))(X)

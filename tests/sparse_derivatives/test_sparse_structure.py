"""Values against the dense transforms, and patterns against the non-zeros at random points."""

import numba
import numpy as np
import pytest
import scipy.sparse

from autodiff import func, sparse

N = 12
EDGES = np.array([[0, 1], [1, 5], [5, 2], [7, 11], [11, 0], [3, 4], [1, 5]])
BAND = np.eye(N) - 2 * np.eye(N, k=2)
CSR = scipy.sparse.csr_array(BAND)


def grid(x):
    return x.reshape(3, 4)


def assigned(x):
    result = np.zeros_like(grid(x))
    result[1:-1, 1:-1] = grid(x)[2:, 1:-1] * grid(x)[1:-1, :-2]
    result[:, 0] = grid(x)[:, -1] ** 2
    return result


def looped(x):
    result = np.zeros(N)
    for i in range(1, N - 1, 3):
        result[i] = x[i - 1] * x[i + 1] if x[i] > 0 else x[i] ** 2
    return result


def assembled(x, edges=EDGES):
    result = np.zeros_like(x)
    np.add.at(result, edges[:, 0], np.sin(x[edges[:, 0]] - x[edges[:, 1]]))
    return result


def solved(x):
    blocks = x.reshape(2, 6)
    return np.linalg.solve(blocks[:, :4].reshape(2, 2, 2) + 4 * np.eye(2), blocks[:, 4:, None])


@func.custom_jvp
def root(x):
    return np.sqrt(x)


root.defjvp(lambda primals, tangents: (root(*primals), tangents[0] * (0.5 / root(*primals))))


@func.custom_jvp
def banded(x):
    return BAND @ x


banded.defjvp(lambda primals, tangents: (banded(*primals), BAND @ tangents[0]))

FUNCTIONS = {
    "slices": lambda x: np.sin(x[2:] * x[:-2]) - x[1:-1],
    "roll": lambda x: np.roll(grid(x), 1, 0) * np.roll(grid(x), -1, 1),
    "pad": lambda x: np.pad(grid(x), 1)[2:, 1:-1] + np.pad(grid(x) ** 2, 1, "edge")[1:-1, :-2],
    "assignment": assigned,
    "traceable": func.traceable(looped),
    "njit": numba.njit(looped),
    "add.at": assembled,
    "scipy.sparse": lambda x: CSR @ x**2,
    "dense matrix": lambda x: np.tanh(BAND @ x),
    "matrix on the right": lambda x: np.sin(grid(x) @ BAND[:4, :4]),
    "convolve": lambda x: np.convolve(x * x, [1.0, 2.0, 3.0]),
    "cumsum": lambda x: np.cumsum(grid(x) ** 2, 1),
    "cumprod": lambda x: np.cumprod(x)[::5],
    "where": lambda x: np.where(x[2:] > 0, x[1:-1] ** 2, x[:-2]),
    "constant where": lambda x: np.where(np.arange(N) % 2 == 0, x, x[::-1] ** 2),
    "maximum": lambda x: np.maximum(x[1:], x[:-1]),
    "sort": lambda x: np.sort(grid(x), 0),
    "stop_gradient": lambda x: x[1:] * func.stop_gradient(x[:-1]),
    "vmap": lambda x: func.vmap(lambda row: row * np.sum(row))(grid(x)),
    "solve": solved,
    "scan": lambda x: func.scan(lambda last, entry: (entry, last * entry), 1.0, x)[1],
    "matrix in scan": lambda x: func.scan(lambda y, _: (np.sin(BAND @ y), None), x, None, length=2)[
        0
    ],
    "matrix in a rule": banded,
    "custom_jvp": lambda x: root(1 + x[1:] ** 2) * x[:-1],
    "dense row and column": lambda x: np.append(x * x[0], np.sum(x**2)),
    "scalar": lambda x: x[3] * x[4],
    "constant": lambda x: np.ones(3),
    "empty": lambda x: x[:0],
}
POINTS = np.random.default_rng(0).normal(size=(24, N))


def stored(matrix):
    marks = np.ones(matrix.nnz, bool)
    return scipy.sparse.csr_array((marks, matrix.indices, matrix.indptr), matrix.shape).toarray()


def assert_matches(derivative, dense, x):
    found = derivative(x)
    assert type(found) is scipy.sparse.csr_array
    assert found.has_canonical_format
    np.testing.assert_allclose(found.toarray(), dense.reshape(found.shape), 1e-12, 1e-13)
    return found


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_jacobian_has_the_dense_values_and_just_the_entries_that_can_be_non_zero(name):
    function = FUNCTIONS[name]
    dense = func.vmap(func.jacobian(function))(POINTS)
    found = assert_matches(sparse.jacobian(function), dense[0], POINTS[0])
    np.testing.assert_array_equal(stored(found), dense.any(0).reshape(found.shape))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_hessian_has_the_dense_values_and_is_exactly_symmetric(name):
    function = FUNCTIONS[name]

    def energy(x):
        return np.sum(np.cos(function(x)))

    energy = func.traceable(energy) if name == "njit" else energy

    found = assert_matches(sparse.hessian(energy), func.hessian(energy)(POINTS[0]), POINTS[0])
    np.testing.assert_array_equal(found.toarray(), found.toarray().T)


@pytest.mark.parametrize(
    "linear", [lambda x: 0.0, lambda x: 3 * np.sum(x), np.mean, lambda x: BAND[0] @ x]
)
def test_a_sum_of_element_energies_couples_only_the_nodes_of_an_element(linear):
    def energy(x):
        return (np.sum(np.cos(x[EDGES[:, 0]] - x[EDGES[:, 1]])) - linear(x)) / 2

    expected = np.zeros((N, N), bool)
    expected[EDGES[:, :, None], EDGES[:, None, :]] = True
    np.testing.assert_array_equal(stored(sparse.hessian(energy)(POINTS[0])), expected)


def test_an_entry_that_is_zero_today_is_kept():
    derivative = sparse.jacobian(lambda x, rate: rate * x[1:] * x[:-1])
    first, x = derivative(np.zeros(N), 0.0), POINTS[0]
    assert (first.nnz, first.count_nonzero()) == (2 * N - 2, 0)
    np.testing.assert_array_equal(derivative(x, 2.0).diagonal(), 2 * x[1:])


@pytest.mark.parametrize("bad", [0.0, -1.0])
@pytest.mark.parametrize("sqrt", [np.sqrt, root], ids=["sqrt", "custom_jvp"])
@pytest.mark.parametrize(
    "apply",
    [
        lambda y: y - 2 * np.pad(y[2:], (0, 2)),
        lambda y: BAND @ y,
        banded,
        lambda y: CSR @ y,
        lambda y: func.scan(lambda carry, _: (BAND @ carry, None), y, None, length=1)[0],
    ],
    ids=["slices", "dense", "dense in a rule", "scipy.sparse", "dense in scan"],
)
def test_a_partial_that_is_not_finite_stays_in_its_own_column(apply, sqrt, bad):
    x = np.full(N, 0.25)
    x[4] = bad
    with np.errstate(all="ignore"):
        expected = np.where(BAND != 0, BAND * 0.5 / np.sqrt(x), 0)
    found = sparse.jacobian(lambda x: apply(sqrt(x)))(x)
    np.testing.assert_array_equal(found.toarray(), expected)


def test_connectivity_may_be_an_argument_and_may_be_edited_in_place():
    derivative, edges, x = sparse.jacobian(assembled), EDGES.copy(), POINTS[0]
    for edges[0, 1] in (1, 9):
        dense = func.jacobian(assembled)(x, edges)
        found = assert_matches(lambda x: derivative(x, edges), dense, x)
        np.testing.assert_array_equal(stored(found), dense != 0)

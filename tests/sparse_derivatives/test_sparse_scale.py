"""The colourings, and the cost of dense rows and columns."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse

from autodiff import sparse
from autodiff.sparsity import evaluation, products
from autodiff.sparsity.compression import compress, compress_symmetric

N = 100_000
X = np.linspace(1, 2, N)


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("seed", range(30))
def test_the_products_reveal_every_entry_of_a_random_matrix(seed, symmetric):
    random = np.random.default_rng(seed)
    rows, columns = random.integers(1, 200, 2)
    shape = (rows, rows if symmetric else columns)
    kept = random.random(shape) < random.choice([0.003, 0.02, 0.2])
    kept[random.integers(shape[0], size=seed % 3)] = True
    kept[:, random.integers(shape[1], size=seed % 2)] = True
    dense = kept * random.integers(1, 1000, shape)
    dense = dense + dense.T if symmetric else dense
    matrix = scipy.sparse.csr_array(dense)
    data = np.zeros_like(matrix.data)
    for sweep in (compress_symmetric if symmetric else compress)(matrix.astype(bool)):
        seeds = sweep.colours == np.arange(sweep.product_count)[:, None]
        products = seeds @ (dense.T if sweep.forward else dense)
        data[sweep.entries] += products[sweep.products, sweep.positions]
    np.testing.assert_array_equal(data, matrix.data)


def bordered(diagonal, row=0.0, column=0.0):
    """With additions to its first row and first column."""
    every, first = np.arange(N), np.zeros(N, int)
    data = np.concatenate([np.broadcast_to(each, N) for each in (diagonal, row, column)])
    places = np.concatenate([every, first, every]), np.concatenate([every, every, first])
    matrix = scipy.sparse.csr_array((data, places))
    matrix.eliminate_zeros()
    return matrix


def with_total(y, x):
    return np.concatenate([y[:1] + np.sum(x**2), y[1:]])


@pytest.mark.parametrize(
    ("kind", "function", "parts"),
    [
        (sparse.jacobian, lambda x: with_total(3 * x, x), (3.0, 2 * X)),
        (sparse.jacobian, lambda x: x * x[0], (X[0], 0.0, X)),
        (sparse.jacobian, lambda x: with_total(x * x[0], x), (X[0], 2 * X, X)),
        (sparse.hessian, lambda x: x[0] * np.sum(x**2) + np.sum(x), (2 * X[0], 2 * X, 2 * X)),
    ],
    ids=["row", "column", "both", "arrow"],
)
@pytest.mark.parametrize("assembled", [True, False])
def test_a_dense_line_costs_a_few_products_and_linear_memory(
    kind, function, parts, assembled, monkeypatch
):
    counts, groups, derivative = [], products._Groups, kind(function)
    monkeypatch.setattr(
        products, "_Groups", lambda *x: counts.append(x[1].product_count) or groups(*x)
    )
    if not assembled:
        monkeypatch.setattr(evaluation, "_by_assembly", lambda *arguments: None)
    found, expected = derivative(X), bordered(*parts)
    assert sum(counts) in ([0] if assembled else [1, 2, 3])
    assert found.nnz == expected.nnz
    assert abs(found - expected).max() < 1e-14
    assert peak_bytes(lambda: derivative(X)) < 100 * found.nnz


def peak_bytes(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("size", [10_000, N])
@pytest.mark.parametrize(
    "derivative",
    [
        sparse.jacobian(lambda x: x / np.sum(x)),
        sparse.jacobian(np.cumsum),
        sparse.jacobian(lambda x: np.convolve(x, X[: x.size // 2])),
        sparse.hessian(lambda x: np.sum(x) ** 2),
    ],
)
def test_a_dense_derivative_is_refused_in_linear_memory(derivative, size):
    def refused():
        with pytest.raises(MemoryError, match="not sparse"):
            derivative(X[:size])

    assert peak_bytes(refused) < 1000 * size


def test_a_full_matrix_of_modest_size_is_still_computed():
    x = X[:600]
    found = sparse.jacobian(lambda x: x * np.sum(x))(x)
    np.testing.assert_allclose(found.toarray(), np.sum(x) * np.eye(600) + x[:, None], 1e-13)

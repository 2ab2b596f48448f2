"""Meshes and grids as people write them: right, and found without colouring."""

import numpy as np
import pytest
import scipy.sparse

from autodiff import func, sparse
from autodiff.sparsity import assembly, budget, evaluation, products

RANDOM = np.random.default_rng(0)
SIDE = 7
NUMBERS = RANDOM.permutation(SIDE**2).reshape(SIDE, SIDE)
NODES = np.indices((SIDE, SIDE), float).reshape(2, -1).T[np.argsort(NUMBERS, None)]
QUADS = np.stack([NUMBERS[:-1, :-1], NUMBERS[1:, :-1], NUMBERS[1:, 1:], NUMBERS[:-1, 1:]], -1)
QUADS = QUADS.reshape(-1, 4)
TRIANGLES = np.concatenate([QUADS[:, :3], QUADS[:, [0, 2, 3]]])
INVERSES = np.linalg.inv((NODES[TRIANGLES[:, 1:]] - NODES[TRIANGLES[:, :1]]).mT)
REPEATING = RANDOM.integers(6, size=(40, 3))
SLOPES = RANDOM.normal(size=(len(QUADS), 2, 4, 2))
FREE = NODES[:, 0] > 0
POINTS = NODES + RANDOM.uniform(-0.1, 0.1, NODES.shape)
FIELDS = RANDOM.uniform(1, 2, (2, 9, 8))
WIDE = RANDOM.normal(size=(12, 12))


def elastic(x):
    corners = x[TRIANGLES]
    deformations = (corners[:, 1:] - corners[:, :1]).mT @ INVERSES
    dilation = np.log(np.linalg.det(deformations))
    return np.sum(deformations**2) / 2 + np.sum(dilation**2 - dilation)


def springs(x, quads=QUADS):
    return np.sum((np.linalg.norm(x[quads[:, 0]] - x[quads[:, 2]], axis=1) - 1) ** 2)


@func.traceable
def clamped(free):
    x = NODES.copy()
    x[FREE] = free
    return springs(x)


def residual(u):
    flows = np.einsum("eai,eib,eb->ea", SLOPES[:, 0], SLOPES[:, 1].mT, np.exp(u[QUADS]))
    sums = np.zeros_like(u)
    np.add.at(sums, QUADS, flows)
    sums = u + np.cos(u) * sums
    sums[~FREE] = u[~FREE] - 1
    return sums


def laplacian(u):
    return sum(np.roll(u, shift, axis) for shift in (1, -1) for axis in (0, 1)) - 4 * u


def fluxes(u):
    padded = np.pad(u, 1, "edge")
    flux = (padded[1:] + padded[:-1]) ** 2 * np.diff(padded, axis=0)
    rates = np.diff(flux, axis=0)[:, 1:-1]
    rates[:, 0] = u[:, 0] - u[:, 1]
    return rates


def coinciding(x):
    """Where the mask lets them through, the two terms are the same inputs."""
    return np.sin(np.where(FREE, x + x[np.where(FREE, np.arange(x.size), 0)], 0.0))


ENERGIES = {
    "det": (elastic, POINTS),
    "several terms": (lambda x: elastic(x) + 2 * springs(x) - np.sum(x[:, 1] ** 3), POINTS),
    "assignment": (clamped, POINTS[FREE]),
    "concatenation": (lambda x: springs(np.concatenate([NODES[:5], x])), POINTS[5:]),
    "repeated indices": (lambda x: np.sum(np.prod(np.sin(x[REPEATING]), 1)), POINTS[:6, 0]),
    "quadrature": (
        lambda x: np.sum(np.linalg.det(np.einsum("eai,eqaj->eqij", x[QUADS], SLOPES)) ** 2),
        POINTS,
    ),
    "vmap": (lambda x: np.sum(func.vmap(lambda p: np.cos(p[0] @ p[1]))(x[TRIANGLES])), POINTS),
    "periodic": (lambda y: np.sum(laplacian(y[0]) ** 2 * y[1]), FIELDS),
    "quadratic": (lambda u: np.sum(np.diff(u) ** 2), FIELDS),
}
MAPS = {
    "forces": (func.grad(elastic), POINTS),
    "residual": (residual, POINTS[:, 0] / SIDE),
    "two fields": (lambda y: np.stack([laplacian(y[0]) + y[0] * y[1], laplacian(y[1])]), FIELDS),
    "fluxes": (fluxes, FIELDS[0]),
    "convolve": (lambda x: np.convolve(x**2, [1.0, -2.0, 1.0], "same"), FIELDS.ravel()),
    "coinciding": (coinciding, POINTS[:, 0]),
}


@pytest.fixture
def coloured(monkeypatch):
    """The number of entries that each preparation leaves to colouring."""
    counts = []

    def counting(variables, linear, sweeps, dtype):
        counts.append(sum(sweep.entries.size for sweep in sweeps))
        return products.Products(variables, linear, sweeps, dtype)

    monkeypatch.setattr(evaluation, "Products", counting)
    monkeypatch.setattr(budget, "_QUICK_TO_COMPILE", budget.MOST_OPERATIONS)
    return counts


def assert_dense(found, dense, tolerance=1e-13):
    assert found.has_canonical_format
    dense = np.reshape(dense, found.shape)
    np.testing.assert_allclose(found.toarray(), dense, 0, tolerance * np.abs(dense).max())


@pytest.mark.parametrize("name", ENERGIES)
def test_a_hessian_is_assembled(name, coloured):
    energy, x = ENERGIES[name]
    found = sparse.hessian(energy)(x)
    assert_dense(found, func.hessian(energy)(x))
    assert (found != found.T).nnz == 0
    assert coloured == []


@pytest.mark.parametrize("name", MAPS)
def test_a_jacobian_is_assembled(name, coloured):
    function, x = MAPS[name]
    assert_dense(sparse.jacobian(function)(x), func.jacobian(function)(x))
    assert coloured == []


def test_float32_with_the_mesh_as_an_argument(coloured):
    hessian = sparse.hessian(springs)
    for quads in (QUADS, QUADS[::-1].astype(np.int32)):
        found = hessian(POINTS.astype(np.float32), quads)
        assert found.dtype == np.float32
        assert_dense(found, func.hessian(springs)(POINTS, quads), 1e-5)
    assert coloured == []


def test_only_the_term_that_is_not_local_is_coloured(coloured):
    def energy(x):
        return springs(x) + np.sum(np.cos(WIDE @ x[:12, 0]))

    found = sparse.hessian(energy)(POINTS)
    assert_dense(found, func.hessian(energy)(POINTS))
    assert (found != found.T).nnz == 0
    assert coloured == [WIDE.size]


def test_a_dense_row_that_is_not_local_is_coloured_in_reverse(coloured):
    def function(u):
        last, _ = func.scan(lambda carry, row: (np.sin(carry + row @ row), None), 0.0, u)
        return np.append(laplacian(u**2), last)

    assert_dense(sparse.jacobian(function)(FIELDS[0]), func.jacobian(function)(FIELDS[0]))
    assert coloured == [FIELDS[0].size]


def test_a_rule_whose_loop_gives_a_partial_beside_a_tangent():
    @func.custom_jvp
    def power(x):
        return x**8

    @power.defjvp
    def rule(primals, tangents):
        def step(pair, _):
            return (pair[0] ** 2, 2 * pair[0] * pair[1]), None

        (fourth, slope), _ = func.scan(step, (*primals, *tangents), None, length=2)
        return power(*primals), fourth * (slope + 4 * primals[0] ** 3 * tangents[0])

    x = FIELDS.ravel()
    found = sparse.jacobian(lambda x: power(x) + x[::-1] * x[0])(x)
    assert_dense(found, func.jacobian(lambda x: x**8 + x[::-1] * x[0])(x))


def test_what_is_fixed_or_not_selected_leaks_no_nan(coloured):
    def energy(free):
        x = np.concatenate([np.zeros(1), free])
        gaps = x[1:] - x[:-1]
        return np.sum(np.sqrt(x)) + np.sum(np.where(gaps > 0, np.log(gaps), gaps**2))

    x = FIELDS.ravel()
    with np.errstate(all="ignore"):
        dense = func.hessian(energy)(x)
    assert np.isfinite(dense).all()
    assert_dense(sparse.hessian(energy)(x), dense)
    assert coloured == []


def test_an_element_that_is_inside_out_spoils_only_its_own_block():
    def energy(x):
        return np.sum(np.sqrt(np.diff(x)))

    x = np.cumsum(FIELDS.ravel())
    x[10] = x[9] - 1
    spoiled = np.argwhere(np.isnan(sparse.hessian(energy)(x).toarray()))
    assert spoiled.tolist() == [[9, 9], [9, 10], [10, 9], [10, 10]]


@pytest.mark.parametrize("limit", ["MOST_OPERATIONS", "_QUICK_TO_COMPILE"])
def test_an_assembly_that_is_too_large_gives_way_to_colouring(limit, coloured, monkeypatch):
    monkeypatch.setattr(budget, limit, 10)
    found = sparse.hessian(springs)(POINTS)
    assert_dense(found, func.hessian(springs)(POINTS))
    assert coloured == [found.nnz]


def test_the_assembly_does_not_grow_with_the_mesh(monkeypatch):
    sizes = []

    def counting(graph, values):
        sizes.append(len(graph.nodes))
        return budget.one_kernel(graph, values)

    monkeypatch.setattr(assembly, "one_kernel", counting)
    for count in (100, 10_000):
        ends = RANDOM.permutation(count)
        hessian = sparse.hessian(lambda x, ends: np.sum(np.cos(x[ends[1:]] - x[ends[:-1]])))
        assert hessian(np.ones(count), ends).nnz == 3 * count - 2
    assert sizes[0] == sizes[1]


def test_colours_share_the_partials(monkeypatch):
    graphs, compile_graph = [], products.compile_graph
    monkeypatch.setattr(products, "compile_graph", lambda x: graphs.append(x) or compile_graph(x))
    monkeypatch.setattr(products, "_ENTRIES_AT_ONCE", 1)
    x = FIELDS.ravel()[:12]
    assert_dense(sparse.jacobian(lambda x: np.sin(WIDE @ x))(x), np.cos(WIDE @ x)[:, None] * WIDE)
    assert [any(x.primitive.name == "cos" for x in each.nodes) for each in graphs] == [True, False]


@pytest.mark.parametrize("derivative", [sparse.jacobian, sparse.hessian])
def test_the_pattern_is_fresh_and_has_the_structure_of_the_call(derivative):
    function = derivative(lambda x, y, scale: scale * np.sum(x[1:] ** 2 * y[:-1] ** 2), (0, 1))
    x = np.zeros(9)
    for _ in range(2):
        found, patterns = function(x, x, scale=2.0), function.pattern(x, x, scale=2.0)
        if derivative is sparse.hessian:
            found, patterns = sum(found, ()), sum(patterns, ())
        for block, pattern in zip(found, patterns, strict=True):
            assert type(pattern) is scipy.sparse.csr_array
            assert (pattern.dtype, pattern.shape, pattern.sum()) == (bool, block.shape, 8)
            np.testing.assert_array_equal(pattern.nonzero(), block.tocoo().coords)
            pattern.data[:] = pattern.indices[:] = pattern.indptr[:] = 0

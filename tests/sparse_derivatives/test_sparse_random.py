"""Seeded random programs on meshes and grids, against dense derivatives and against colouring."""

import numpy as np
import pytest
import scipy.sparse

from autodiff import func, sparse
from autodiff.compiler.pipeline import Uncompiled
from autodiff.sparsity import assembly, evaluation, products

ROWS, COLUMNS = 18, 3


def random_step(random):
    """A function from an array of shape (ROWS, COLUMNS) to another."""
    index, order = random.integers(ROWS, size=ROWS), random.permutation(ROWS)
    mask, weights = random.random((ROWS, COLUMNS)) < 0.6, random.normal(size=(ROWS, COLUMNS))
    stack = random.normal(size=(ROWS, COLUMNS, COLUMNS)) * (random.random((ROWS, 1, COLUMNS)) < 0.7)
    small = random.normal(size=(COLUMNS, COLUMNS)) * (random.random((COLUMNS, COLUMNS)) < 0.6)
    wide = random.normal(size=(ROWS, ROWS)) * (random.random((ROWS, ROWS)) < 0.1)
    shift, axis, cut = random.integers(1, 3), random.integers(2), random.integers(1, ROWS - 1)
    mode = random.choice(["constant", "edge", "wrap", "reflect"])

    def assigned(key, value):
        def step(x):
            result = x.copy()
            result[key] = value(x)
            return result

        return step

    def scattered(x):
        result = np.zeros_like(x)
        np.add.at(result, index, x)
        return result

    def matrices(x):
        return np.stack([x, x[index], np.sin(x)], 1) / 4 + 2 * np.eye(COLUMNS)

    steps = [
        np.sin,
        lambda x: x * x[index],
        lambda x: x[order] - x,
        lambda x: x + x,
        lambda x: x * weights + 1,
        lambda x: x * np.roll(x, shift, axis),
        lambda x: np.cos(x[::-1]) + x[:, ::-1],
        lambda x: np.where(mask, x, np.roll(x, 1, 0)),
        lambda x: np.where(mask, weights, x),
        lambda x: np.where(x > 0.1, x[index], x**2),
        lambda x: np.diff(np.pad(x, ((1, 0), (0, 0)), mode), axis=0),
        lambda x: np.concatenate([x[cut:] ** 2, weights[:1], x[1:cut]]),
        lambda x: np.stack([x[:, 1] * x[:, 2], x[index, 0], weights[:, 0]], 1),
        lambda x: np.tanh(x.T.reshape(ROWS, COLUMNS)) + x,
        lambda x: x / (1 + np.sum(x**2, 1, keepdims=True)),
        lambda x: x * x[cut, 1],
        lambda x: x - np.mean(x[:5] ** 2, 0),
        lambda x: x + np.max(x, 1, keepdims=True),
        lambda x: np.cross(x, x[index]) + x,
        lambda x: np.einsum("eij,ej->ei", stack, x),
        lambda x: x @ small,
        lambda x: wide @ x + x,
        lambda x: scipy.sparse.csr_array(wide) @ x,
        lambda x: x * np.linalg.det(matrices(x))[:, None] / 8,
        lambda x: np.linalg.solve(matrices(x), x[:, :, None])[:, :, 0],
        lambda x: np.linalg.eigvalsh(matrices(x) @ matrices(x).mT + np.diag([0, 3, 6])) / 8,
        lambda x: np.sort(x + weights, 1),
        lambda x: np.cumsum(x, 1) + np.cumprod(x, 1),
        lambda x: np.convolve(x.ravel(), [1.0, -2.0, 0.5], "same").reshape(x.shape),
        lambda x: x + func.scan(lambda last, row: (row, last * row), x[0], x)[1],
        scattered,
        assigned(0, lambda x: x[-2]),
        assigned(np.s_[1:-1, 1], lambda x: x[2:, 0] * x[:-2, 2]),
        assigned(order[:cut], lambda x: x[:cut]),
        assigned(index[:4], lambda x: np.exp(x[-4:] / 4)),
        assigned(mask, lambda x: 0.5),
    ]
    return steps[random.integers(len(steps))]


def random_program(seed):
    """Several chains of steps, from one or two fields, and a point."""
    random = np.random.default_rng(seed)
    chains = [[random_step(random) for _ in range(random.integers(1, 4))] for _ in range(2)]
    fields = random.integers(1, 3)

    def program(x):
        parts = []
        for at, chain in enumerate(chains):
            parts.append(x.reshape(fields, ROWS, COLUMNS)[at % fields])
            for step in chain:
                parts[-1] = step(parts[-1])
        first, second = parts
        return [first + second, first * second, np.concatenate(parts)][seed % 3]

    return program, random.uniform(-1, 1, fields * ROWS * COLUMNS)


def check(seed, second, monkeypatch):
    program, x = random_program(seed)
    function = (lambda x: np.sum(np.cos(program(x)))) if second else program
    derivative, dense = (
        (sparse.hessian, func.hessian) if second else (sparse.jacobian, func.jacobian)
    )
    found = derivative(function)(x)
    expected = dense(function)(x).reshape(found.shape)
    np.testing.assert_allclose(found.toarray(), expected, 1e-11, 1e-12 * np.abs(expected).max())
    assert found.has_canonical_format
    assert not second or (found != found.T).nnz == 0
    with monkeypatch.context() as patch:
        patch.setattr(evaluation, "_by_assembly", lambda *arguments: None)
        pattern = derivative(function).pattern(x)
    np.testing.assert_array_equal(found.indptr, pattern.indptr)
    np.testing.assert_array_equal(found.indices, pattern.indices)


@pytest.fixture(autouse=True)
def uncompiled(monkeypatch):
    """The graphs run one operation at a time, which allows many more programs."""
    monkeypatch.setattr(assembly, "one_kernel", lambda graph, values: Uncompiled(graph))
    monkeypatch.setattr(products, "compile_graph", Uncompiled)


@pytest.mark.parametrize("seed", range(60))
def test_a_random_jacobian(seed, monkeypatch):
    check(seed, False, monkeypatch)


@pytest.mark.parametrize("seed", range(60, 90))
def test_a_random_hessian(seed, monkeypatch):
    check(seed, True, monkeypatch)

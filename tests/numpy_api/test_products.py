"""Products and norms give NumPy's values, and the derivatives of those."""

import numpy as np
import pytest
import scipy.sparse
from differences import assert_close, jacobian

from autodiff import to_tensor
from autodiff.func import grad, hessian, jacfwd, jacrev, jit, vmap

X = np.random.default_rng(0).uniform(-2, 2, (2, 3, 3))
S = np.array([[0, 2.0, 0], [0, 0, 0], [-1, 0, 3], [0, 0, 5]])
norm = np.linalg.norm

EXPRESSIONS = """
np.outer(x[0], x[1, 0])
np.linalg.outer(x[0, 0], X[1, 1, :2])
np.inner(x, x[0]) + np.inner(x[0, 0, 0], 2)
np.vdot(x, X)
np.vecdot(x, x[0], axis=-2)
np.matvec(x, x[0, 0]) + np.vecmat(x[:, 0], x)
np.tensordot(x, x[0])
np.tensordot(x, x, ([2, 0], [1, 0]))
np.tensordot(x[0, 0], x[1], 0)
np.linalg.multi_dot([x[0], x[1], X[0], x[0, 0]])
np.kron(x, x[0, :2])
np.kron(x[0, 0], X[0])
np.cross(x, x[0, 0] ** 2)
np.cross(x, X[::-1], axisa=1, axisc=0)
np.linalg.cross(x, x[0], axis=-2)
np.einsum("bij,bjk", x, x)
np.einsum("bii->bi", x)
np.einsum("...ii", x)
np.einsum("ijk->kji", x)
np.einsum("iii", x[[0, 1, 0]])
np.einsum("...ij, ...j -> ...i", x, x[0, :1])
np.einsum("ij,jk,kl,l->i", x[0], X[1], x[1], x[0, 0], optimize=True)
np.einsum("ij,kj->", x[0], x[1, :, :1])
np.einsum(",iB,A", 2.0, x[0], x[1, 0])
np.einsum(x, [..., 0, 1], x, [..., 2, 1], [2, ..., 0])
np.einsum(x[0], [1, 0])
norm(x) + norm(x[0]) + norm(x[0, 0]) + norm(x[0, 0, 0])
norm(x, axis=1, keepdims=True)
np.stack([norm(x, order, -1) for order in (0, 1, 2, 3, 0.5, -1, np.inf, -np.inf)])
np.stack([norm(x, order, (2, 0)) for order in ("fro", 1, -1, np.inf, -np.inf)])
np.linalg.vector_norm(x, axis=(0, 2), ord=4) + np.linalg.matrix_norm(x)[0]
scipy.sparse.csr_array(S) @ x[0, 0]
scipy.sparse.coo_array(S) @ x[0]
scipy.sparse.dia_matrix(S).dot(x[0])
x[0] @ scipy.sparse.csc_array(S.T)
scipy.sparse.csr_array(0 * S) @ x[0]
""".strip().splitlines()


def evaluate(expression):
    return lambda x: eval(expression, {**globals(), "scipy": scipy, "x": x})


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_values_and_derivatives(expression):
    function = evaluate(expression)
    for dtype, tolerance in (("f8", 1e-12), ("f4", 1e-5)):
        found, expected = function(to_tensor(X.astype(dtype))).numpy(), function(X.astype(dtype))
        np.testing.assert_allclose(found, expected, tolerance, tolerance, strict=True)
    for mode in (jacfwd, jacrev):
        assert_close(mode(function)(X), jacobian(function, X), 1e-6)


def test_all_of_them_compiled():
    functions, batch = list(map(evaluate, EXPRESSIONS)), np.stack([X, X[::-1] + 0.1])
    results = jit(vmap(lambda x: [function(x) for function in functions]))(batch)
    for function, result in zip(functions, results, strict=True):
        assert_close(result, np.stack(list(map(function, batch))), 1e-11)


def test_cross_products_of_plane_vectors():
    a, b = X[0, :, :2], X[1]
    padded = np.pad(a, [(0, 0), (0, 1)])
    assert_close(np.cross(to_tensor(a), b).numpy(), np.cross(padded, b))
    assert_close(np.cross(b, to_tensor(a)).numpy(), np.cross(b, padded))
    assert_close(np.cross(to_tensor(a), b[:, :2]).numpy(), np.cross(padded, b)[:, 2])


@pytest.mark.parametrize("order", [None, 1, 3, np.inf])
@pytest.mark.parametrize("mode", [jacfwd, jacrev])
def test_a_norm_has_slope_zero_at_zero_and_the_same_slope_at_every_scale(order, mode):
    slope = mode(lambda x: norm(x, order))
    assert not slope(np.zeros(2)).any()
    for scale in (1e-300, 1e-170, 1e170, 1e300):
        assert_close(slope(X[0, 0] * scale), jacobian(lambda x: norm(x, order), X[0, 0]), 1e-7)


def test_a_squared_norm_has_its_true_curvature_at_zero():
    assert not grad(lambda x: norm(x) ** 2)(np.zeros(2)).any()
    assert np.array_equal(hessian(lambda x: norm(x) ** 2)(np.zeros(2)), 2 * np.eye(2))


@pytest.mark.parametrize(
    "expression",
    """
    np.einsum("ij", x)
    np.einsum("ijk,i", x)
    np.einsum("iij", x)
    np.einsum("ijk,k->kk", x, x[0, 0])
    np.einsum("ijk,i", x, x[0, 0])
    np.einsum("...j->j", x)
    np.einsum("i1k", x)
    np.tensordot(x, x)
    np.vecdot(x, x[..., :1])
    np.cross(x[..., :1], x)
    norm(x, 2)
    norm(x[0], 3)
    norm(x[0, 0], "fro")
    scipy.sparse.csr_array(S) @ x[:, 0]
    """.strip().splitlines(),
)
def test_bad_arguments_raise_as_in_numpy(expression):
    for x in (X, to_tensor(X)):
        with pytest.raises(ValueError, match=r"\w"):
            evaluate(expression.strip())(x)

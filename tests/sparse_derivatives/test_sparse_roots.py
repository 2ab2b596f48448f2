"""`implicit_root(sparse=True)`, against SciPy's root finder and against adjoints by hand."""

import pickle

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
from differences import assert_close, jacobian
from scipy.sparse.linalg import spsolve

from autodiff import TraceError
from autodiff.func import grad, implicit_root, jacfwd, jacrev, jit, scan, traceable, vmap

P = np.array([0.7, 1.3])
LINKS = np.array([[0, 1, 2, 3, 4, 0], [1, 2, 3, 4, 5, 3]])
FIXED = scipy.sparse.csr_array(np.eye(6) * 3 - np.eye(6, k=1) - 0.5 * np.eye(6, k=-2))


def drifting(u, p):
    return 3 * u - p[0] * np.roll(u, 1) + u**3 - p[1] * np.arange(6, dtype=u.dtype)


def bordered(u, p):
    """One dense row and one dense column."""
    return np.concatenate(
        [2 * u[1:] + np.sin(u[0] * p[0]), u[:1] + np.mean(u[None] ** 2, 1) - p[1]]
    )


def on_links(u, p, links=LINKS):
    flow = np.sinh(p[0] * (u[links[0]] - u[links[1]]))
    total = u - p[1] * np.arange(6, dtype=u.dtype)
    np.add.at(total, links[0], flow)
    np.add.at(total, links[1], -flow)
    return total


def with_scipy(u, p):
    matrix = FIXED.astype(u.dtype) + scipy.sparse.diags_array(p[0] * u * u)
    return matrix @ u - p[1]


def reference(residual, p):
    found = scipy.optimize.fsolve(residual, np.zeros(6), (p,), xtol=1e-12, full_output=True)[0]
    for _ in range(2):
        found -= np.linalg.solve(jacobian(lambda u: residual(u, p), found), residual(found, p))
    return found


@pytest.mark.parametrize("residual", [drifting, bordered, on_links, with_scipy])
def test_two_orders_in_every_mode(residual):
    root, modes = implicit_root(traceable(residual), sparse=True), (jacfwd, jacrev)

    def state(p):
        return root(np.zeros(6, p.dtype), p)

    def slopes(p):
        """By the implicit function theorem, with the residual's slopes from complex steps."""
        z = np.concatenate([reference(residual, p), p])
        steps = np.transpose([residual(w[:6], w[6:]).imag for w in z + 1e-30j * np.eye(8)])
        return -np.linalg.solve(steps[:, :6], steps[:, 6:])

    assert_close(state(P), reference(residual, P), 1e-13)
    assert_close([mode(state)(P) for mode in modes], [slopes(P)] * 2, 1e-9)
    expected = jacobian(slopes, P)
    assert_close([a(b(state))(P) for a in modes for b in modes], [expected] * 4, 1e-7)
    single = (jit if residual is drifting else lambda f: f)(jacfwd(jacrev(state)))(P.astype("f4"))
    assert single.dtype == np.float32
    assert_close(single, expected, 1e-5)


@pytest.mark.parametrize("engine", [lambda f: f, jit], ids=["eager", "jit"])
def test_batches_and_loops(engine):
    root, batch = implicit_root(drifting, sparse=True), P * [[0], [1], [2.5]]

    def total(p):
        return root(np.zeros(6), p).sum()

    def continued(batch):
        return scan(lambda u, p: (u := root(u, p), u.sum()), np.zeros(6), batch)[1].sum()

    expected = [jacobian(lambda p: reference(drifting, p).sum(), p) for p in batch]
    for function in vmap(grad(total)), grad(lambda b: vmap(total)(b).sum()), grad(continued):
        assert_close(engine(function)(batch), expected, 1e-9)


def test_a_solver_of_the_users_with_indices_as_a_parameter():
    def solver(u, p, links):
        return reference(lambda u, p: on_links(u, p, links), p)

    root = implicit_root(on_links, solver, sparse=True)
    slopes = jit(jacrev(lambda p: root(np.zeros(6), p, LINKS)))
    expected = jacobian(lambda p: reference(on_links, p), P)
    assert_close(pickle.loads(pickle.dumps(slopes))(P), expected, 1e-9)


def test_a_parameter_that_is_zero_keeps_its_place_in_the_pattern():
    root = implicit_root(lambda u, a: u - a @ u - 1, sparse=True)
    second = jacfwd(grad(lambda a: root(np.zeros(2), a).sum()))(np.zeros((2, 2)))
    expected = jacobian(
        lambda a: jacobian(lambda b: np.linalg.inv(np.eye(2) - b).sum(), a), np.zeros((2, 2))
    )
    assert_close(second, expected, 1e-7)


def test_forty_thousand_unknowns():
    side = 200

    def bratu(u, heat):
        p = np.pad(u, 1)
        diffusion = p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2] - 4 * u
        return diffusion * (side + 1) ** 2 + heat * np.exp(u)

    def mean(heat):
        u = implicit_root(bratu, sparse=True)(np.zeros((side, side)), heat)
        return u.mean(), u

    heat = np.random.default_rng(0).uniform(0, 8, (side, side))
    slopes, u = grad(mean, has_aux=True)(heat)
    assert abs(bratu(u, heat)).max() < 1e-10
    line = scipy.sparse.diags_array([1.0, -2, 1], offsets=[-1, 0, 1], shape=(side, side))
    matrix = scipy.sparse.kronsum(line, line) * (side + 1) ** 2
    matrix += scipy.sparse.diags_array(np.ravel(heat * np.exp(u)))
    adjoint = spsolve(matrix.T.tocsc(), np.ones(u.size)).reshape(u.shape)
    assert_close(slopes * u.size, -adjoint * np.exp(u), 1e-11)


def test_no_root_raises_and_a_singular_root_has_no_derivative():
    for residual in (lambda u, a: u * u + a, lambda u, a: a + np.ones(3)):
        with pytest.raises(RuntimeError, match="found no root"):
            implicit_root(residual, sparse=True)(np.ones(3), 1.0)
    root = implicit_root(lambda u, a: u * u - a, lambda u, a: np.sqrt(a), sparse=True)
    slopes = vmap(grad(lambda a: root(a, a).sum()))(np.array([[4.0, 0.0], [4.0, 1.0]]))
    assert np.isnan(slopes[0]).all()
    assert_close(slopes[1], [0.25, 0.5])


def test_what_has_no_pattern_says_so():
    root = implicit_root(lambda u, a, at: 2 * u - u[at] - a, sparse=True)
    at = np.roll(np.arange(20_000), 1)
    assert_close(vmap(root, (None, 0, None))(0.0 * at, np.ones(1), at)[0], np.ones(at.size))
    with pytest.raises(MemoryError, match="capture it in the residual"):
        jit(root)(0.0 * at, 1.0, at)
    branching = implicit_root(lambda u, a: u - a if u > 0 else u, lambda u, a: a, sparse=True)
    with pytest.raises(TraceError, match=r"np\.where"):
        branching(1.0, 2.0)
    with pytest.raises(TypeError, match="sparse must be True or False"):
        implicit_root(drifting, sparse="yes")

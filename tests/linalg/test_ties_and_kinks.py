"""Smooth functions of eigenvalues, singular values and lengths, where those are not smooth."""

import differences
import mpmath
import numpy as np
import pytest
import scipy.linalg
from differences import assert_close
from exact_matrices import (
    GAPS,
    SECOND_ORDER,
    along,
    assert_relatively_close,
    exact_derivatives,
    exact_funm,
    normal,
    rotation,
    symmetrised,
    weighted,
    with_spectrum,
)
from numpy.linalg import eigh, eigvalsh, norm, svd, svdvals

from autodiff import grad as tape_grad
from autodiff import to_tensor
from autodiff.compiler.pipeline import kernels
from autodiff.func import grad, hessian, jacfwd, jacrev, jit, scan, vmap

ORIGIN = np.zeros(2)
every_nesting = pytest.mark.parametrize(("outer", "inner"), SECOND_ORDER)


def ogden(values, total, product):
    return total([x**1.3 for x in values]) / product(values) ** 0.2


@pytest.mark.parametrize("singular", [False, True])
def test_a_symmetric_function_of_the_values_at_every_gap(singular):
    directions = normal(2, 3, 3, seed=6)
    directions = directions if singular else symmetrised(directions)

    def exact(a):
        values = mpmath.svd_r(a, compute_uv=False) if singular else mpmath.eigsy(a)[0]
        return ogden(values, sum, mpmath.fprod)

    function = along(
        lambda a: ogden((svdvals if singular else eigvalsh)(a), sum, np.prod), directions
    )
    spectra = [x for g in GAPS for x in [(2, 2 + g, 5), (1.5, 1.5 + g, 1.5 + 2.7 * g)]]
    matrices = np.array([with_spectrum(*values) for values in spectra])
    expected = [exact_derivatives(exact, a, directions)[1] for a in matrices]
    for at, (outer, inner) in enumerate(SECOND_ORDER):
        mapped = vmap(outer(inner(function)), in_axes=(None, 0))
        stacked = (jit(mapped) if at == singular else mapped)(ORIGIN, matrices)
        for found, wanted in zip(stacked, expected, strict=True):
            assert_relatively_close(found, wanted, 2e-10)
        for a, wanted in zip(matrices[at::5], expected[at::5], strict=True):
            assert_relatively_close(outer(inner(function))(ORIGIN, a), wanted, 2e-10)
        single = along(lambda a: ogden(eigvalsh(a), sum, np.prod), directions.astype("f4"))
        if not singular:
            found = vmap(outer(inner(single)), (None, 0))(
                ORIGIN.astype("f4"), matrices.astype("f4")
            )
            assert found.dtype == np.float32
            assert_relatively_close(found, np.array(expected), 1e-4)


@every_nesting
@pytest.mark.parametrize(
    ("ours", "exact"), [(np.exp, mpmath.exp), (np.log, mpmath.log)], ids=["gentle", "steep"]
)
def test_tiny_values(outer, inner, ours, exact):
    a, directions = with_spectrum(1e-12, 1.01e-12, 3e-12), symmetrised(normal(2, 3, 3))
    expected = exact_derivatives(lambda a: sum(map(exact, mpmath.eigsy(a)[0])), a, directions)[1]
    found = outer(inner(along(lambda a: np.sum(ours(eigvalsh(a))), directions)))(ORIGIN, a)
    assert_relatively_close(found, expected, 1e-10)


def gram(a):
    return a.mT @ a


def trace(a):
    return np.sum(np.trace(a, 0, -2, -1))


SAME = {
    "two calls": (
        lambda a: np.sum(eigvalsh(gram(a)) * eigvalsh(gram(a))),
        lambda a: np.sum(gram(a) ** 2),
    ),
    "a norm of them": (
        lambda a: norm(eigvalsh(gram(a)) - 1) ** 2,
        lambda a: np.sum((gram(a) - np.eye(a.shape[-1])) ** 2),
    ),
    "several results": (
        lambda a: np.prod(eigvalsh(gram(a)) + 1, -1),
        lambda a: np.linalg.det(gram(a) + np.eye(a.shape[-1])),
    ),
    "singular values": (
        lambda a: np.cos(np.sum(svdvals(a) ** 2)) + np.sum(svdvals(a.mT) ** 4),
        lambda a: np.cos(np.sum(a * a)) + np.sum(gram(a) ** 2),
    ),
}
TIED = {
    "identity": np.eye(3),
    "zero": np.zeros((3, 2)),
    "rank one": np.outer([1.0, 2, 0, 1], [0.5, 0.5, -1]),
    "stack": np.array([np.eye(2), rotation(2), np.diag([1.0, 0]), normal(2, 2)]),
    "large": with_spectrum(1, 1, 1, 1, 2, 2, 0, 3, 3) / 3,
}


@pytest.mark.parametrize("point", TIED)
@pytest.mark.parametrize("name", SAME)
def test_functions_that_can_be_written_without_the_values(name, point):
    a = TIED[point]
    spectral, plain = (along(f, normal(2, *a.shape, seed=3)) for f in SAME[name])
    expected = hessian(plain)(ORIGIN, a)
    for outer, inner in SECOND_ORDER:
        assert_close(outer(inner(spectral))(ORIGIN, a), expected, 1e-10)


@every_nesting
@pytest.mark.parametrize("function", [np.max, lambda w: (w[0] - 2) ** 2, lambda w: w[0] * w[2]])
def test_a_function_that_tells_ties_apart_has_no_curvature(outer, inner, function):
    a, directions = with_spectrum(2, 2, 2), symmetrised(normal(2, 3, 3))
    assert np.isnan(
        outer(inner(along(lambda a: function(eigvalsh(a)), directions)))(ORIGIN, a)
    ).all()


@every_nesting
def test_the_largest_value_keeps_its_steep_curvature_near_a_tie(outer, inner):
    a, directions = with_spectrum(1, 2, 2 + 5e-6), symmetrised(normal(2, 3, 3))
    expected = exact_derivatives(lambda a: max(mpmath.eigsy(a)[0]), a, directions)[1]
    found = outer(inner(along(lambda a: eigvalsh(a)[2], directions)))(ORIGIN, a)
    assert_relatively_close(found, expected, 1e-9)


def test_the_third_derivative_at_a_tie_is_nan():
    function = along(lambda a: np.sum(eigvalsh(a) ** 4), symmetrised(normal(2, 3, 3)))
    for mode in (jacfwd, jacrev):
        assert np.isnan(mode(mode(mode(function)))(ORIGIN, np.eye(3))).all()


def root_from_eigh(a):
    values, vectors = eigh(a)
    return vectors * np.sqrt(values) @ vectors.T


def root_from_svd(a):
    left, values, right = svd(a)
    return left * np.sqrt(values) @ right


@pytest.mark.parametrize("root", [root_from_eigh, root_from_svd])
def test_derivatives_through_vectors_are_accurate_or_nan(root):
    weights, directions = normal(3, 3, seed=5), symmetrised(normal(2, 3, 3, seed=6))
    function = along(lambda a: np.sum(weights * root(a)), directions)
    for at, gap in enumerate([*GAPS, 1e-7]):
        a, (outer, inner) = with_spectrum(3, 3 + gap, 7), SECOND_ORDER[at % 4]
        exact = exact_derivatives(
            lambda a: weighted(weights, exact_funm(a, mpmath.sqrt)), a, directions
        )
        ours = inner(function)(ORIGIN, a), outer(inner(function))(ORIGIN, a)
        for found, expected, tolerance in zip(ours, exact, (1e-9, 1e-8), strict=True):
            if gap > 2e-3 or not np.isnan(found).all():
                assert_relatively_close(found, expected, tolerance)


def of_eigenpairs(a):
    values, vectors = eigh(a)
    return vectors * np.sqrt(values) @ vectors.T


def of_singular_pairs(a):
    left, values, right = svd(a)
    return left * np.sqrt(values) @ right


@pytest.mark.parametrize("root", [of_eigenpairs, of_singular_pairs])
@pytest.mark.parametrize("rest", [(), (7,), (3,), (3, 7, 7), (1, 2, 3, 4, 4, 5, 6, 7)])
def test_a_first_derivative_through_tied_vectors(root, rest):
    size = 2 + len(rest)
    weights, directions = normal(size, size, seed=5), symmetrised(normal(2, size, size, seed=6))
    for gap, unit in [(0, 1), (1e-14, 1e-9), (1e-11, 1e9), (1e-7, 1)]:
        a = with_spectrum(3, 3 + gap, *rest)
        function = along(lambda a, unit=unit: np.sum(weights * root(unit * a)), directions)
        # The change x in the root r solves r x + x r = the change in a.
        r = scipy.linalg.sqrtm(a)
        expected = [np.sum(weights * scipy.linalg.solve_sylvester(r, r, d)) for d in directions]
        for mode in (jacfwd, jacrev):
            found = mode(function)(ORIGIN, a) / unit**0.5
            assert_relatively_close(found, np.array(expected), 1e-9 if size <= 8 else 2e-7)


def test_a_rotation_through_the_vectors_in_lanes():
    def rotation(f):
        return f @ np.linalg.inv(of_eigenpairs(f.T @ f))

    slopes = jit(vmap(grad(lambda f: rotation(f)[0, 1])))(np.tile(np.eye(2), (20, 1, 1)))
    np.testing.assert_allclose(slopes[-1], [[0, 0.5], [-0.5, 0]], atol=1e-14)


def through_a_loop(a):
    values, vectors = eigh(a)
    return vectors * scan(lambda c, _: (np.sqrt(c), None), values**2, length=2)[0] @ vectors.T


def with_values_of_its_own(values):
    def root(a):
        vectors = eigh(a)[1]
        return vectors * np.sqrt(values(a, vectors)) @ vectors.T

    return root


@pytest.mark.parametrize("mode", [jacfwd, jacrev])
@pytest.mark.parametrize(
    "root",
    [
        with_values_of_its_own(lambda a, v: np.diag(v.T @ a @ v)),
        with_values_of_its_own(lambda a, v: np.linalg.norm(a @ v, axis=0)),
        with_values_of_its_own(lambda a, v: np.linalg.eigvalsh(a)),
        with_values_of_its_own(lambda a, v: eigh(a)[0]),
        lambda a: (pair := eigh(a))[1] * np.sqrt(np.sort(pair[0])) @ pair[1].T,
        with_values_of_its_own(lambda a, v: np.linalg.svdvals(a)[::-1]),
        with_values_of_its_own(lambda a, v: scan(lambda c, _: (c, eigh(c)[0]), a, length=1)[1][0]),
        lambda a: scan(lambda c, _: (of_eigenpairs(c), None), a, length=1)[0],
        through_a_loop,
    ],
)
def test_tied_vectors_are_right_or_nan_however_the_values_are_found(root, mode):
    a, direction = with_spectrum(3, 3, 7), symmetrised(normal(3, 3))
    found, r = mode(lambda t: root(a + t * direction))(0.0), scipy.linalg.sqrtm(a)
    expected = scipy.linalg.solve_sylvester(r, r, direction)
    assert (np.isnan(found) | (abs(found - expected) < 1e-10)).all()


def test_tied_vectors_themselves_have_no_derivative():
    assert np.isnan(jacrev(lambda a: eigh(a)[1])(with_spectrum(3, 3, 7))[:, :2]).any()


@pytest.mark.parametrize("vectors", [lambda a: eigh(a)[1], lambda a: svd(a)[0]])
@pytest.mark.parametrize("wrap", [lambda f: f, jit])
def test_a_function_that_is_only_level_at_the_chosen_basis_has_no_derivative(vectors, wrap):
    assert np.isnan(wrap(grad(lambda a: np.sum(vectors(a) ** 4)))(np.eye(2))[1, 0])


def test_tied_vectors_have_no_second_derivative_on_the_tape():
    a = to_tensor(with_spectrum(3, 3, 7), stop_gradient=False)
    (slope,) = tape_grad(np.sum(normal(3, 3) * of_eigenpairs(a)), a, create_graph=True)
    assert np.isfinite(slope.numpy()).all()
    assert np.isnan(tape_grad(slope[1, 0], a)[0].numpy()[np.tril_indices(3)]).all()


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((2, 2), "f8"), ((3, 3), "f8"), ((3, 3), "f4"), ((3, 2), "f4"), ((2, 3), "f8")],
)
def test_small_decompositions_in_lanes(shape, dtype):
    a = normal(4000, *shape)
    a[:500] = np.round(a[:500])
    a[500:1000] *= np.logspace(0, -12, shape[1])
    a[1000:1500] = np.eye(*shape) + a[1000:1500] * np.logspace(-16, -1, 500)[:, None, None]
    a[1500:2000] = a[1500:2000, :, :1] * a[1500:2000, :1]
    a[2000], a[2001], a[2002], a[-1, 0, 0] = 0, a[2001] * 1e30, a[2002] * 1e-30, np.nan
    a, size = a.astype(dtype), min(shape)
    s = symmetrised(a[:, :size, :size])
    found = jit(vmap(lambda a, s: (*svd(a, full_matrices=False), *eigh(s))))(a, s)
    facts = [*kernels.values()][-1].facts
    assert facts.lanes > 1 and not facts.sites
    assert all(np.isnan(each[-1]).all() for each in found)
    left, singular, right, values, vectors, a, s = (x[:-1].astype(float) for x in (*found, a, s))
    unit, tolerance = abs(a).max((1, 2), keepdims=True) + 1e-300, 20 * np.finfo(dtype).eps
    assert (np.diff(values) >= 0).all() and (np.diff(singular, append=0) <= 0).all()
    errors = [
        (left * singular[:, None] @ right - a) / unit,
        (vectors * values[:, None] @ vectors.mT - s) / unit,
        *(gram(x) - np.eye(size) for x in (left, right.mT, vectors)),
    ]
    np.testing.assert_array_less([abs(each).max() for each in errors], tolerance)


def matern(r):
    return (1 + 3**0.5 * r) * np.exp(-(3**0.5) * r)


LENGTHS = {
    "norm": (norm, np.eye(3)),
    "hypot": (lambda x: np.hypot(x[0], 2 * x[1]), np.diag([1, 4, 0])),
    "nested": (lambda x: np.hypot(np.hypot(x[0], x[1]), x[2]), np.eye(3)),
    "abs": (lambda x: abs(x[0] - x[2]), np.outer([1, 0, -1], [1, 0, -1])),
    "std": (lambda x: np.std(x, ddof=1), (np.eye(3) - 1 / 3) / 2),
}
"""Each with the matrix of its square."""


@pytest.mark.parametrize(
    ("function", "curvature"),
    [(np.cos, -1), (np.square, 2), (lambda r: r * np.tanh(r), 2), (matern, -3)],
)
@pytest.mark.parametrize("name", LENGTHS)
def test_a_smooth_function_of_a_length_at_zero(name, function, curvature):
    length, form = LENGTHS[name]
    for outer, inner in SECOND_ORDER:
        found = outer(inner(lambda x: function(length(x))))(np.zeros(3))
        assert_close(found, curvature * form)


@every_nesting
def test_kinks_in_a_kernel(outer, inner):
    def kinked(x):
        return np.cos(norm(x)) * np.exp(x[0]) + np.sum(abs(x) * abs(x)) + np.hypot(x[0], x[1]) ** 2

    x = np.array([[0.0, 0], [0, 1], [0.3, -2]])
    found = jit(vmap(outer(inner(kinked))))(x)
    assert_close(found, np.array([differences.jacobian(grad(kinked), each) for each in x]), 1e-8)


@every_nesting
def test_where_no_limit_exists(outer, inner):
    def curvature(function):
        return outer(inner(function))(np.zeros(2))

    assert np.isnan(np.diag(curvature(norm))).all()
    assert np.isnan(np.diag(curvature(lambda x: abs(x[0]) * abs(x[1])))).all()
    assert not curvature(lambda x: np.sum(abs(x))).any()
    assert not curvature(lambda x: np.sum(x * abs(x))).any()


@pytest.mark.parametrize("mode", [jacfwd, jacrev])
@pytest.mark.parametrize("length", [abs, norm])
def test_a_limit_gives_the_third_derivative_and_then_nan(length, mode):
    def function(x):
        return np.sum(np.exp(x) * np.cos(length(x)))

    third = mode(mode(mode(function)))
    assert_close(third(np.zeros(1)).item(), -2)
    assert np.isnan(mode(third)(np.zeros(1)))


def test_a_limit_on_the_tape():
    x = to_tensor(np.zeros(300), stop_gradient=False)
    (slope,) = tape_grad(np.sum(np.cos(abs(x))) + np.cosh(norm(2 * x)), x, create_graph=True)
    assert_close(tape_grad(np.sum(slope), x)[0].numpy(), np.full(300, 3.0))


@every_nesting
@pytest.mark.parametrize("length", [norm, abs])
@pytest.mark.parametrize("inside", [False, True])
def test_a_limit_through_a_loop_is_right_or_nan(outer, inner, length, inside):
    def function(x):
        finish = (np.cos, lambda r: r)[:: 1 if inside else -1]
        return np.sum(finish[1](scan(lambda c, k: (c, finish[0](length(c * k))), x, np.ones(2))[1]))

    found = outer(inner(function))(np.zeros(1)).item()
    assert np.isnan(found) or found == -2

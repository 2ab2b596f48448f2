"""autodiff.linalg, against SciPy's values and against differences in 120 digits."""

import mpmath
import numpy as np
import pytest
import scipy.linalg
from differences import assert_close, jacobian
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

from autodiff import UnsupportedError, sparse, to_tensor
from autodiff.compiler.pipeline import kernels
from autodiff.func import grad, hessian, jacfwd, jacrev, jit, jvp, traceable, vmap
from autodiff.linalg import expm, funm, logm, polar, sqrtm

pytestmark = pytest.mark.filterwarnings("ignore:logm result may be")  # SciPy's, from 1e-13 on

WEIGHTS, ORIGIN = normal(3, 3, seed=5), np.zeros(2)
NEAR_TIES = np.array(
    [with_spectrum(*x) for g in GAPS for x in [(2, 2 + g, 5), (1.5, 1.5 + g, 1.5 + 2.7 * g)]]
)
GENERAL = {expm: scipy.linalg.expm, logm: scipy.linalg.logm, sqrtm: scipy.linalg.sqrtm}
each_general = pytest.mark.parametrize("function", GENERAL, ids=lambda f: f.__name__)


def exact_polar(a):
    left, _, right = mpmath.svd_r(a)
    return left * right


AT_TIES = {
    "expm": (expm, lambda a: exact_funm(a, mpmath.exp)),
    "logm": (logm, lambda a: exact_funm(a, mpmath.log)),
    "sqrtm": (sqrtm, lambda a: exact_funm(a, mpmath.sqrt)),
    "funm": (
        lambda a: funm(a, lambda x: np.sin(3 * x) / x),
        lambda a: exact_funm(a, lambda x: mpmath.sin(3 * x) / x),
    ),
    "polar": (lambda a: polar(a)[0], exact_polar),
}


@pytest.mark.parametrize("name", AT_TIES)
def test_two_derivatives_at_every_gap(name):
    (ours, exact), directions = AT_TIES[name], normal(2, 3, 3, seed=6)
    directions = directions if name == "polar" else symmetrised(directions)
    function = along(lambda a: np.sum(WEIGHTS * ours(a)), directions)
    stacked = vmap(hessian(function), in_axes=(None, 0))(ORIGIN, NEAR_TIES)
    for at, a in enumerate(NEAR_TIES):
        slope, curvature = exact_derivatives(lambda a: weighted(WEIGHTS, exact(a)), a, directions)
        outer, inner = SECOND_ORDER[at // 2 % 4]
        assert_relatively_close(inner(function)(ORIGIN, a), slope, 1e-12)
        assert_relatively_close(outer(inner(function))(ORIGIN, a), curvature, 5e-10)
        assert_relatively_close(stacked[at], curvature, 5e-10)


def by_blocks(function, a, u, v):
    """The first derivative along u and the second along u and v, from a triangle of blocks."""
    size, zero = len(a), np.zeros_like(a)
    top = function(
        np.block([[a, u, v, zero], [zero, a, zero, v], [zero, zero, a, u], [zero] * 3 + [a]])
    )
    return top[:size, size : 2 * size], top[:size, 3 * size :]


def awkward(size):
    turn, jordan = rotation(size), 2 * np.eye(size) + np.eye(size, k=1)
    spin = normal(size, size) - normal(size, size).T
    return np.array(
        [
            jordan,
            turn @ jordan @ turn.T,
            np.eye(size),
            scipy.linalg.expm(spin * 3 / (np.linalg.norm(spin, 2) or 1)),
            np.diag(np.logspace(-2, 1, size)) + np.triu(normal(size, size), 1) / 10,
            1e-6 * (jordan + 0.3 * spin),
            20 * (jordan + 0.3 * spin),
        ]
    )


@pytest.mark.parametrize("size", [1, 2, 3, 5])
@each_general
def test_defective_and_other_matrices_that_are_not_symmetric(function, size):
    u, v = normal(2, size, size, seed=1)

    def derivatives(a, unit):
        def slope(a):
            return jvp(function, (a,), (u * unit,))[1]

        return function(a), *jvp(slope, (a,), (v * unit,))

    matrices = awkward(size)
    units = abs(matrices).max((1, 2)) / 10
    mapped = (jit if size == 2 else lambda f: f)(vmap(derivatives))(matrices, units)
    for at, (a, unit) in enumerate(zip(matrices, units, strict=True)):
        expected = GENERAL[function](a), *by_blocks(GENERAL[function], a, u * unit, v * unit)
        for found in (derivatives(a, unit), [each[at] for each in mapped]):
            for result, wanted in zip(found, expected, strict=True):
                assert_relatively_close(result, wanted, 1e-10)
        pulled = grad(lambda a: np.sum(v * function(a)))(a)
        assert_relatively_close(np.sum(pulled * u * unit), np.sum(v * expected[1]), 1e-10)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-12), ("float32", 1e-4)])
def test_all_run_in_lanes(dtype, tolerance):
    def everything(a):
        return expm(a), logm(a), sqrtm(a), *polar(a), funm(a + a.T, np.tanh)

    matrices = awkward(3).astype(dtype)
    found = jit(vmap(everything))(matrices)
    facts = [*kernels.values()][-1].facts
    assert facts.lanes > 1 and not facts.sites
    for at, a in enumerate(matrices.astype(float)):
        values, vectors = np.linalg.eigh(a + a.T)
        with mpmath.workdps(40):
            exact = np.array(mpmath.expm(mpmath.matrix(a.tolist())).tolist(), float)
        expected = [exact, scipy.linalg.logm(a), scipy.linalg.sqrtm(a)]
        expected += [*scipy.linalg.polar(a), vectors * np.tanh(values) @ vectors.T]
        for result, wanted in zip(found, expected, strict=True):
            assert result.dtype == dtype
            assert_relatively_close(result[at], wanted, tolerance)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-14), ("float32", 1e-6)])
def test_the_hencky_tangent_at_the_identity_is_that_of_linear_elasticity(dtype, tolerance):
    def energy(f):
        strain = logm(f.T @ f) / 2
        return np.sum(strain * strain)

    (found,), eye = vmap(jacfwd(grad(energy)))(np.eye(3, dtype=dtype)[None]), np.eye(3)
    assert found.dtype == dtype
    expected = np.einsum("ik,jl->ijkl", eye, eye) + np.einsum("il,jk->ijkl", eye, eye)
    assert_close(found, expected, tolerance)


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("shape", [(3, 3), (4, 2), (2, 3), (5, 5)])
def test_polar_of_any_shape(shape, side):
    a = normal(*shape)
    for at in (0, 1):
        assert_close(polar(a, side)[at], scipy.linalg.polar(a, side)[at])
        expected = jacobian(lambda a, at=at: scipy.linalg.polar(a, side)[at], a)
        for mode in (jacfwd, jacrev):
            assert_close(mode(lambda a, at=at: polar(a, side)[at])(a), expected, 1e-8)


@pytest.mark.parametrize(("outer", "inner"), SECOND_ORDER)
def test_derivatives_reach_what_the_function_of_funm_captures(outer, inner):
    base = with_spectrum(2, 2, 3)

    def by_eigenvalues(t):
        return funm(base + t[0] * symmetrised(WEIGHTS), lambda x: np.exp(t[1] * x))

    def by_exponential(t):
        return expm(t[1] * (base + t[0] * symmetrised(WEIGHTS)))

    points = np.array([[0, 0.7], [0.1, -0.2]])
    found = vmap(outer(inner(by_eigenvalues)))(points)
    assert_close(found, vmap(outer(inner(by_exponential)))(points), 1e-11)


@pytest.mark.parametrize("function", [logm, sqrtm])
def test_the_curvature_of_a_large_symmetric_matrix(function):
    a, u = with_spectrum(*np.repeat([1.0, 3, 9], 12)), normal(36, 36, seed=1)
    found = jacfwd(jacfwd(lambda t: function(a + t * u)))(0.0)
    assert_relatively_close(found, by_blocks(GENERAL[function], a, u, u)[1], 1e-11)


def test_funm_has_a_third_derivative_at_a_tie():
    a, third = with_spectrum(2, 2, 2.5, 4), lambda f: jacfwd(jacrev(jacfwd(f)))
    change = symmetrised(normal(4, 4, seed=1))
    found = third(lambda t: funm(a + t * change, lambda x: 1 / x))(0.0)
    assert_close(found, third(lambda t: np.linalg.inv(a + t * change))(0.0), 1e-11)


@pytest.mark.parametrize(
    ("f", "exact", "values"),
    [
        (lambda x: np.exp(x) - 1, mpmath.expm1, (-1e-12, 1e-13, 2e-12)),
        (lambda x: np.cosh(x) - 1, mpmath.cosh, (-1e-6, 0, 2e-6)),
        (np.log, mpmath.log, (1e-20, 1.001e-20, 3e-20)),
        (np.sin, mpmath.sin, (0, 2 * np.pi, 4 * np.pi)),
        (lambda x: np.maximum(x, 0), lambda x: max(x, 0), (-1e-3, 1e-3, 1e-3)),
    ],
)
def test_funm_finds_the_scale_of_its_function(f, exact, values):
    a, directions = with_spectrum(*values), symmetrised(normal(2, 3, 3, seed=6))
    expected = exact_derivatives(lambda a: weighted(WEIGHTS, exact_funm(a, exact)), a, directions)
    function = along(lambda a: np.sum(WEIGHTS * funm(a, f)), directions)
    assert_relatively_close(grad(function)(ORIGIN, a), expected[0], 1e-8)
    assert_relatively_close(hessian(function)(ORIGIN, a), expected[1], 1e-9)


def test_the_matrices_of_a_stack_stay_apart_in_a_sparse_hessian():
    def energy(x):
        f = x.reshape(4, 2, 2)
        return np.sum(sqrtm(f.mT @ f)[:, 0]) + np.sum(np.linalg.eigvalsh(f) ** 3)

    x = np.tile(np.eye(2).ravel(), 4)
    found = sparse.hessian(energy)(x)
    assert found.nnz == 4 * 16
    assert_close(found.toarray(), jacobian(grad(energy), x), 1e-8)


def test_scipy_functions_map_to_ours():
    def mixture(a):
        found = scipy.linalg.expm(a) + scipy.linalg.logm(a) + scipy.linalg.sqrtm(a)
        return found + scipy.linalg.polar(a, side="left")[1] + scipy.linalg.funm(a @ a.T, np.sin)

    a = np.array([[2.0, 1], [0, 2]])
    assert_close(jacrev(traceable(mixture))(a), jacobian(mixture, a), 1e-8)
    with pytest.raises(UnsupportedError, match="Leave out disp="):
        jacrev(traceable(lambda a: scipy.linalg.logm(a, disp=False)))(a)


@pytest.mark.parametrize("size", [2, 3, 4])
@pytest.mark.parametrize("function", [logm, sqrtm])
def test_a_matrix_with_no_real_result_is_nan_and_spoils_no_other(function, size):
    good = awkward(size)[0]
    matrices = np.array([good, -good, good * np.nan, good - 3 * np.diag(np.arange(size))])
    for run in (function, jit(vmap(function))):
        found = run(matrices)
        assert_close(found[0], GENERAL[function](good))
        assert np.isnan(found[1:]).all()
    slopes = grad(lambda a: np.sum(function(a)[0]))(matrices)
    assert np.isfinite(slopes).all() and not slopes[1:].any()


@pytest.mark.parametrize("values", [(0, 0), (0, 4), (0, 1, 4), (0, 0, 4), (0, 0, 1, 4)])
def test_sqrtm_of_a_singular_matrix(values):
    a, expected = with_spectrum(*values), with_spectrum(*np.sqrt(values))
    for found in (sqrtm(a), vmap(sqrtm)(a[None])[0], jit(sqrtm)(a)):
        assert_close(found, expected, 1e-7)


def test_expm_of_a_stiff_matrix():
    rates = np.array([[-1.0, 1], [2, -2]])
    assert_close(jit(expm)(1e6 * rates), [[2 / 3, 1 / 3]] * 2, 1e-9)
    assert_close(expm(np.array([[-1e12, 1], [0, -1e11]])), np.zeros((2, 2)))
    with pytest.raises(OverflowError, match="without jit"):
        jit(expm)(1e12 * rates)


@pytest.mark.parametrize("shape", [(0, 0), (0, 3, 3), (2, 0, 0)])
@pytest.mark.parametrize("name", AT_TIES)
def test_empty_operands(name, shape):
    function = AT_TIES[name][0]
    assert function(np.zeros(shape)).shape == shape
    assert grad(lambda a: np.sum(function(a)))(np.zeros(shape)).shape == shape


def test_plain_data_gives_arrays_and_tensors_give_tensors():
    found = sqrtm([[4, 0], [0, 9]])
    assert type(found) is np.ndarray and found.flags.writeable
    assert_close(sqrtm(to_tensor([[4.0, 0], [0, 9]])).numpy(), found)
    assert_close(found, np.diag([2.0, 3]))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: expm(np.ones((2, 3))), np.linalg.LinAlgError, "square"),
        (lambda: polar(np.ones(3)), np.linalg.LinAlgError, "needs a matrix"),
        (lambda: polar(np.eye(2), "top"), ValueError, "'right'"),
        (lambda: funm(WEIGHTS, np.exp), np.linalg.LinAlgError, "symmetric"),
        (lambda: jit(lambda a: funm(a, np.exp))(WEIGHTS), np.linalg.LinAlgError, "symmetric"),
        (lambda: funm(np.eye(2), 2), TypeError, "takes a function"),
        (lambda: funm(np.eye(2), lambda x: x * np.ones(2)), ValueError, "one number"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()

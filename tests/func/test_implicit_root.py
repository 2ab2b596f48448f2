"""implicit_root against closed forms."""

import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
from differences import assert_close, jacobian

from autodiff.func import grad, implicit_root, jacfwd, jacrev, jit, scan, traceable, vmap
from autodiff.func import jacobian as our_jacobian

P = np.array([0.5, 2.0, 9.0])
both_modes = pytest.mark.parametrize("mode", [jacfwd, jacrev])


def cubic(x, p):
    return x**3 - p


def bisected(x0, p):
    return scipy.optimize.brentq(cubic, 0, 5, args=(p,), xtol=1e-15)


def cube_root(p):
    return implicit_root(cubic, bisected)(1.0, p)


def in_a_scan(p):
    return scan(lambda carry, _: (cube_root(carry), None), p, length=1)[0]


@both_modes
@pytest.mark.parametrize("function", [cube_root, in_a_scan, jit(cube_root)])
def test_a_scalar_root_to_third_order(mode, function):
    for order, factor in enumerate([1, 1 / 3, -2 / 9, 10 / 27]):
        expected = factor * P ** (1 / 3 - order)
        assert_close(function(P[1]), expected[1])
        assert_close(vmap(function)(P), expected)
        function = mode(function)


@both_modes
def test_mapping_over_the_guess_the_parameter_or_neither(mode):
    root = implicit_root(lambda x, p: x * x - p, lambda x0, p: np.sign(x0) * np.sqrt(p))
    signs = np.array([1.0, -1, 1])
    assert_close(mode(vmap(root), 1)(signs, P), np.diag(signs / 2 / np.sqrt(P)))
    assert_close(mode(vmap(root, (0, None)), 1)(signs, 4.0), signs / 4)
    assert_close(mode(lambda p: vmap(lambda s: s * root(1, p))(signs))(4.0), signs / 4)
    assert_close(mode(vmap(root))(signs, P), np.zeros((3, 3)))
    assert_close(jit(vmap(mode(root, 1)))(signs, P), signs / 2 / np.sqrt(P))
    assert mode(root, 1)(np.float32(1), np.float32(4)).dtype == np.float32


def coupled(x, p):
    return x**3 + p["a"][0] * np.roll(x, 1) + p["n"] * x - p["b"]


def newton(x, p):
    for _ in range(12):
        x -= np.linalg.solve(our_jacobian(coupled)(x, p), coupled(x, p))
    return x


@both_modes
@pytest.mark.parametrize(
    "solver", [newton, lambda x0, p: scipy.optimize.root(coupled, x0, (p,), tol=1e-14).x]
)
def test_a_vector_root_with_nested_parameters(mode, solver):
    def f(b):
        return implicit_root(coupled, solver)(np.ones(3), {"a": [b[0]], "b": b, "n": 3})

    assert_close(mode(f)(P), jacobian(f, P), 1e-8)
    assert_close(jit(mode(f))(P), mode(f)(P))
    assert_close(mode(jacrev(mode(f)))(P), jacobian(jacfwd(jacfwd(f)), P), 1e-8)


@both_modes
def test_a_matrix_root(mode):
    a = np.array([[4.0, 1], [0.5, 3]])
    root = implicit_root(lambda x, a: x @ x - a, lambda x0, a: scipy.linalg.sqrtm(a))
    assert_close(mode(root, 1)(np.eye(2), a), jacobian(scipy.linalg.sqrtm, a), 1e-8)


def test_solvers_of_one_name_are_told_apart_under_jit():
    for sign in (1, -1):
        root = implicit_root(lambda x, p: x * x - p, lambda x0, p, s=sign: s * np.sqrt(p))
        found = jit(lambda p, root=root: scan(lambda c, p: (c, root(c, p)), 1.0, p)[1])(P)
        assert_close([found, jit(root)(P, P)], [sign * np.sqrt(P)] * 2)


def test_the_solver_runs_once_on_copies():
    seen = []

    def solver(x0, p, n):
        seen.append({type(x0), type(p), type(n)})
        x = np.cbrt(p / n)
        x0[:], p[:], n[:] = 0, 0, 0
        return x

    root, x0, p, n = (
        implicit_root(lambda x, p, n: n * x**3 - p, solver),
        P + 1,
        P + 0,
        np.full(3, 1),
    )
    found = jacfwd(jacrev(lambda p: root(x0, p, n).sum()))(p)
    assert_close(found, np.diag(-2 / 9 * P ** (-5 / 3)))
    assert seen == [{np.ndarray}]
    assert_close([x0, p, n], [P + 1, P, np.ones(3)])
    vmap(jacrev(lambda p: root(x0, p, n)))(np.stack([P, P]))
    assert len(seen) == 3


def test_the_solver_runs_only_for_the_samples_on_its_path():
    seen = []
    root = implicit_root(cubic, lambda x0, p: seen.append(p) or bisected(x0, p))

    @traceable
    def f(p):
        if p < 0:
            return 2 * p
        x = root(1.0, p)
        return x if x > 1.5 else -x

    p = np.array([-1.0, 8, 1])
    for function in (vmap(grad(f)), jit(vmap(grad(f))), grad(lambda p: vmap(f)(p).sum())):
        assert_close(function(p), [2, 1 / 12, -1 / 3])
    assert sorted(seen) == [1, 1, 1, 8, 8, 8]


def test_the_residual_is_taken_as_it_was_at_the_call():
    def f(p, size):
        found = 0
        for k in (1, 2):
            root = implicit_root(lambda x, p: size(x) - k * p, lambda x0, p: k * p)  # noqa: B023
            found += root(0.0, p)
        return found

    assert_close(grad(f)(1.0, abs), 3)
    assert_close(grad(f)(1.0, lambda x: x if x > 0 else -x), 3)


def test_a_residual_that_cannot_be_repeated_raises():
    gains = iter(range(1, 10))
    root = implicit_root(lambda x, p: x - next(gains) * p if x > 0 else x, lambda x0, p: p)
    with pytest.raises(RuntimeError, match="has changed"):
        grad(lambda p: root(0.0, p))(1.0)


@both_modes
def test_a_residual_may_branch_on_known_values(mode):
    root = implicit_root(lambda x, p: cubic(x, p) if x > 0 else x, bisected)
    assert_close(mode(mode(root, 1), 1)(1.0, 8.0), -2 / 9 / 32)


@both_modes
@pytest.mark.parametrize(
    "a", [np.zeros((1, 1)), np.ones((2, 2)), np.arange(1, 10).reshape(3, 3) / 10]
)
def test_a_singular_jacobian_gives_no_finite_number(mode, a):
    root = implicit_root(lambda x, p: a @ (x - p), lambda x0, p: p)
    p = P[: len(a)]
    for function in (mode(root, 1), jit(mode(root, 1))):
        assert not np.isfinite(function(p, p)).any()


def test_bad_scaling_is_not_singularity():
    a = np.array([[2e20, 1], [1, 3e-20]])
    root = implicit_root(lambda x, p: a @ x - p, lambda x0, p: np.linalg.solve(a, p))
    np.testing.assert_allclose(jacrev(root, 1)(P[:2], P[:2]), [[6e-21, -0.2], [-0.2, 4e19]])


@pytest.mark.parametrize("outer", [lambda f: f, vmap, jit])
@pytest.mark.parametrize(
    ("parts", "error", "message"),
    [
        (lambda p: (lambda x, _: x**3 - p, lambda x0, p: np.cbrt(p)), TypeError, "closes over"),
        (lambda p: (cubic, lambda x0, _: p ** (1 / 3)), TypeError, "closes over|escaped"),
        (lambda p: (cubic, lambda x0, p: np.ones(7)), ValueError, r"shapes \[\(7,\)\]"),
        (lambda p: (lambda x, p: np.stack([x, p]), lambda x0, p: p), ValueError, "one equation"),
        (lambda p: (cubic, lambda x0, p: {}["mine"]), KeyError, "mine"),
        (lambda p: (cubic, 3), TypeError, "takes a function"),
    ],
)
def test_mistakes(outer, parts, error, message):
    with pytest.raises(error, match=message):
        outer(jacrev(lambda p: implicit_root(*parts(p))(p, p)))(P)

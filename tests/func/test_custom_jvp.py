"""custom_jvp: the rule is used everywhere, and one that cannot be right raises."""

import math

import numba
import numpy as np
import pytest
import scipy.linalg
import scipy.special
from differences import assert_close, jacobian

import autodiff as ad
from autodiff import static
from autodiff.func import (
    custom_jvp,
    grad,
    hessian,
    jacfwd,
    jacrev,
    jit,
    jvp,
    scan,
    traceable,
    vmap,
)

X = np.array([0.3, 0.8, 1.4])
A = np.array([[3.0, 1, 0], [-1, 2, 1], [0.5, 0, 4]])
both_modes = pytest.mark.parametrize("mode", [jacfwd, jacrev])


def ruled(function, tangent):
    """For a function of one argument, whose rule is tangent(x, dx)."""
    custom = custom_jvp(function)
    custom.defjvp(lambda primals, tangents: (custom(*primals), tangent(*primals, *tangents)))
    return custom


@custom_jvp
def lie(x):
    """Its derivatives are said to be those of the sine."""
    return x * x


@lie.defjvp
def _(primals, tangents):
    return lie(*primals), np.cos(*primals) * tangents[0]


def total(function):
    return lambda x: np.sum(function(x))


def in_a_scan(function):
    return lambda x: scan(lambda carry, x: (carry + function(x), None), 0.0, x)[0]


def on_the_tape(x):
    x = ad.to_tensor(x, stop_gradient=False)
    lie(x).sum().backward()
    return x.grad


def twice_on_the_tape(x):
    x = ad.to_tensor(x, stop_gradient=False)
    return ad.grad(ad.grad(lie(x), x, create_graph=True), x)[0]


def in_a_program(values):
    with static.program_guard(program := static.Program()):
        x = static.data("x", [3], "float64")
        x.stop_gradient = False
        second = static.forward_grad(static.gradients(lie(x), x)[0], x)
    return static.Executor().run(program, feed={"x": values}, fetch_list=[second])[0]


@traceable
def branching(x):
    y = lie(x)
    if y > 0.5:
        return y
    return lie(x) + 1


WAYS = {
    "value": (0, jit(vmap(lie))),
    "grad": (1, grad(total(lie))),
    "jvp": (1, lambda x: jvp(lie, (x,), (np.ones_like(x),))[1]),
    "jacfwd": (1, lambda x: np.diag(jacfwd(lie)(x))),
    "jacrev": (1, lambda x: np.diag(jacrev(lie)(x))),
    "hessian": (2, lambda x: np.diag(hessian(total(lie))(x))),
    "third": (3, vmap(grad(jacfwd(grad(lie))))),
    "grad of vmap": (1, grad(total(vmap(lie)))),
    "hessian of vmap": (2, lambda x: np.diag(hessian(total(vmap(lie)))(x))),
    "grad of jit": (1, grad(total(jit(lie)))),
    "jit of grad": (2, jit(vmap(hessian(lie)))),
    "scan": (1, grad(in_a_scan(lie))),
    "scan twice": (2, lambda x: np.diag(hessian(in_a_scan(lie))(x))),
    "backward": (1, on_the_tape),
    "tape": (2, twice_on_the_tape),
    "Jacobian": (1, lambda x: np.diag(ad.Jacobian(lie, ad.to_tensor(x))[:])),
    "Hessian": (2, lambda x: ad.Hessian(lie, ad.to_tensor(x[:, None]), is_batched=True)[:, 0, 0]),
    "static": (2, in_a_program),
    "if": (1, vmap(grad(branching))),
    "if inside": (1, grad(total(vmap(branching)))),
}


@pytest.mark.parametrize("way", WAYS)
def test_the_rule_is_used(way):
    order, function = WAYS[way]
    assert_close(function(X), [X * X, np.cos(X), -np.sin(X), -np.cos(X)][order])


@pytest.mark.parametrize("way", ["grad", "jvp", "third", "grad of vmap"])
def test_float32_stays_float32(way):
    found = WAYS[way][1](X.astype(np.float32))
    assert found.dtype == np.float32
    assert_close(found, WAYS[way][1](X), 1e-6)


def test_it_stays_one_fused_kernel():
    report = str(jit(vmap(grad(lambda x: lie(x) ** 2))).explain(X))
    assert report.count("Kernel") == 1 and "Not fused" not in report


def test_arguments_without_derivatives_keywords_and_defaults():
    def scaled(function, name, x, factor=2.0, shift=0.0):
        return function(x) * factor + shift

    def rule(function, name, factor, primals, tangents):
        assert name == "a"
        return None, function(primals[0]) * factor * tangents[0] + 5 * tangents[1]

    f = custom_jvp(scaled, nondiff_argnums=(0, 1, 3))
    f.defjvp(rule)
    assert_close(grad(in_a_scan(lambda x: f(np.sin, "a", x)))(X), 2 * np.sin(X))
    assert_close(grad(lambda s: f(np.sin, shift=s, x=1.0, name="a"))(1.0), 5)
    mapped = total(vmap(lambda x: f(np.sin, "a", x, factor=x)))
    assert_close(grad(mapped)(X), X * np.sin(X))


@both_modes
def test_nested_and_integer_results(mode):
    @custom_jvp
    def f(p, n):
        return {"product": p["a"] * p["b"][0] * n, "more": (np.sum(p["a"] > 0.5), p["a"])}

    f.defjvp(lambda p, t: (f(*p), {"product": 7 * t[0]["b"][0], "more": (0, -t[0]["a"])}))

    def g(x):
        found = f({"a": x, "b": [2 * x]}, 3)
        return found["product"] + found["more"][0] * found["more"][1]

    assert_close(mode(g)(X), 12 * np.eye(3))
    assert_close(mode(vmap(g))(X), np.diag([14.0, 13, 13]))


def test_an_array_that_is_edited_after_the_call_keeps_its_value():
    f = custom_jvp(lambda n, x: n * x, nondiff_argnums=0)
    f.defjvp(lambda n, p, t: (f(n, *p), n * t[0]))

    def g(x):
        n = np.arange(3)
        y = f(n, x)
        n[:] = 9
        return y.sum()

    assert_close(grad(g)(X), np.arange(3.0))


def test_a_function_of_plain_arrays_has_any_order():
    f = custom_jvp(lambda n, x: scipy.special.jv(n, x), nondiff_argnums=(0,))
    f.defjvp(lambda n, p, t: (f(n, *p), (f(n - 1, *p) - f(n + 1, *p)) / 2 * t[0]))
    second = grad(jacfwd(lambda x: f(1, x)))
    for found in ([second(x) for x in X], vmap(second)(X), jit(vmap(second))(X)):
        assert_close(found, scipy.special.jvp(1, X, 2))


def test_a_function_of_plain_matrices_is_mapped():
    f = custom_jvp(lambda a: scipy.linalg.inv(np.asarray(a)))
    assert_close(vmap(f)(np.stack([A, A.T])), np.linalg.inv([A, A.T]))


def test_a_dtype_that_depends_on_the_value_is_not_truncated():
    with pytest.raises(TypeError, match="one dtype"):
        vmap(custom_jvp(lambda x: 0 if float(x) < 1 else x))(X)


@both_modes
def test_a_rule_of_plain_arrays_has_one_order(mode):
    f = ruled(scipy.special.j0, lambda x, dx: -scipy.special.j1(np.asarray(x)) * dx)
    assert_close(mode(f)(X), np.diag(-scipy.special.j1(X)))
    with pytest.raises(TypeError, match="higher derivative"):
        mode(mode(f))(X)


def test_a_function_and_a_rule_written_for_numba():
    f = custom_jvp(numba.njit(lambda x: math.exp(x)))
    f.defjvp(numba.njit(lambda p, t: (math.exp(p[0]), math.sin(p[0]) * t[0])))
    assert_close(vmap(f)(X), np.exp(X))
    assert_close(vmap(grad(f))(X), np.sin(X))
    assert_close(grad(grad(f))(0.3), np.cos(0.3))


@both_modes
@pytest.mark.parametrize("tangent", [lambda x, t: t / x**0.5, lambda x, t: x**-0.5 * t])
def test_an_unselected_nan_does_not_leak(mode, tangent):
    f, x = ruled(lambda x: 2 * np.sqrt(x), tangent), np.array([-1.0, 0, 4])

    def selected(x):
        return np.where(x > 0, f(x), x)

    with np.errstate(all="ignore"):
        assert_close(mode(selected)(x), np.diag([1, 1, 0.5]))
        assert_close(vmap(mode(mode(selected)))(x), [0, 0, -1 / 16])


def assigned(x, t):
    out = np.zeros_like(t)
    out[1:] = t[:2] * x[1:]
    out[0] += t[2]
    return out


def running(x, t):
    return scan(lambda carry, pair: (carry * pair[0] + pair[1],) * 2, 0.0, (x, t))[1]


LINEAR = [
    lambda x, t: x * t.sum() - np.mean(t) + sum(t) + 0,
    lambda x, t: A @ t + t @ A + np.dot(x, t) + np.einsum("ij,j,i->i", A, t, x),
    lambda x, t: np.linalg.solve(A + np.diag(x), t),
    lambda x, t: np.where(x > 0.5, t, 0) + np.where(x > 1, -t, t / x) + t * (x > 1),
    lambda x, t: np.stack([t[1], 0.0, t[0] * x[2]]) + np.concatenate([t[1:], np.zeros(1)]),
    lambda x, t: np.cumsum(t) + np.roll(t, 1) + t[::-1] + t[[0, 0, 2]] + t[np.argmax(x)],
    lambda x, t: np.cross(x, t) + np.trace(np.outer(x, t)) + np.pad(np.diff(t), (0, 1)),
    lambda x, t: np.convolve(t, x, "same") + np.tril(np.outer(t, x)).sum(0),
    lambda x, t: 0 * x + np.zeros_like(x) + t.copy(),
    lambda x, t: np.zeros(3),
    lambda x, t: jvp(lambda x: np.tanh(A @ x) * np.cumprod(x) / np.linalg.norm(x), (x,), (t,))[1],
    lambda x, t: jvp(lambda x: lie(x) * np.sort(x).max() * np.linalg.det(A + x), (x,), (t,))[1],
    lambda x, t: jvp(lambda x: running(x, np.sin(x)), (x,), (t,))[1],
    lambda x, t: jvp(grad(total(np.tanh)), (x,), (t,))[1],
    lambda x, t: vmap(np.multiply)(x, t),
    assigned,
    running,
]


@pytest.mark.parametrize("tangent", LINEAR)
def test_linear_rules_are_accepted(tangent):
    f, expected = ruled(np.sin, tangent), jacobian(lambda t: np.asarray(tangent(X, t)), X)
    for found in (jacfwd(f)(X), jacrev(f)(X), vmap(jacrev(f))(X[None])[0]):
        assert_close(found, expected, 1e-9)


@both_modes
def test_a_rule_with_a_loop_is_differentiated_again(mode):
    f = ruled(np.sin, running)
    for inner in (jacfwd(f), jacrev(f)):
        assert_close(mode(inner)(X), jacobian(inner, X), 1e-9)


@both_modes
@pytest.mark.parametrize(
    ("tangent", "error", "message"),
    [
        (lambda x, t: t * t, TypeError, "not linear.*mul"),
        (lambda x, t: x / t, TypeError, "not linear.*div"),
        (lambda x, t: np.sin(t), TypeError, "not linear.*sin"),
        (lambda x, t: np.where(t > 0, t, 0), TypeError, "not linear"),
        (lambda x, t: np.clip(t, -1, 1), TypeError, "not linear"),
        (lambda x, t: lie(t), TypeError, "not linear"),
        (lambda x, t: running(t, t), TypeError, "not linear"),
        (lambda x, t: t + 1, TypeError, "term without a tangent"),
        (lambda x, t: np.cos(x), TypeError, "term without a tangent"),
        (lambda x, t: A @ np.where(x > 1, t, x), TypeError, "term without a tangent"),
        (lambda x, t: np.append(t[1:], 1), TypeError, "term without a tangent"),
        (lambda x, t: scan(lambda c, t: (c + t, c), 1.0, t)[1], TypeError, "term without"),
        (lambda x, t: t if t[0] > 0 else -t, TypeError, "unknown inside a custom_jvp rule"),
        (lambda x, t: t[:2], ValueError, r"shape \(2,\) for a result of shape \(3,\)"),
    ],
)
def test_wrong_rules_raise(mode, tangent, error, message):
    with pytest.raises(error, match=message):
        mode(ruled(np.sin, tangent))(X)


@both_modes
@pytest.mark.parametrize("outer", [lambda f: f, vmap])
@pytest.mark.parametrize(
    "function",
    [
        lambda a: ruled(lambda x: a * x, lambda x, t: t)(a),
        lambda a: ruled(lambda x: a * x, lambda x, t: t)(2.0),
        lambda a: ruled(np.sin, lambda x, t: a * t)(a),
    ],
)
def test_closing_over_a_live_tensor_raises(mode, outer, function):
    with pytest.raises(TypeError, match="closes over"):
        outer(mode(function))(X)


def test_a_missing_rule_or_pair_raises():
    f = custom_jvp(np.sin)
    with pytest.raises(RuntimeError, match="defjvp"):
        grad(f)(1.0)
    f.defjvp(lambda primals, tangents: tangents[0])
    with pytest.raises(TypeError, match="pair"):
        grad(f)(1.0)

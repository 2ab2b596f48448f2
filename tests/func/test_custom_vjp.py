"""`custom_vjp`, against closed forms and finite differences."""

import math
import pickle

import numpy as np
import pytest
import scipy.linalg
import scipy.special
from differences import assert_close, jacobian

from autodiff import TraceError, UnsupportedError, static, to_tensor
from autodiff.func import (
    custom_vjp,
    grad,
    hessian,
    jacfwd,
    jacrev,
    jit,
    jvp,
    scan,
    stop_gradient,
    traceable,
    vjp,
    vmap,
)

X = np.array([0.3, -1.2, 2.0])
BATCH = X + np.arange(4)[:, None] / 7
A = np.array([[4.0, 1, 0], [-1, 3, 1], [0.5, 0, 2]])
ENGINES = pytest.mark.parametrize("engine", [lambda f: f, jit], ids=["eager", "jit"])


def with_rule(function, fwd, bwd, **options):
    custom = custom_vjp(function, **options)
    custom.defvjp(fwd, bwd)
    return custom


def plain(x):
    assert type(x) is np.ndarray
    return x


def plain_sine(x):
    return np.sin(plain(x))


def self_calling(function, save, bwd):
    custom = with_rule(function, lambda x: (y := custom(x), save(x, y)), bwd)
    return custom


TRACEABLE = {
    "saves the slope": with_rule(np.sin, lambda x: (np.sin(x), np.cos(x)), lambda c, g: (c * g,)),
    "saves a tree": with_rule(
        np.sin,
        lambda x: (np.sin(x), {"x": [x], "shape": x.shape, "name": "sine", "none": None}),
        lambda saved, g: [(g * np.cos(saved["x"][0])).reshape(saved["shape"])],
    ),
    "saves a pullback": with_rule(np.sin, lambda x: vjp(np.sin, x), lambda back, g: back(g)),
    "plain fwd": with_rule(plain_sine, lambda x: (plain_sine(x), x), lambda x, g: (g * np.cos(x),)),
    "plain function": self_calling(plain_sine, lambda x, y: np.cos(x), lambda c, g: (g * c,)),
}
BLACK_BOXES = {
    "plain bwd": with_rule(np.sin, lambda x: (np.sin(x), x), lambda x, g: (plain(g) * np.cos(x),)),
    "all plain": with_rule(
        plain_sine,
        lambda x: (plain_sine(x), (np.cos(x), int(x[0] * 100), float(x[0]))),
        lambda saved, g: (plain(g) * saved[0] * (saved[1] == int(saved[2] * 100)),),
    ),
    "saves an object": with_rule(
        plain_sine,
        lambda x: (plain_sine(x), np.diag(np.cos(x)).dot),
        lambda dot, g: (dot(plain(g)),),
    ),
    "saves complex numbers": with_rule(
        plain_sine, lambda x: (plain_sine(x), np.exp(1j * x)), lambda z, g: (z.real * plain(g),)
    ),
}
EVERY = TRACEABLE | BLACK_BOXES


def cubed(sine):
    return lambda x: np.sum(sine(x) ** 3 * np.roll(x, 1))


@pytest.mark.parametrize("name", EVERY)
def test_reverse_mode_under_every_transform(name):
    loss, reference = cubed(EVERY[name]), cubed(np.sin)
    expected = np.array([jacobian(reference, x) for x in BATCH])

    def total(batch):
        return vmap(loss)(batch).sum()

    def looped(batch):
        return scan(lambda carry, x: (carry + loss(x), None), 0.0, batch)[0]

    assert_close(jit(loss)(X), reference(X))
    assert_close(grad(loss)(X), expected[0], 1e-9)
    assert_close(grad(traceable(loss))(X), expected[0], 1e-9)
    assert_close(jacrev(EVERY[name])(X), np.diag(np.cos(X)))
    for function in vmap(grad(loss)), grad(total), grad(looped):
        assert_close(function(BATCH), expected, 1e-9)
        assert_close(jit(function)(BATCH), expected, 1e-9)
    single = jit(grad(loss))(X.astype("f4"))
    assert single.dtype == np.float32
    assert_close(single, expected[0], 1e-6)


@pytest.mark.parametrize("name", EVERY)
def test_the_tape_and_static_programs(name):
    x = to_tensor(X, stop_gradient=False)
    EVERY[name](x).sum().backward()
    assert_close(x.grad.numpy(), np.cos(X))
    with static.program_guard(program := static.Program()):
        x = static.data("x", [3])
        x.stop_gradient = False
        slopes = static.gradients([EVERY[name](x).sum()], [x])
    assert_close(static.Executor().run(program, {"x": X}, slopes)[0], np.cos(X))


@ENGINES
@pytest.mark.parametrize("name", TRACEABLE)
def test_forward_mode_and_higher_orders(name, engine):
    sine, modes = TRACEABLE[name], (jacfwd, jacrev)

    def derivatives(x):
        third = jacfwd(jacrev(jacrev(lambda x: sine(x).sum())))(x)
        return jacfwd(sine)(x), [a(b(cubed(sine)))(x) for a in modes for b in modes], third

    first, seconds, third = engine(derivatives)(X)
    assert_close(first, np.diag(np.cos(X)))
    for second in seconds:
        assert_close(second, jacobian(lambda x: jacobian(cubed(np.sin), x), X), 1e-7)
    assert_close(np.einsum("iii->i", third), -np.cos(X))
    mapped = engine(hessian(lambda x: vmap(sine)(x * BATCH).sum()))(X)
    assert_close(mapped, np.diag(np.sum(-np.sin(X * BATCH) * BATCH**2, 0)))


@ENGINES
@pytest.mark.parametrize("name", BLACK_BOXES)
def test_a_black_box_refuses_forward_mode_and_higher_orders(name, engine):
    def total(x):
        return BLACK_BOXES[name](x).sum()

    with pytest.raises(UnsupportedError, match=r"Forward mode .* only on plain arrays"):
        engine(jacfwd(total))(X)
    with pytest.raises(UnsupportedError, match=r"higher derivative .* only on plain arrays"):
        engine(jacrev(grad(total)))(X)


@ENGINES
def test_what_a_plain_fwd_computed_has_no_higher_derivative(engine):
    def doubled(x):
        y = plain_sine(x)
        x *= 2
        return y, x

    computed = with_rule(plain_sine, lambda x: (plain_sine(x), np.cos(x)), lambda c, g: (g * c,))
    edited = with_rule(plain_sine, doubled, lambda x, g: (g * np.cos(x / 2),))
    for sine in computed, edited:
        assert_close(engine(jacfwd(sine))(X), np.diag(np.cos(X)))
        with pytest.raises(UnsupportedError, match="Save its arguments and results"):
            engine(hessian(lambda x, sine=sine: sine(x).sum()))(X)


@ENGINES
def test_a_solver_whose_adjoint_calls_it_has_every_order(engine):
    def by_lapack(a, b):
        return scipy.linalg.solve(plain(a), plain(b))

    def bwd(saved, g):
        a, x = saved
        adjoint = solve(a.T, g)
        return -np.outer(adjoint, x), adjoint

    def loss(z, solve):
        return np.sum(solve(A + np.outer(z, z), z) ** 2)

    solve = with_rule(by_lapack, lambda a, b: (x := by_lapack(a, b), (a, x)), bwd)
    expected = jacobian(lambda x: jacobian(lambda z: loss(z, by_lapack), x), X)
    for mode in jacrev, jacfwd:
        assert_close(engine(mode(grad(lambda z: loss(z, solve))))(X), expected, 1e-7)


def test_a_saved_value_is_differentiated_where_the_formula_has_kinks():
    def formula(x):
        return np.maximum(x, 0.0) + np.log1p(np.exp(-np.abs(x)))

    softplus = self_calling(formula, lambda x, y: scipy.special.expit(x), lambda s, g: (g * s,))
    assert_close(hessian(lambda x: (1 + x) * softplus(x))(0.0), 1.25)


@ENGINES
def test_a_rule_need_not_be_linear_in_reverse_mode(engine):
    clipped = with_rule(lambda x: x, lambda x: (x, None), lambda _, g: (np.clip(g, -1, 1),))
    assert_close(engine(grad(lambda x: clipped(x) @ X))(X), [0.3, -1, 1])
    shared = engine(grad(lambda w: vmap(lambda x: clipped(w * x) @ X)(BATCH).sum()))(2.0)
    assert_close(shared, np.sum(BATCH * [0.3, -1, 1]))


@pytest.mark.parametrize(
    "change", [lambda g: np.clip(g, -1, 1), lambda g: g + 1, stop_gradient, custom_vjp(np.tanh)]
)
def test_forward_mode_needs_a_linear_rule(change):
    identity = with_rule(lambda x: x, lambda x: (x, None), lambda _, g: (change(g),))
    with pytest.raises(UnsupportedError, match="linear in its cotangent, but it"):
        jvp(identity, (X,), (X,))


@ENGINES
@pytest.mark.parametrize("convert", [lambda x: x, np.asarray], ids=["traceable", "plain"])
def test_trees_fixed_arguments_and_zeros(convert, engine):
    def function(power, weights, x, count, shift=1.0):
        return {"value": weights["a"] * convert(x) ** power * count + shift, "sign": x > 0}

    def bwd(power, saved, g):
        (weights, x, count), g = saved, convert(g["value"])
        return (
            {"a": g @ x**power * count, "b": None},
            g * weights["a"] * power * x ** (power - 1) * count,
            None,
            None,
        )

    custom = with_rule(function, lambda *a: (function(*a), a[1:4]), bwd, nondiff_argnums=(0,))

    def loss(weights, x, shift):
        return custom(3, weights, x, 2, shift=shift)["value"].sum()

    weights, x, shift = engine(grad(loss, (0, 1, 2)))({"a": 0.5, "b": (X, X)}, X, 4.0)
    assert_close(weights["a"], 2 * np.sum(X**3))
    assert_close([x, *weights["b"]], [3 * X**2, 0 * X, 0 * X])
    assert shift == 0


@ENGINES
def test_each_function_runs_once_for_each_sample(engine):
    calls = []

    def logged(name, function):
        def run(*args):
            plain(args[-1])
            calls.append(name)
            return function(*args)

        return run

    sine = with_rule(
        logged("f", np.sin),
        logged("fwd", lambda x: (np.sin(x), np.cos(x))),
        logged("bwd", lambda c, g: (c * g,)),
    )
    for function, names in (sine, ["f"]), (grad(cubed(sine)), ["bwd", "fwd"]):
        mapped = engine(vmap(function))
        mapped(BATCH)
        calls.clear()
        mapped(BATCH)
        examples = [] if engine is jit else names[-1:]
        assert sorted(calls) == sorted(names * len(BATCH) + examples)


@ENGINES
def test_what_is_not_selected_contributes_nothing(engine):
    root = with_rule(np.sqrt, lambda x: (np.sqrt(x),) * 2, lambda y, g: (g / (2 * y),))
    with np.errstate(invalid="ignore"):
        found = engine(grad(lambda x: np.where(x > 0, root(x), x).sum()))(X)
    assert_close(found, [0.5 / 0.3**0.5, 1, 0.5 / 2**0.5])
    log = with_rule(math.log, lambda x: (math.log(x), x), lambda x, g: (float(g) / float(x),))
    branching = traceable(lambda x: log(x) if x > 0 else x)
    assert_close(engine(vmap(grad(branching)))(np.array([2.0, 0.0, -1.0])), [0.5, 1, 1])


def test_a_rule_sees_what_it_captured_at_the_call():
    def total(x):
        scaled = with_rule(lambda x: gain * x, lambda x: (gain * x, None), lambda _, g: (gain * g,))
        result = 0.0
        for gain in (1.0, 2.0, 3.0):  # noqa: B007
            result = result + scaled(x)
        return result

    assert grad(total)(1.0) == jit(grad(total))(1.0) == 6


def test_a_rule_that_would_miss_a_write_is_refused():
    gain = np.ones(1)
    scaled = with_rule(lambda x: gain[0] * x, lambda x: (gain[0] * x, 0), lambda _, g: (g,))

    def writing(x):
        gain[0] = 2.0
        return scaled(x)

    with pytest.raises(TraceError, match="would not see the write"):
        grad(traceable(writing))(1.0)


@ENGINES
@pytest.mark.parametrize("convert", [lambda x: x, float], ids=["traceable", "plain"])
@pytest.mark.parametrize("place", ["out", "saved", "bwd"])
def test_closing_over_a_differentiated_tensor_raises(place, convert, engine):
    def loss(x):
        def factor(here):
            return x if here == place else 1.0

        def fwd(y):
            return convert(y) * factor("out"), factor("saved")

        return with_rule(lambda y: y, fwd, lambda s, g: (convert(g) * s * factor("bwd"),))(x)

    with pytest.raises(TraceError, match=r"closes over a tensor|escaped"):
        engine(grad(loss))(2.0)


def test_a_compiled_gradient_pickles():
    gradient = jit(grad(cubed(TRACEABLE["saves the slope"])))
    assert_close(pickle.loads(pickle.dumps(gradient))(X), jacobian(cubed(np.sin), X), 1e-9)


@pytest.mark.parametrize("convert", [lambda x: x, np.asarray], ids=["traceable", "plain"])
@pytest.mark.parametrize(
    ("answer", "error", "words"),
    [
        (lambda g: g, TypeError, r"Write \(cotangent,\)"),
        (lambda g: (g, g), TypeError, "each of the 1 arguments"),
        (lambda g: (g,), ValueError, "must be nested as"),
        (lambda g: ((g, g[:2]),), ValueError, r"shape \(2,\) for an argument of shape \(3,\)"),
        (lambda g: ((g, "g"),), TypeError, "returned a str"),
        (lambda g: 1 / 0, ZeroDivisionError, "division"),
    ],
)
def test_a_faulty_bwd(answer, error, words, convert):
    total = with_rule(
        lambda xs: sum(xs), lambda xs: (sum(xs), None), lambda _, g: answer(convert(g))
    )
    with pytest.raises(error, match=words):
        grad(lambda x: total((x, x)).sum())(X)


def test_a_missing_or_faulty_fwd():
    sine = custom_vjp(np.sin)
    assert_close(jit(sine)(X), np.sin(X))
    with pytest.raises(RuntimeError, match=r"Give it one with \.defvjp"):
        grad(sine)(1.0)
    sine.defvjp(np.sin, lambda _, g: (g,))
    with pytest.raises(TypeError, match=r"a pair, \(out, saved\)"):
        grad(sine)(1.0)

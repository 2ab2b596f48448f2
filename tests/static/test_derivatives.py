"""The four ways to append a derivative, alone and nested."""

import itertools

import numpy as np
import pytest
from differences import assert_close, jacobian

from autodiff import func, no_grad, static, to_tensor
from autodiff import primitives as p
from autodiff.static import data, forward_grad, gradients, linearize, transpose

X, V = np.array([0.5, -1.0, 2.0]), np.array([3.0, 0.25, -2.0])
M = np.random.default_rng(0).uniform(0.5, 1.5, (2, 3))

MODES = {
    "reverse": lambda y, x, seed=None: gradients(y, x, seed)[0],
    "forward": lambda y, x, seed=None: forward_grad(y, x, seed),
    "linearize": lambda y, x, seed=None: linearize(x, y, seed)[1][0],
    "transpose": lambda y, x, seed=None: transpose(*linearize(x, y)[::-1], seed)[1][0],
}


def test_all_modes_nest_in_any_order(live, run):
    x = live(X)
    found = [np.sin(x) * x]
    for _ in range(3):
        found = [mode(y, x) for y in found for mode in MODES.values()]
    assert_close(run(*found), [-3 * np.sin(X) - X * np.cos(X)] * 64)


def test_seeds_are_differentiable(live, run):
    x, v = live(X), live(V)
    found = [gradients(mode(x * x, x, v), [v, x]) for mode in MODES.values()]
    assert_close(run(*itertools.chain(*found)), [2 * X, 2 * V] * 4)


def test_high_orders_of_a_product(live, run):
    x = live(np.array(0.5))
    found = [x * x * x * x * x * x]
    for _ in range(6):
        found += gradients(found[-1], x)
    assert_close(run(*found), [1 / 64, 6 / 32, 30 / 16, 15, 90, 360, 720])
    assert gradients(found[-1], x) == [None]


@pytest.mark.parametrize("shapes", [((2, 3), (3,)), ((3,), (2, 3)), ((2, 1), (1, 3)), ((2, 3), ())])
def test_third_order_of_a_product_sums_over_broadcast_axes(live, run, shapes):
    random = np.random.default_rng(1)
    a, b = (random.uniform(1, 2, shape) for shape in shapes)
    x, y = live(a), live(b)
    (first,) = gradients((x * y) * (x * y) * x, x)
    found = run(*gradients(gradients(first, y), [x, y]))
    ones = np.ones((2, 3))
    assert_close(found[0], jacobian(lambda a: np.sum(6 * a * a * b * ones), a), 1e-9)
    assert_close(found[1], jacobian(lambda b: np.sum(6 * a * a * b * ones), b), 1e-9)


def test_no_contribution_is_lost(live, run):
    x, w = live(X), live(V)
    y = x * x
    found = [
        *gradients([y, y], x),
        *gradients([y, y + w], x),
        *gradients(y * y, [x, y]),
        *gradients(y, [x, x]),
        *gradients([y, w], x),
        *forward_grad([y, y * w], [x, w], [None, V]),
    ]
    expected = [4 * X, 4 * X, 4 * X**3, 2 * X**2, 2 * X, 2 * X, 2 * X, 2 * X, (2 * X + X**2) * V]
    assert_close(run(*found), expected)


def test_stopped_and_unused_variables(live, run):
    x, unused, stopped = live(X), live(V), live(V)
    stopped.stop_gradient = True
    a = x * x
    cut = a.copy()
    cut.stop_gradient = True
    for mode in MODES.values():
        assert mode(x * stopped, stopped) is None
        assert mode(a, unused) is None
    found = [mode(cut * x, x) for mode in MODES.values()]
    found += gradients(a * x, x, no_grad_set={a})
    assert_close(run(*found), [X**2] * 5)
    assert_close(run(*gradients(found[-1], x)), [2 * X])
    assert_close(run(*gradients(x * unused, x, no_grad_set=[unused.name])), [V])


def test_derivatives_are_recorded_under_no_grad(live, run):
    x = live(X)
    y = x**3
    with no_grad():
        found = [mode(mode(y, x), x) for mode in MODES.values()]
    assert_close(run(*found), [6 * X] * 4)


def test_constants_keep_their_precision(live, run):
    x = live(X)
    (found,) = run(*gradients(x * p.fill_constant_p(0.1, [3], "float64"), x))
    assert found.tolist() == [0.1] * 3


def test_a_captured_tensor_has_a_gradient(live, run):
    weight = to_tensor(V, stop_gradient=False)
    assert_close(run(*gradients(live(X) * weight**2, weight)), [2 * X * V])


def test_what_was_not_selected_contributes_zero(live, run):
    x = live(X)
    y = np.where(x > 0, np.sqrt(x), 0)
    expected = [0.5 / 0.5**0.5, 0, 0.5 / 2**0.5]
    assert_close(run(*(mode(y, x) for mode in MODES.values())), [expected] * 4)


OPERATIONS = {
    "scatter_add": lambda x: p.scatter_add_p(x, x * x, [2, 0, 2], 1),
    "gather on axis 1": lambda x: p.gather_p(x, np.int64([2, 2, 0, 1]), 1),
    "concat with a constant": lambda x: p.concat_p([x, M], -1),
    "split with an unused part": lambda x: p.split_p(x, 3, 1)[1],
    "broadcast to the same shape": lambda x: p.broadcast_p(x, [2, 3]),
    "negative axis": lambda x: x.sum(-1),
    "no axis": lambda x: p.reduce_p(x, []),
    "open slice": lambda x: x[:, 1:],
    "clamped slice": lambda x: p.slice_select_p(x, [1], [-2], [100], [1]),
    "left operand broadcast": lambda x: x[0] * x,
    "matrix by vector": lambda x: x @ x[0],
    "transpose": lambda x: x.T,
    "relu": lambda x: np.where(x > 1, x, 0),
    "softmax": lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True),
}


@pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)
def test_operations_to_second_order(live, run, operation):
    def energy(x):
        return np.sum(operation(x) ** 3)

    x, direction = live(M), M[::-1]
    (first,) = gradients(energy(x), x)
    found = run(first, *(mode(first, x, [direction]) for mode in MODES.values()))
    assert_close(found[0], jacobian(lambda m: float(energy(m)), M), 1e-9)
    curvature = jacobian(func.grad(energy), M)
    assert_close(found[1:], [np.tensordot(curvature, direction)] * 4, 1e-9)


def test_new_seeds_are_ones_until_they_are_fed(program):
    x = data("x", [3])
    x.stop_gradient = False
    (x_dot,), (y_dot, nothing) = linearize([x], [M @ (x * x), to_tensor(X)])
    (y_bar, no_bar), (x_bar,) = transpose([y_dot, nothing], [x_dot], retain_fwd=True)
    assert (x_dot.name, y_bar.name, nothing, no_bar) == ("x_dot", "y_bar", None, None)
    assert linearize(x, x)[0][0].name == "x_dot_2"
    run, matrix = static.Executor().run, 2 * M * X
    for feed, v, w in [({}, np.ones(3), np.ones(2)), ({x_dot: V, "y_bar": X[:2]}, V, X[:2])]:
        forward, backward = run(program, {"x": X, **feed}, [y_dot, x_bar])
        assert_close(forward, matrix @ v)
        assert_close(backward, w @ matrix)


def test_a_stopped_seed_is_transposed_and_fed(program, live, feed, run):
    x = live(X)
    xs_dot, ys_dot = linearize(x, x * x, data("seed", [3]))
    feed[xs_dot[0]] = V
    assert_close(run(*ys_dot, *transpose(ys_dot, xs_dot)[1]), [2 * X * V, 2 * X])


def test_transposing_twice_gives_the_map_back(live, run):
    x = live(X)
    xs_dot, ys_dot = linearize(x, np.tanh(M @ x))
    ys_bar, xs_bar = transpose(ys_dot, xs_dot)
    (again,) = transpose(xs_bar, ys_bar, [V])[1]
    assert_close(run(again), [(M @ V) / np.cosh(M @ X) ** 2])


def test_a_gradient_is_linear_in_its_seed(live, run):
    x, v = live(X), live(V)
    (again,) = transpose(gradients(np.tanh(x) * x, x, v), v)[1]
    assert_close(run(again), [np.tanh(X) + X / np.cosh(X) ** 2])


@pytest.mark.parametrize("retain", [False, True])
def test_tangent_operations_stay_listed_only_if_retained(program, live, retain):
    x = live(X)
    xs_dot, ys_dot = linearize(x, np.sin(x))
    assert "v0_dot: float64[3] = data(default=1)" in str(program)
    transpose(ys_dot, xs_dot, retain_fwd=retain)
    assert ("v0_dot" in str(program)) == retain
    assert "cos(v0)" in str(program)


def foreign():
    with static.program_guard(static.Program()):
        return data("x", [3])


FUNCTIONS = [gradients, forward_grad, linearize, transpose]


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (lambda x: (X, x), TypeError, "must be a variable"),
        (lambda x: (x, 3), TypeError, "must be a variable"),
        (lambda x: (x, [x, None]), TypeError, "must be a variable"),
        (lambda x: ([], x), ValueError, "is empty"),
        (lambda x: (x, foreign()), RuntimeError, "another program"),
        (lambda x: [foreign()] * 2, RuntimeError, "another program"),
        (lambda x: (x, x, foreign()), RuntimeError, "another program"),
        (lambda x: (x, x, [x, x]), ValueError, "2 entries for 1"),
        (lambda x: (x, x, x[1:]), ValueError, r"has shape \(2,\)"),
        (lambda x: (x, x, x.astype("float32")), ValueError, "dtype float32"),
    ],
)
def test_bad_arguments(live, function, arguments, error, message):
    with pytest.raises(error, match=message):
        function(*arguments(live(X)))


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda v: transpose(v * v, v), ValueError, r"mul: its operands at \[0, 1\]"),
        (lambda v: transpose(v @ v, v), ValueError, "not linear in those"),
        (lambda v: transpose(X / v, v), ValueError, r"div: its operands at \[1\]"),
        (lambda v: transpose(np.tanh(v), v), TypeError, "tanh, which is not linear"),
        (lambda v: transpose(np.where(v > 0, v, 0), v), TypeError, "not linear"),
        (lambda v: transpose(v * v.detach(), v), TypeError, "not linear"),
        (lambda v: transpose(v, v.detach()), ValueError, "stopped"),
        (lambda v: transpose(v, v, retain_fwd=1), TypeError, "True or False"),
        (lambda v: linearize(data("n", [3], "int64"), v), TypeError, "no derivative"),
        (lambda v: gradients(-v, v, no_grad_set=[v]), ValueError, "cannot also be a constant"),
        (lambda v: gradients(-v, v, no_grad_set=[3]), TypeError, "must be a variable"),
        (lambda v: gradients(-v, v, no_grad_set={"w"}), ValueError, "no variable named"),
    ],
)
def test_mistakes(live, mistake, error, message):
    with pytest.raises(error, match=message):
        mistake(live(X))

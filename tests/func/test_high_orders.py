"""Many nested derivatives: their values against mpmath, and their growth as a count of nodes."""

import functools
import types

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autodiff
from autodiff import func, static, testing
from autodiff.core.graph import history, trace
from autodiff.core.node import Spec
from autodiff.func import grad, jacfwd, jit, jvp, vmap
from autodiff.tensor import wrap

NAMES = "exp", "log", "sin", "sqrt", "tanh"
EXACT = types.SimpleNamespace(
    **{name: np.frompyfunc(getattr(mpmath, name), 1, 1) for name in NAMES},
    arctan=mpmath.atan,
    where=lambda condition, x, y: x if condition else y,
)
WEIGHTS, LAYER = np.array([0.3, 0.7, 1.1]), np.array([[0.5, -0.3, 0.1], [0.2, 0.9, -0.6]])


def bell(x, m=np):
    return m.exp(m.sin(x)) / (1 + x * x)


FUNCTIONS = {
    "bell": bell,
    "tanh": lambda x, m=np: m.tanh(2 * m.tanh(x)),
    "log and sqrt": lambda x, m=np: m.log(1 + x * x) * m.sqrt(2 - m.sin(x)),
    "powers": lambda x, m=np: (2 + m.sin(x)) ** 2.5 - x**-3 + x**1.3,
    "fraction": lambda x, m=np: 1 / (1 + x / (2 + 1 / (1 + x * x))),
    "arctan": lambda x, m=np: m.arctan(x * x),
    "where": lambda x, m=np: m.where(x > 0, m.sqrt(x) * m.sin(x), m.log(-x)),
    "abs": lambda x, m=np: m.exp(abs(m.sin(-x))),
    "network": lambda x, m=np: m.tanh(LAYER @ m.tanh(WEIGHTS * x)).sum(),
    "product": lambda x, m=np: m.sin(WEIGHTS * x).prod(),
}
TRANSFORMS = {
    "grad": grad,
    "jacfwd": jacfwd,
    "jacrev": func.jacrev,
    "jacobian": func.jacobian,
    "jvp": lambda f: lambda x: jvp(f, (x,), (1.0,))[1],
    "vjp": lambda f: lambda x: func.vjp(f, x)[1](1.0)[0],
}


def nested(function, order, transform=grad):
    for _ in range(order):
        function = transform(function)
    return function


def exact(function, x, order):
    with mpmath.workdps(30):
        return float(mpmath.diff(lambda x: function(x, EXACT), mpmath.mpf(x), order))


def count_nodes(function, shape=()):
    """All that tracing makes, whether or not the result needs them."""
    graph = trace(lambda x: [function(wrap(x)).node], [Spec(shape, np.dtype(float))])
    return graph.inputs[0].scope.count


@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_match_mpmath(name):
    for order in (4, 11):
        with np.errstate(invalid="ignore"):
            found = nested(FUNCTIONS[name], order)(0.7)
        assert_allclose(found, exact(FUNCTIONS[name], 0.7, order), rtol=1e-12)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_twice_the_order_takes_at_most_the_cube_of_two_times_the_nodes(name):
    assert count_nodes(nested(FUNCTIONS[name], 12)) < 8 * count_nodes(nested(FUNCTIONS[name], 6))


@pytest.mark.parametrize("name", TRANSFORMS)
def test_every_transform_compiles_the_tenth_derivative(name):
    tenth, points = nested(bell, 10, TRANSFORMS[name]), np.linspace(-2, 2, 5)
    assert count_nodes(tenth) < 600
    assert_allclose(jit(vmap(tenth))(points), [exact(bell, x, 10) for x in points], rtol=1e-12)


def test_the_sixteenth_derivative_is_one_small_kernel():
    compiled = jit(nested(bell, 16))
    assert_allclose(compiled(0.3), exact(bell, 0.3, 16), rtol=1e-12)
    report = compiled.explain(0.3)
    assert not report.unfused
    assert [kernel.instructions < 1000 for kernel in report.kernels] == [True]


def test_transforms_mix_and_an_argument_may_be_an_array_of_one_entry():
    mixed = func.hessian(jacfwd(vmap(nested(bell, 5))))
    assert_allclose(mixed(np.array([0.3])), [[[[exact(bell, 0.3, 8)]]]], rtol=1e-12, strict=True)
    assert count_nodes(mixed, (1,)) < 1500


def test_each_tangent_counts_and_single_precision_stays_single():
    function = bell
    for step in np.arange(1, 7, dtype=np.float32):
        function = lambda x, f=function, v=step: jvp(f, (x,), (v,))[1]  # noqa: E731
    found = function(np.float32(0.3))
    assert found.dtype == np.float32
    assert_allclose(found, 720 * exact(bell, 0.3, 6), rtol=1e-5)


@pytest.mark.parametrize("x", [1e-200, 1e200])
def test_tangents_of_any_scale(x):
    sixth = nested(np.log, 6, lambda f: lambda y: jvp(f, (y,), (x,))[1])
    assert_allclose(sixth(x), -120, rtol=1e-14)


@pytest.mark.parametrize("transform", [grad, jacfwd])
def test_two_equal_kinks_each_keep_their_limit(transform):
    second = nested(lambda x: abs(x) * abs(x), 2, transform)
    scaled = nested(lambda y: y * y * second(0.0) / 2, 2, transform)
    assert scaled(1.0) == 2


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: np.cos(abs(x)), [0, -1, 0, np.nan, np.nan, np.nan]),
        (lambda x: np.cos(np.hypot(x, 2 * x)), [0, -5, 0, np.nan, np.nan, np.nan]),
        (lambda x: abs(x) * abs(x) * x**3, [0, 0, 0, np.nan, np.nan, np.nan]),
        (lambda x: abs(x) ** 4 + np.exp(x) * abs(x), [0, 0, 0, 24, 0, 0]),
        (lambda x: np.where(x > -1, np.exp(x), np.cos(abs(x))), [1] * 6),
    ],
)
def test_at_a_kink_each_order_is_true_or_nan(function, expected):
    def series(x):  # the low orders too are taken inside all the others
        found = lambda x: (function(x), ())  # noqa: E731
        for _ in range(6):
            found = functools.partial(_one_more, found)
        return found(x)[1]

    assert_array_equal(series(0.0), expected)
    assert_array_equal(vmap(series)(np.zeros(1)), np.transpose([expected]))


def _one_more(function, x):
    slope, earlier = grad(function, has_aux=True)(x)
    return slope, (*earlier, slope)


def test_what_follows_from_an_unknown_limit_is_unknown_too():
    def function(x, y, z):
        return z * y**3 * abs(x + y) * abs(x + y)

    for argnum in (0, 0, 1, 1, 1, 2):
        function = grad(function, argnum)
    assert np.isnan(function(0.0, 0.0, 1.0))  # the true value is 12, and the conventions give 0


@pytest.mark.parametrize("size", [3, 300])
def test_one_direction_in_many_dimensions(size):
    x, direction = np.linspace(0.2, 0.9, size), np.linspace(1, 2, size)
    eighth = nested(bell, 8, lambda f: lambda x: jvp(f, (x,), (direction,))[1])
    expected = [exact(bell, x[at], 8) * direction[at] ** 8 for at in (0, -1)]
    assert_allclose(eighth(x)[[0, -1]], expected, rtol=1e-12)
    assert count_nodes(eighth, (size,)) < 400


def test_parameters_have_gradients_through_a_high_derivative():
    def function(x, p, m=np):
        return m.exp(p[0] * m.sin(x)) / (p[1] + x * x)

    with mpmath.workdps(30):
        expected = [
            float(mpmath.diff(lambda x, *p: function(x, p, EXACT), (0.3, 0.8, 1.5), orders))
            for orders in ((8, 1, 0), (8, 0, 1))
        ]
    slopes = grad(nested(function, 8), 1)
    for each in (slopes, jit(slopes)):
        assert_allclose(each(0.3, np.array([0.8, 1.5])), expected, rtol=1e-12)


@pytest.mark.parametrize("transform", [grad, jacfwd])
def test_an_inner_derivative_leaves_the_outer_variable_alone(transform):
    def function(x):  # both sines have the same value, and only one moves with y
        return nested(lambda y: np.sin(x) * np.sin(y) * np.exp(y), 4, transform)(x)

    expected = exact(lambda x, m: -4 * m.sin(x) ** 2 * m.exp(x), 0.3, 3)
    third = nested(function, 3, transform)
    assert_allclose([third(0.3), jit(third)(0.3)], expected, rtol=1e-13)


def test_what_is_not_selected_is_zero_and_terms_that_cancel_are_not():
    sixth = nested(lambda x: np.where(x > 0, np.sqrt(x) / np.log(x), 1.0) + x**6, 6)
    with np.errstate(all="ignore"):
        assert_array_equal([sixth(-1.0), *jit(vmap(sixth))(np.array([-1.0, 0.0]))], 720)
        assert np.isnan(nested(lambda x: np.sqrt(x) - np.sqrt(x), 5)(0.0))


@pytest.mark.parametrize("scale", [1e-290, 1e290])
def test_an_inner_function_may_have_any_scale(scale):
    sixth = nested(lambda x: np.log(scale * bell(x)) + scale / (scale * (1 + x)), 6)
    expected = exact(lambda x, m: m.log(bell(x, m)) + 1 / (1 + x), 0.3, 6)
    assert_allclose([sixth(0.3), jit(sixth)(0.3)], expected, rtol=1e-12)


def test_the_grouping_of_the_functions_own_sums_is_kept():
    fifth = nested(lambda x: np.sin(x) * x + (1e30 * bell(x) - 1e30 * bell(x + 0.0)), 5)
    assert_allclose(fifth(0.3), exact(lambda x, m: m.sin(x) * x, 0.3, 5), rtol=1e-14)


def test_a_reverse_rule_is_still_followed():
    clipped = func.custom_vjp(lambda x: x)
    clipped.defvjp(lambda x: (x, None), lambda saved, g: (np.clip(g, -1, 1),))
    fifth = nested(lambda x: 5 * clipped(np.sin(x)), 5)
    assert_allclose(fifth(0.3), np.cos(0.3), rtol=1e-15)


def test_find_nan_names_the_operation():
    origin = testing.find_nan(nested(lambda x: np.sqrt(x) * np.sin(x), 4), 0.0)
    assert origin.stage == "forward derivative"
    assert origin.line.startswith(__file__)


def on_the_tape(y, x, order):
    for _ in range(order):
        (y,) = autodiff.grad(y, x, create_graph=True)
    return y


@pytest.mark.parametrize("name", ["bell", "powers", "abs", "network"])
def test_the_tape_shares_terms_too(name):
    x = autodiff.to_tensor(np.array(0.7), stop_gradient=False)
    seventh = on_the_tape(FUNCTIONS[name](x), x, 7)
    eleventh = on_the_tape(2 * seventh, x, 4)
    assert_allclose(eleventh.numpy(), 2 * exact(FUNCTIONS[name], 0.7, 11), rtol=1e-12)
    sizes = [len(history([y.node], lambda node: True)) for y in (seventh, eleventh)]
    assert sizes[1] < 2**4 * sizes[0]


def test_on_the_tape_parameters_hooks_and_kinks_keep_their_meaning():
    x, p = (autodiff.to_tensor(np.array(v), stop_gradient=False) for v in (0.0, 1.5))
    on_the_tape(np.exp(p * x), x, 6).backward()
    assert_allclose([x.grad.numpy(), p.grad.numpy()], [1.5**7, 6 * 1.5**5], rtol=1e-14)
    assert np.isnan(on_the_tape(np.cos(abs(x)), x, 4).numpy())
    third = on_the_tape(np.exp(inner := 2 * x), x, 3)
    inner.register_hook(lambda g: 10 * g)
    assert on_the_tape(third, x, 1).numpy() == 160


def test_a_static_program_shares_terms_too():
    with static.program_guard(program := static.Program()):
        x = static.data("x", [], "float64")
        x.stop_gradient, y = False, None
        for _ in range(12):
            (y,) = static.gradients(bell(x) if y is None else y, x)
    assert len(history([y.node], lambda node: True)) < 5000
    (found,) = static.Executor().run(program, feed={"x": np.array(0.3)}, fetch_list=[y])
    assert_allclose(found, exact(bell, 0.3, 12), rtol=1e-12)

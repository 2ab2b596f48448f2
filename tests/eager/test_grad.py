"""`autodiff.grad`, against closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from autodiff import TraceError, func, grad, no_grad, to_tensor

X = np.array([1.0, 2.0])
V = np.array([3.0, -5.0])


def live(data=X, dtype=None):
    return to_tensor(data, dtype, stop_gradient=False)


def blocked(x):
    a = x * x
    return grad(a * x, x, no_grad_vars={a})


def dependent_inputs(x):
    y = x * x
    return grad(y * x, (x, y))


def repeated(x):
    y = x * x
    return grad([y, y, y + x], x)


def stopped_later(x):
    a = x * x
    early = a * 3
    a.stop_gradient = True
    return grad(early + a * x, x)


def edited_after_use(x):
    w, a = to_tensor(V), x * 1
    y = a * a * w
    w.set_value(X)
    a += 100
    a.detach()[0] = a.numpy()[1] = 7
    return grad(y, x)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda x: grad(x, x), [[1, 1]]),
        (lambda x: grad([x, 3 * x], x, []), [[4, 4]]),
        (lambda x: grad(x * x, x, V), [2 * X * V]),
        (lambda x: grad([x * x, x.sum(), x], x, [to_tensor(V), 2, None]), [2 * X * V + 3]),
        (lambda x: grad([x * x, x.detach(), x > 0], [x]), [2 * X]),
        (blocked, [X**2]),
        (dependent_inputs, [3 * X**2, X]),
        (repeated, [6 * X + 1]),
        (stopped_later, [6 * X + X**2]),
        (edited_after_use, [2 * X * V]),
    ],
)
def test_values(call, expected):
    x = live()
    found = call(x)
    assert type(found) is list
    assert_array_equal([each.numpy() for each in found], expected)
    assert all(each.stop_gradient for each in found)
    assert x.grad is None


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x, y: grad(None, x), TypeError, "outputs must be a tensor"),
        (lambda x, y: grad(y, None), TypeError, "inputs must be a tensor"),
        (lambda x, y: grad([], x), ValueError, "outputs is empty"),
        (lambda x, y: grad(y, ()), ValueError, "inputs is empty"),
        (lambda x, y: grad([y, 1.0], x), TypeError, "found float"),
        (lambda x, y: grad(y, X), TypeError, "found ndarray"),
        (lambda x, y: grad(np.sin, x), TypeError, "func.grad"),
        (lambda x, y: grad(y, x, "ones"), TypeError, "not a str"),
        (lambda x, y: grad(y, x, [V, V]), ValueError, "2 entries for 1"),
        (lambda x, y: grad(y, x, [10]), ValueError, r"shape \(\)"),
        (lambda x, y: grad(y, x, np.ones(3)), ValueError, r"shape \(3,\)"),
        (lambda x, y: grad(y, x, retain_graph=1), TypeError, "retain_graph"),
        (lambda x, y: grad(y, x, create_graph=None), TypeError, "create_graph"),
        (lambda x, y: grad(y, x, allow_unused="yes"), TypeError, "allow_unused"),
        (lambda x, y: grad(y, x, only_inputs=False), ValueError, "only_inputs"),
        (lambda x, y: grad(y, x, no_grad_vars=3), TypeError, "no_grad_vars"),
        (lambda x, y: grad(y, x, no_grad_vars=[X]), TypeError, "no_grad_vars"),
        (lambda x, y: grad(y, x, no_grad_vars=y), ValueError, "outputs or inputs"),
        (lambda x, y: grad(y, x, no_grad_vars=x), ValueError, "outputs or inputs"),
        (lambda x, y: grad(y * 2, y, no_grad_vars=y), ValueError, "outputs or inputs"),
        (lambda x, y: grad(y, [x, live()]), ValueError, "Input 1 .*allow_unused"),
        (lambda x, y: grad(y, x.detach()), ValueError, "stop_gradient=True"),
        (lambda x, y: grad(y, [x, x]), RuntimeError, "duplicate"),
        (lambda x, y: live([1, 2]), TypeError, "no gradient"),
        (lambda x, y: x.__iadd__(1), ValueError, "no_grad"),
        (lambda x, y: x.__setitem__(0, 1), ValueError, "no_grad"),
        (lambda x, y: x.set_value(1.0), ValueError, "shape"),
    ],
)
def test_a_mistake_is_explained_and_leaves_the_graph_usable(call, error, words):
    x = live()
    y = x * x
    with pytest.raises(error, match=words):
        call(x, y)
    assert_array_equal(grad(y, x)[0], 2 * X)


def test_unused_inputs_are_none_when_allowed():
    x = live()
    assert grad(x * 2, [live(), x, x.detach()], allow_unused=True)[::2] == [None, None]


@pytest.mark.parametrize("function", [lambda x: x + x, lambda x: x * x, np.tanh, np.sum])
def test_a_pass_releases_the_graph_unless_told_to_retain_it(function):
    x = live()
    y = function(x)
    kept = grad(y, x, retain_graph=True)
    assert_array_equal(grad(y, x, create_graph=True)[0].numpy(), kept[0])
    assert_array_equal(grad(y, x)[0], kept[0])
    for again in (lambda: grad(y, x), y.backward):
        with pytest.raises(RuntimeError, match="retain_graph=True"):
            again()


def test_only_the_part_between_outputs_and_inputs_is_released():
    x = live()
    a = x * x
    grad(a * 3, a)
    grad(a * 3, a)
    assert_array_equal(grad(a, x)[0], 2 * X)


def test_any_order_through_a_fan_out_even_under_no_grad():
    x = live(0.5)
    y = x * x * x * x * x * x
    with no_grad():
        for expected in (6 / 32, 30 / 16, 15, 90, 360, 720):
            (y,) = grad(y, x, create_graph=True)
            assert (y.item(), y.stop_gradient) == (expected, False)
    assert grad(y, x, allow_unused=True) == [None]


def test_seeds_are_differentiable():
    x, v = live(), live(V)
    (d,) = grad(x * x, x, v, create_graph=True)
    assert_array_equal(grad(d, [v, x], retain_graph=True), [2 * X, 2 * V])
    d.backward()
    assert_array_equal(v.grad, 2 * X)
    assert_array_equal(grad(grad(x + 1, x, v * v, create_graph=True), v)[0], 2 * V)


def test_a_blocked_tensor_stays_in_the_graph_of_the_result():
    x = live()
    a = x * x
    assert_array_equal(grad(grad(a * x, x, no_grad_vars=a, create_graph=True), x)[0], 2 * X)


@pytest.mark.parametrize("create_graph", [False, True])
def test_results_share_nothing(create_graph):
    x, y, v = live(), live(), live(V)
    a, b = grad(x + y, [x, y], v, create_graph=create_graph)
    assert len({a.node.serial, b.node.serial, v.node.serial}) == 3
    a[0] = 0
    assert_array_equal([b.numpy(), v.numpy()], [V, V])


def test_each_gradient_has_its_tensors_dtype():
    x, y = live(dtype="float32"), live()
    assert [each.dtype for each in grad(x * y, [x, y], np.array([1, 2]))] == [x.dtype, y.dtype]


def test_a_negative_zero_seed_is_a_number():
    x = live(0.0)
    assert np.isnan(grad(np.sqrt(x), x, -0.0)[0].item())


def test_a_tensor_with_waiting_writes_can_be_an_input():
    x, y = live(), to_tensor(np.zeros(200))
    for index in range(10):
        y[index] = x[0] * index
    z = y[9] + y.sum()
    assert_array_equal(grad(z, y, retain_graph=True)[0], 1 + np.eye(200)[9])
    assert_array_equal(grad(z, x)[0], [54, 0])


def slope(x, create_graph):
    x.stop_gradient = False
    y = np.sin(x)
    return y + grad(y, x, create_graph=create_graph)[0]


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize(
    "derivative",
    [
        lambda f: func.grad(lambda x: f(x).sum()),
        lambda f: lambda x: func.jvp(f, (x,), (np.ones(2),))[1],
        lambda f: func.vmap(func.grad(f)),
        lambda f: func.grad(lambda x: func.vmap(f)(x).sum()),
        lambda f: func.grad(lambda x: func.jit(f)(x).sum()),
    ],
)
def test_inside_a_transform(derivative, create_graph):
    found = derivative(lambda x: slope(x, create_graph))(X)
    assert_allclose(found, np.cos(X) - create_graph * np.sin(X), rtol=1e-14)


def test_without_values():
    mapped = func.vmap(lambda x: slope(x, False))
    assert_allclose([mapped(X), func.jit(mapped)(X)], [np.sin(X) + np.cos(X)] * 2, rtol=1e-14)


def test_a_tensor_that_escaped_its_transform_is_refused():
    escaped = []
    func.vmap(func.grad(lambda x: escaped.append(x) or x))(X)
    with pytest.raises(TraceError, match="escaped"):
        grad(escaped, escaped)


@pytest.mark.parametrize("size", [2, 1000])
def test_a_squared_abs_curves_at_zero_in_the_input_and_in_the_abs(size):
    x = live(np.zeros(size))
    sizes = abs(x * 3)
    slopes = grad((sizes**2).sum(), [x, sizes], create_graph=True)
    for slope, source, expected in zip(slopes, [x, sizes], [18, 2], strict=True):
        assert_array_equal(grad(slope.sum(), source, retain_graph=True)[0].numpy(), expected)
    sizes.sum().backward()
    assert_array_equal((sizes**2).numpy(), 0)

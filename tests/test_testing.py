"""The checkers, on rules that are wrong on purpose."""

import numpy as np
import pytest

from autodiff import PyLayer, no_grad, to_tensor
from autodiff.testing import double_grad_check, grad_check, triple_grad_check

CHECKERS = {1: grad_check, 2: double_grad_check, 3: triple_grad_check}
X = np.array([0.3, -0.7, 1.1])


def layer(forward, backward):
    class Layer(PyLayer):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return forward(x)

        @staticmethod
        def backward(ctx, cotangent):
            return backward(*ctx.saved_tensor(), cotangent)

    return Layer.apply


def exp_wrong_at(order):
    """exp, whose derivative of that order is 1% too large."""
    if order == 0:
        return lambda x: 1.01 * np.exp(x)
    return layer(np.exp, lambda x, cotangent: cotangent * exp_wrong_at(order - 1)(x))


@pytest.mark.parametrize("wrong", [1, 2, 3, 4])
@pytest.mark.parametrize("order", CHECKERS)
def test_a_wrong_rule_is_found_from_its_order_on(order, wrong):
    check, function = CHECKERS[order], exp_wrong_at(wrong)
    assert check(function, X, raise_exception=False) is (order < wrong)
    if order >= wrong:
        with pytest.raises(RuntimeError, match=f"{check.__name__} failed at order {wrong}"):
            check(function, X)


def test_a_rule_that_drops_its_seed_from_the_graph_is_found():
    function = layer(np.sin, lambda x, cotangent: cotangent.detach() * np.cos(x))
    assert grad_check(function, X)
    with pytest.raises(RuntimeError, match=r"gradient for input 0 .* by y_grads\[0\]"):
        double_grad_check(function, X)


def test_the_error_names_the_output_the_input_and_the_entry():
    wrong = layer(lambda x: 2 * x, lambda x, cotangent: cotangent * np.array([2, 2, 5]))
    message = r"output 1 at entry \(0,\) by input 1 at entry \(2,\) is 5 by the rules, but 2"
    with pytest.raises(RuntimeError, match=message):
        grad_check(lambda a, b: (a * b, wrong(b)[::-1]), [X, X])


@pytest.mark.parametrize(
    "function",
    [
        layer(np.sin, lambda x, cotangent: cotangent * np.nan),
        layer(np.sin, lambda x, cotangent: None),
        lambda x: x * np.nan,
        lambda x: np.where(x > X, np.inf, 0),
        lambda x: x.detach(),
    ],
)
def test_nan_infinity_and_missing_gradients_never_pass(function):
    assert grad_check(function, X, raise_exception=False) is False


def edits_its_argument(x):
    x[0] = x[1] * x[2]
    return x


@pytest.mark.parametrize(
    ("function", "inputs"),
    [
        (lambda x, y: np.tanh(x * y), (X[:2, None], to_tensor(X))),
        (lambda x, unused: [x * x] * 2, [np.float32(X), 2]),
        (lambda x: (x, x > 0, 3.0), X),
        (edits_its_argument, X),
        (np.sin, 0.5),
    ],
)
def test_right_rules_pass(function, inputs):
    with no_grad():
        assert triple_grad_check(function, inputs) is True


def test_seeds_and_tolerances_are_used():
    assert double_grad_check(exp_wrong_at(2), X, y_grads=np.zeros(3))
    assert triple_grad_check(exp_wrong_at(3), X, x_grads_grads=[np.zeros(3)])
    assert grad_check(exp_wrong_at(1), X, rtol=0.02)
    assert grad_check(exp_wrong_at(1), X, atol=0.1)
    assert not grad_check(np.exp, X, eps=0.5, raise_exception=False)


def test_the_inputs_are_left_alone():
    x = to_tensor(X, stop_gradient=False)
    assert double_grad_check(np.sin, x)
    assert x.grad is None
    np.testing.assert_array_equal(x.numpy(), X)


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: grad_check(X, X), TypeError, "takes a function"),
        (lambda: grad_check(np.sin, []), ValueError, "at least one input"),
        (lambda: grad_check(lambda x: None, X), ValueError, "a result"),
        (lambda: grad_check(lambda x: "x", X), TypeError, "returned a str"),
        (lambda: grad_check(np.sin, X, eps=0), ValueError, "eps positive"),
        (lambda: grad_check(np.sin, X, atol=np.nan), ValueError, "finite"),
        (lambda: grad_check(np.sin, X, rtol="1"), TypeError, "rtol must be a number"),
        (lambda: double_grad_check(np.sin, X, [X, X]), ValueError, "y_grads has shapes"),
        (lambda: triple_grad_check(np.sin, X, X, X[:2]), ValueError, "x_grads_grads has shapes"),
    ],
)
def test_mistakes(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()


def test_a_seed_of_one_entry_fits_a_scalar_output():
    assert double_grad_check(lambda x: (x**3).sum(), [np.ones(2)], y_grads=[np.ones(1)])

"""The tape's interface and the function transforms, on variables instead of values."""

import numpy as np
import pytest
from differences import assert_close

import autodiff as ad
from autodiff import func
from autodiff.static import gradients

X = np.array([[0.5, -1.0, 2.0], [0.25, 1.5, -0.75]])


def rows(x):
    return np.tanh(x[:, 1:] * x[:, :1]) + x[:, :2] ** 3


def per_sample(x):
    return rows(x).sum(1, keepdims=True)


def scalar(x):
    return np.sum(rows(x) ** 2)


CALLS = {
    "grad": lambda x: ad.grad(scalar(x), x, create_graph=True)[0],
    "vjp": lambda x: ad.vjp(rows, x, x[:, 1:])[1],
    "vjp at one variable twice": lambda x: ad.vjp(lambda a, b: a * a * b, [x, x])[1][0],
    "jvp": lambda x: ad.jvp(rows, x, x)[1],
    "vhp": lambda x: ad.vhp(scalar, x, x, create_graph=True)[1],
    "Jacobian": lambda x: ad.Jacobian(rows, x)[:],
    "Jacobian, one row": lambda x: ad.Jacobian(rows, x)[2],
    "Jacobian of a 0-d result": lambda x: ad.Jacobian(scalar, x)[:],
    "Jacobian, batched": lambda x: ad.Jacobian(rows, x, is_batched=True)[:],
    "Hessian": lambda x: ad.Hessian(scalar, x)[:],
    "Hessian, batched": lambda x: ad.Hessian(per_sample, x, is_batched=True)[:],
    "jacobian": lambda x: ad.jacobian(rows, x, create_graph=True),
    "hessian": lambda x: ad.hessian(scalar, x, create_graph=True),
    "batch_jacobian": lambda x: ad.batch_jacobian(rows, x, create_graph=True),
    "batch_hessian": lambda x: ad.batch_hessian(per_sample, x, create_graph=True),
    "func": func.jit(func.vmap(func.hessian(lambda row: scalar(row[None])))),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_results_and_their_gradients_agree_with_eager_mode(live, run, call):
    variable, tensor = live(X), ad.to_tensor(X, stop_gradient=False)
    symbolic, known = call(variable), call(tensor)
    found = run(symbolic, *gradients(symbolic**2, variable))
    for array, expected in zip(found, [known, *ad.grad(known**2, tensor)], strict=True):
        assert_close(array, expected.numpy())


def test_a_stopped_variable_has_a_jacobian(live, run):
    x = live(X[0])
    x.stop_gradient = True
    assert_close(run(ad.Jacobian(np.sin, x)[:]), [np.diag(np.cos(X[0]))])


def test_a_large_batch_of_values_may_meet_a_variable(live, run):
    weight, points = live(X[0]), np.linspace(0, 1, 3000).reshape(-1, 3)
    matrix = ad.Jacobian(lambda x: x * x * weight, points, is_batched=True)
    assert_close(run(matrix[:]), [2 * (points * X[0])[:, None] * np.eye(3)])


def test_mixed_samples_raise(live, run):
    with pytest.raises(ValueError, match="mixes samples"):
        run(ad.Jacobian(lambda x: x - x.sum(0), live(X), is_batched=True)[:])


class Double(ad.PyLayer):
    @staticmethod
    def forward(ctx, x):
        return 2 * x


def through_a_hook(x):
    x.register_hook(lambda gradient: 2 * gradient)
    return gradients(x * x, x)


@pytest.mark.parametrize("mistake", [Double.apply, through_a_hook, ad.backward])
def test_what_needs_values_names_custom_jvp(live, mistake):
    with pytest.raises(ad.TraceError, match="custom_jvp"):
        mistake(live(X))

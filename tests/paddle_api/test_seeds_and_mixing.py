"""Seeds as other libraries write them, and the check that a batch's samples stay apart."""

import numpy as np
import pytest
from scipy.sparse.linalg import LinearOperator, lobpcg

import autodiff as ad
from autodiff import func, static

X = np.array([1.0, 2.0, 3.0])


def energy(x):
    return np.sum(x**3)


def on_the_tape(run):
    def gradient(seed):
        x = ad.to_tensor(X, stop_gradient=False)
        found = run(energy(x), x, seed)
        return x.grad if found is None else found[0]

    return gradient


def in_a_program(derive, x=X):
    def gradient(seed):
        with static.program_guard(program := static.Program()):
            variable = static.data("x", np.shape(x), "float64")
            variable.stop_gradient = False
            found = derive(variable, seed)
        return static.Executor().run(program, {"x": x}, found)[0]

    return gradient


def transposed(x, seed):
    xs_dot, ys_dot = static.linearize(x, energy(x))
    return static.transpose(ys_dot, xs_dot, seed)[1]


SEEDED = {
    "backward": on_the_tape(lambda y, x, seed: y.backward(seed)),
    "autodiff.backward": on_the_tape(lambda y, x, seed: ad.backward([y], [seed])),
    "grad": on_the_tape(ad.grad),
    "vjp": lambda seed: ad.vjp(energy, X, seed)[1],
    "jvp": lambda seed: ad.jvp(lambda s: s * 3 * X**2, 1.0, seed)[1],
    "vhp": lambda seed: ad.vhp(lambda s: s * s / 2, 1.0, seed)[1] * 3 * X**2,
    "func.vjp": lambda seed: func.vjp(energy, X)[1](seed)[0],
    "func.jvp": lambda seed: func.jvp(lambda s: s * 3 * X**2, (1.0,), (seed,))[1],
    "func.hvp": lambda seed: func.hvp(lambda s: s * s / 2)(1.0, seed) * 3 * X**2,
    "gradients": in_a_program(lambda x, seed: static.gradients(energy(x), x, seed)),
    "forward_grad": in_a_program(lambda s, seed: static.forward_grad(s * 3 * X**2, s, seed), 1.0),
    "linearize": in_a_program(lambda s, seed: static.linearize(s, s * 3 * X**2, seed)[1], 1.0),
    "transpose": in_a_program(transposed),
}


@pytest.mark.parametrize("way", SEEDED)
@pytest.mark.parametrize("make", [np.array, ad.to_tensor, list])
def test_a_scalar_takes_a_seed_of_one_entry(way, make):
    np.testing.assert_array_equal(np.asarray(SEEDED[way](make([2.0]))), 6 * X**2, strict=True)


@pytest.mark.parametrize("wrap", [lambda f: f, func.jit])
def test_hvp_serves_a_linear_operator(wrap):
    x, product = np.linspace(1, 2, 12), wrap(func.hvp(energy))
    operator = LinearOperator((12, 12), lambda v: product(x, v))
    assert product(x, np.ones((12, 1))).shape == (12, 1)
    np.testing.assert_allclose(operator @ np.eye(12), np.diag(6 * x))
    values, _ = lobpcg(operator, np.ones((12, 1)), tol=1e-6, maxiter=200)
    np.testing.assert_allclose(values, [12])


def test_hvp_names_itself():
    with pytest.raises(TypeError, match=r"^hvp needs .* Sum the result\.$"):
        func.hvp(np.sin)(X, X)


def centred(x):
    return x[:, 1] - x[:, 1].mean()


MIXING = [
    lambda x, big: np.stack([big * x[:, 0], centred(x)], axis=1),
    lambda x, big: np.stack([big * x[:, 1], centred(x)], axis=1),
    lambda x, big: big * x[:, 0] + centred(x),
    lambda x, big: (big * x, centred(x)),
    lambda x, big: x[:, 1] + x[::-1, 0] / big,
]


@pytest.mark.parametrize("mixing", MIXING)
@pytest.mark.parametrize(("dtype", "big"), [("float64", 1e14), ("float64", 1e90), ("float32", 1e6)])
def test_a_large_column_hides_no_mixing(mixing, dtype, big):
    with pytest.raises(ValueError, match="mixes samples"):
        ad.Jacobian(lambda x: mixing(x, big), np.ones((4, 2), dtype), is_batched=True)[:]


@pytest.mark.parametrize("shift", [np.max, np.mean, np.linalg.norm])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("size", [2, 3, 300])
def test_terms_that_cancel_are_no_mixing(shift, dtype, size):
    def softmax(x):
        weights = np.exp(x - shift(x) / 4)
        return weights / weights.sum(axis=1, keepdims=True)

    x = np.random.default_rng(size).normal(size=(size, 3)).astype(dtype)
    p = softmax(x)[:, :, None]
    found = ad.Jacobian(softmax, x, is_batched=True)[:].numpy()
    expected = p * np.eye(3) - p * p.transpose(0, 2, 1)
    np.testing.assert_allclose(found, expected, atol=1000 * np.finfo(dtype).eps)

"""The types, dtypes and ownership of what the transforms return."""

import numpy as np
import pytest

from autodiff.core.handle import wrap
from autodiff.core.node import constant
from autodiff.func import (
    grad,
    hessian,
    hvp,
    jacfwd,
    jacobian,
    jacrev,
    jit,
    jvp,
    value_and_grad,
    vjp,
    vmap,
)
from autodiff.tensor import Tensor

X = np.array([1.0, 2.0])
TRANSFORMS = {
    "grad": lambda f: grad(lambda x: np.sum(f(x))),
    "value_and_grad": lambda f: lambda x: value_and_grad(lambda x: np.sum(f(x)))(x)[1],
    "jvp value": lambda f: lambda x: jvp(f, (x,), (x,))[0],
    "jvp": lambda f: lambda x: jvp(f, (x,), (x,))[1],
    "vjp": lambda f: lambda x: vjp(f, x)[1](x)[0],
    "hvp": lambda f: lambda x: hvp(lambda x: np.sum(f(x)))(x, x),
    "jacfwd": jacfwd,
    "jacrev": jacrev,
    "jacobian": jacobian,
    "hessian": hessian,
    "vmap": vmap,
    "jit": jit,
    "jit of vmap": lambda f: jit(vmap(f)),
}
every_transform = pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("function", [lambda x: x, lambda x: 0.5 * x**2 + 1])
@every_transform
def test_arrays_give_fresh_writable_arrays_of_their_dtype(transform, function, dtype):
    x, transformed = X.astype(dtype), transform(function)
    first, second = transformed(x), transformed(x)
    assert type(first) is np.ndarray
    assert first.dtype == dtype
    assert first.flags.writeable
    assert not np.shares_memory(first, x)
    assert not np.shares_memory(first, second)


@pytest.mark.parametrize("transform", [jit, vmap, lambda f: jit(vmap(f))])
def test_one_result_returned_twice_gives_two_arrays(transform):
    assert not np.shares_memory(*transform(lambda x: [np.sin(x)] * 2)(X))


@pytest.mark.parametrize("transform", [grad, jacfwd, jacrev, hessian, lambda f: jit(grad(f))])
@pytest.mark.parametrize(
    ("x", "kind"),
    [(2.0, np.float64), (2, np.float64), (np.array(2), np.float64), (np.float32(2), np.float32)],
)
def test_a_scalar_gives_a_numpy_scalar_and_an_integer_becomes_a_float(transform, x, kind):
    found = transform(lambda x: x**3)(x)
    assert type(found) is kind
    assert found == 12


@pytest.mark.parametrize("finish", [lambda f: f, jit], ids=["plain", "compiled"])
def test_each_gradient_has_the_dtype_of_its_argument(finish):
    gradients = finish(grad(lambda a, b: np.sum(a * b), (0, 1)))(X.astype("float32"), X)
    assert [gradient.dtype for gradient in gradients] == [np.float32, np.float64]


@pytest.mark.parametrize("live", [False, True])
@every_transform
def test_a_tensor_gives_a_tensor_that_is_live_only_if_it_was(transform, live):
    found = transform(np.sin)(wrap(constant(X, live)))
    assert isinstance(found, Tensor)
    assert found.node.live == live
    np.testing.assert_allclose(found.numpy(), transform(np.sin)(X), rtol=1e-14)


@every_transform
def test_a_captured_live_tensor_gives_a_live_tensor(transform):
    weight = wrap(constant(np.float64(3), live=True))
    assert transform(lambda x: np.sin(weight * x))(X).node.live


@pytest.mark.parametrize("transform", [grad, value_and_grad, jacfwd, hessian, hvp, vmap, jit])
def test_the_name_and_docstring_carry_over(transform):
    def energy(x):
        """Stored work."""

    assert (transform(energy).__name__, transform(energy).__doc__) == ("energy", "Stored work.")

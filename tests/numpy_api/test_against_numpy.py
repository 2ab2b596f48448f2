"""Each expression gives on tensors what it gives on arrays, and has the right derivative."""

import itertools

import numpy as np
import pytest

from autodiff import Tensor, to_tensor
from autodiff.func import jacfwd, jacrev, vmap

DTYPES = [np.float64, np.float32, np.int64, np.bool_]
X = np.random.default_rng(0).uniform(0.5, 2, (2, 3, 4))
MASK = X > 1.2

EXPRESSIONS = """
-x + 2 * x - x / 3 + 1 / x - (+x)
abs(x - 1) * np.sign(x - 1)
np.exp(x) + np.log(x) + np.sin(x) + np.cos(x) + np.tanh(x) + np.sqrt(x)
np.square(x) + np.reciprocal(x)
x**0 + x**1 + x**2 + x**3 + x**-1 + x**0.5 + x**1.5 + x**0.3 + x**40 / 1e12
x**x + 2**x + X**x + x**X
np.float_power(x, 3)
np.add(x, 1, dtype=np.float64, where=True)
np.multiply.outer(x[0], x[1, 0])
np.add.reduce(x)
np.where(x > 1, x, 0)
np.where(MASK, 1, x[0])
np.where(x[0, 0] - 1, x, X)
x * ((x > 1) & (x <= 1.5) | ~(x >= 0.7) ^ (x != 1) ^ (x == x) & (x < 1.9))
x.sum()
x.sum(-1)
x.sum((0, 2), keepdims=True)
np.sum(x, 1, None, None, True)
x.sum(())
x[:0].sum(0)
x[0, 0, 0].sum(0)
x.reshape(-1, 4)
x.reshape((4, 6), order="F")
np.reshape(x, 24)
x.ravel() + x.T.ravel() + x.flatten("F")
x.mT
x.transpose(1, -1, 0)
np.transpose(a=x, axes=(2, 0, 1))
x.swapaxes(0, -1)
np.broadcast_to(x[:, :1], (5, 2, 3, 4))
np.stack([x, X, 2 * x], -1)
np.stack([x[0, 0, 0], 1])
np.stack(x, 1)
np.concatenate([x, X[:, :1]], axis=-2)
np.concatenate([x, x[0]], axis=None)
np.concatenate([x[0, 0], [x[1, 1, 1], 3]])
np.split(x, 2, -1)[1]
np.split(x, [1, -1, 9], 2)[1]
np.split(x, [3, 1], 2)[1]
x[0, 0] @ x[1, 1]
x[0] @ x[1, 1]
x[0, :, 0] @ x
X @ x[0, 0]
x @ x[0].T
x[:, None] @ x.mT
x[:1] @ x.mT
x[:1] @ x[1:].mT
x[..., :0] @ x[..., :0].mT
np.dot(x, x.mT)
np.dot(x, x[0, 0])
x[0, :, 0].dot(x)
np.dot(x, 2)
x.copy() + np.zeros_like(x) + np.ones_like(x, shape=4) + np.copy(x)
x.astype(np.int64) * x
x * np.size(x) * np.ndim(x) * np.shape(x)[1] * np.size(x, -1)
x[1]
x[-1, -2, -3]
x[np.int32(1), ::-1, 1::2]
x[..., None, 2]
x[None, :, 5:, -9:9]
x[:, -9::-1]
x[()]
x[[1, 0, 1]]
x[[]]
x[:, [[0, -1], [2, 2]]]
x[:, [0, 2], [1, 3]]
x[[0, 1], :, [1, 3]]
x[1, :, [1, 3]]
x[:, 1, [1, 3]]
x[:, [1, 2], ..., [1, 3]]
x[:, [1, 2], None, [1, 3]]
x[np.ix_([0, 1], [2], [3, 0, 0])]
x[np.array(1), np.array([1], np.uint8)]
x[MASK]
x[:, MASK[0]]
x[MASK[..., 0], 1:]
x[[True, False], :, [0, 2]]
x[True]
x[:, False]
x[0, 0, 0][None]
x[0, 0][(x[1, 1] > 1).astype(np.int64)]
x[(x[0, 0, 0] > 1).astype(np.int64), :, (x[0, 0] > 1) * -2]
""".strip().splitlines()


def evaluate(expression):
    return eval(f"lambda x: {expression}")


def assert_same(tensor, expected):
    assert isinstance(tensor, Tensor)
    assert (tensor.shape, tensor.dtype) == (expected.shape, expected.dtype)
    tolerance = 8 * np.finfo(expected.dtype).eps if expected.dtype.kind == "f" else 0
    np.testing.assert_allclose(tensor.numpy(), expected, rtol=tolerance)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_values_shapes_and_dtypes(expression, dtype):
    function, x = evaluate(expression), X.astype(dtype)
    assert_same(function(to_tensor(x, stop_gradient=False)), function(x))


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_the_same_without_values(expression):
    function, batch = evaluate(expression), np.stack([X, X[::-1]])
    expected = np.stack([function(x) for x in batch])
    assert_same(vmap(function)(to_tensor(batch)), expected)


@pytest.mark.parametrize("mode", [jacrev, jacfwd])
@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_derivatives(expression, mode):
    function = evaluate(expression)
    steps = 1e-6 * np.eye(X.size).reshape(-1, *X.shape)
    slopes = np.stack([(function(X + step) - function(X - step)) / 2e-6 for step in steps], -1)
    expected = slopes.reshape(slopes.shape[:-1] + X.shape)
    np.testing.assert_allclose(mode(function)(X), expected, rtol=1e-6, atol=1e-7)


BINARY = [
    *[np.add, np.subtract, np.multiply, np.divide, np.power, np.float_power],
    *[np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal],
    *[np.bitwise_and, np.bitwise_or, np.bitwise_xor],
    *[np.logical_and, np.logical_or, np.logical_xor],
]
UNARY = [
    *[np.negative, np.positive, np.absolute, np.sign, np.square, np.reciprocal],
    *[np.invert, np.logical_not, np.sum],
]


def compare(function, operands, tensors):
    with np.errstate(all="ignore"):
        try:
            expected = function(*operands)
        except TypeError:
            with pytest.raises(TypeError, match=function.__name__):
                function(*tensors)
        else:
            widened = expected.astype(np.int64) if expected.dtype == np.int8 else expected
            assert_same(function(*tensors), widened)


@pytest.mark.parametrize("function", [*BINARY, np.matmul, np.dot])
def test_promotion_of_two_arrays(function):
    for first, second in itertools.product(DTYPES, repeat=2):
        x, y = np.array([0, 3, -2, 0], first), np.array([0, 0, 5, 2], second)
        compare(function, (x, y), (to_tensor(x), to_tensor(y)))
        compare(function, (x, y), (x, to_tensor(y)))


@pytest.mark.parametrize("function", BINARY)
def test_promotion_with_a_scalar(function):
    scalars = [2.0, 3, True, np.float64(2), np.float32(2), np.int64(2)]
    for dtype, scalar in itertools.product(DTYPES, scalars):
        x = np.array([0, 3, 2], dtype)
        compare(function, (x, scalar), (to_tensor(x), scalar))
        compare(function, (scalar, x), (scalar, to_tensor(x)))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("function", UNARY)
def test_promotion_of_one_array(function, dtype):
    x = np.array([1, -3, 2, -1], dtype)
    compare(function, [x], [to_tensor(x)])


@pytest.mark.parametrize("dtype", [np.int64, np.bool_])
def test_integers_become_float64_where_a_function_needs_floats(dtype):
    assert_same(np.sin(to_tensor(np.ones(2, dtype))), np.sin(np.ones(2)))


def test_a_narrow_integer_array_leaves_float32_alone():
    x, small = np.ones(2, np.float32), np.ones(2, np.int8)
    assert_same(to_tensor(x) * small, x * small)


def test_integer_powers_are_exact():
    assert (to_tensor(3) ** 39).item() == 3**39
    assert vmap(lambda n: 3**n)(np.array([0, 39])).tolist() == [1, 3**39]


def test_forward_operations_warn_as_numpy_does():
    with pytest.warns(RuntimeWarning, match="divide by zero"):
        np.log(to_tensor([0.0]))

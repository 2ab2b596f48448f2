"""Functions that move entries agree with NumPy, eagerly, batched, compiled and differentiated."""

import numpy as np
import pytest

from autodiff import Tensor, TraceError, UnsupportedError, to_tensor
from autodiff.func import grad, hessian, jacfwd, jacrev, jit, vmap

X = np.random.default_rng(0).uniform(0.5, 2, (2, 3, 4))
INDEX = np.array([[[3, 0, 0], [1, -1, 2], [2, 2, 2]]])
sliding_window_view = np.lib.stride_tricks.sliding_window_view

# Each is affine in x.
EXPRESSIONS = """
np.take(x, [[0, -1], [5, 5]])
x.take(1, axis=-1)
x.take((0, 9, -7), 1, None, "wrap")
np.take(x, [0, 9, -7], 1, mode="clip")
np.take(x, [], 1)
np.take_along_axis(x, INDEX, 2)
np.take_along_axis(x[:, :1], INDEX, -1)
np.take_along_axis(x, np.array([7, 7, 0]), None)
x.compress([True, False, True], 1)
np.extract(X > 1, x)
np.roll(x, 5)
np.roll(x, (1, -6, 2), (0, 2, 2))
np.roll(x, 4, (1, 2))
np.roll(x[:0], 1, 0)
np.flip(x) + np.flip(x, (0, -1)) + np.fliplr(x) + np.flipud(x)
np.stack([np.rot90(x, k, (2, 0)) for k in (1, 3, -1)])
np.rot90(x, 2) + np.rot90(x, 4)
np.pad(x, 1)
np.pad(x, (0, 2), constant_values=x[0, 1, 2])
np.pad(x[0], [(1, 2), (2, 0)], constant_values=x[1, :2, :2])
np.pad(x[0], [[1], [2]], constant_values=(x[1, 0, 0], 3))
np.pad(x, (2, 1), "edge")
np.pad(x[0], (7, 2), "reflect")
np.pad(x[:1, 0], 3, "reflect")
np.pad(x[0], (2, 9), "symmetric")
np.pad(x[0, 0], (5, 70), "wrap")
np.tile(x, 2)
np.tile(x[0], (2, 1, 3))
np.tile(x[0, 0, 0], (0, 2))
np.repeat(x, 2)
x.repeat(3, -2)
np.repeat(x, [2, 0, 3], 1)
np.repeat(x[0, 0, 0], 2)
np.broadcast_arrays(x[0, 0], X, x[:, :1])[2]
np.moveaxis(x, (0, 1), (-1, 0))
np.rollaxis(x, 2, 1).ravel() + np.rollaxis(x, 0, 3).ravel() + np.rollaxis(x, 0, -1).ravel()
np.permute_dims(x, (1, 0, 2))
x[:1, :, :1].squeeze() + np.squeeze(x[:1, :, :1], 0)
np.expand_dims(x, (0, -1))
np.atleast_1d(x[0, 0, 0])
np.atleast_2d(1, x[0, 0])[1]
np.atleast_3d(x[0, 0]) + np.atleast_3d(x[0].T.T[:1])
np.vstack([x[0], x[1, 0], [1, 2, 3, x[0, 0, 0]]])
np.hstack([x[0, 0], 1.0, x[1, 1, 1]])
np.hstack([x, x[:, :1]])
np.dstack([x[0], X[1]])
np.column_stack([x[0], x[1, :, 0]])
np.block([[x[0], x[1, :, :1]], [x[1, 0], x[0, 0, 0]]])
np.block([x, x])
np.concat([x, x], axis=1)
np.append(x, 1) + np.append(X, x[0, 0, 0])
np.append(x, x[:1], 0)
np.insert(x, 3, x[0, 0])
np.insert(x[0], 1, x[1, :, 0], 1)
np.insert(x[0], [1], x[1, :, :2], 1)
np.insert(x[0], [4, 0, 0], x[1, 0, :3], -1)
np.insert(x, slice(0, 3, 2), 7, 1)
np.insert(x, [], 7, 1)
np.delete(x, [0, -2, 9])
np.delete(x, slice(1, None, 2), 2)
np.delete(x, [True, False, False], 1)
np.array_split(x, 3, 2)[1]
np.hsplit(x, 3)[1] + np.vsplit(x, 2)[1] + np.dsplit(x, [1])[0]
np.diag(x[0, 0]) + np.diag(x[0, 0, :2], -2) + np.diagflat(x[0, :1, :3], 1)
np.diag(x[0], 1)
np.diag(x[0, 0, :1])
np.diag(x[0], 7)
np.diagonal(x, -1, 2, 1)
x.diagonal()
np.linalg.diagonal(x, offset=1) + np.linalg.trace(x)[:, None]
np.trace(x[0]) + x.trace(1, 1, 2)
np.tril(x, 1) + 2 * np.triu(x, -1) + np.triu(x)
np.tril(x[0, 0])
np.stack(np.meshgrid(x[0, 0], X[0, :, 0], x[:, 0, 0]))
np.meshgrid(x[0, 0], x[1], indexing="ij", sparse=True)[1]
np.linspace(x[0, 0, 0], 3, 5)
np.linspace(x[0], x[1, 0], 4, endpoint=False, axis=-1)
np.linspace(0, x[0, 0], 1)
np.linspace(x[0, 0], 1, 3, retstep=True)[1]
sliding_window_view(x, (2, 2), (1, 2))
sliding_window_view(x.ravel(), 20)
np.full_like(x, x[0, 0]) + np.full_like(x, 2, shape=4) + np.ones_like(x, order="C")
np.full((2, 4), x[0, 0], like=x)
np.array([[x[0, 0, 0], 1], [2, x[1, 1, 1]]], like=x)
np.array(x[0], np.float64, ndmin=3, like=x) + np.asarray(x, like=x)
np.ascontiguousarray(x.T, like=x)
x + np.zeros(4, like=x) + np.ones((3, 1), int, like=x) + np.arange(1, 9, 2, like=x)
x[0] + np.eye(3, 4, k=1, like=x) + np.identity(4, like=x)[1] + np.tri(3, 4, like=x)
x.real + x.imag + x.conjugate()
x.T.flat[5] + x.flat[-1] + x.T.flat[2:9] + sum(x[0].flat)
""".strip().splitlines()
if hasattr(np, "unstack"):
    EXPRESSIONS += ["np.unstack(x, axis=1)[2]", "np.unstack(x[0, 0])[1]"]

PROGRAMS = """
np.put(y.T, [0, -1, 7, 7], x[0, 0, :3])
y.put(30, x[0, 0, 0], mode="wrap")
np.put_along_axis(y, INDEX, x[..., :3], 2)
np.fill_diagonal(y[1], x[0, 0, :2])
np.fill_diagonal(y.reshape(8, 3), 5, wrap=True)
np.copyto(y[0], x[1, 0]); np.copyto(y[1], 2)
np.copyto(y, x[0, 0], where=X > 1)
y.T.flat[5] = x[0, 0, 0]; y.flat[10:15] = x[1, 1, :2]
y[0].flat = x[1, 0, :3]
np.flip(y, 1)[0, 0] = x[1, 1]; np.rot90(y)[0] *= 2
np.moveaxis(y, 0, 2)[1] = 0; np.rollaxis(y, 2)[0] *= 3
np.squeeze(y[:1])[0] = 0; np.expand_dims(y, 1)[1, 0, 2] = 1
np.atleast_2d(y[0, 0], y)[0][0, 1] = 9; np.atleast_1d(y)[1] = 0
np.hsplit(y, 3)[1][...] = 0; np.array_split(y, 3, 2)[2][0] = 1
np.asarray(y, like=y)[0] = 0; np.array(y, like=y)[1] = 0; y.real[1, 1] = 4
v = np.diag(y[0]); y[0, 1] = x[1, 0]; y = v
v = sliding_window_view(y, 2, 2); y[0, 1] = x[1, 0]; y = v
for v in (np.roll(y, 0), np.tile(y, 1), np.pad(y, 0), np.meshgrid(y)[0], np.diag(y[0, 0])): v[0] = 0
y = np.zeros_like(x[0, 0, 0]); y[...] = x[1, 1, 1]
""".strip().splitlines()
CASES = [f"y = {expression}" for expression in EXPRESSIONS] + PROGRAMS


def as_function(program):
    code = compile(program, "<string>", "exec")

    def function(x):
        names = {**globals(), "x": x, "y": x * 1}
        exec(code, names)
        return names["y"]

    return function


def assert_same(found, expected):
    assert isinstance(found, Tensor)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    tolerance = 8 * np.finfo(expected.dtype).eps if expected.dtype.kind == "f" else 0
    np.testing.assert_allclose(found.numpy(), expected, rtol=tolerance)


@pytest.mark.parametrize("program", CASES)
def test_values_shapes_and_dtypes(program):
    function = as_function(program)
    for dtype in (np.float64, np.float32, np.int64):
        x = (X * 9).astype(dtype)
        assert_same(function(to_tensor(x)), function(x))
        batch = np.stack([x, x[::-1]])
        assert_same(vmap(function)(to_tensor(batch)), np.stack([function(x) for x in batch]))


def matrix_of(function):
    units = np.eye(X.size).reshape(-1, *X.shape)
    return np.stack([np.ravel(function(unit) - function(0 * unit)) for unit in units], -1)


@pytest.mark.parametrize("program", CASES)
def test_first_and_second_derivatives(program):
    function = as_function(program)
    matrix = matrix_of(function)
    for mode in (jacrev, jacfwd):
        np.testing.assert_allclose(mode(function)(X).reshape(matrix.shape), matrix, atol=1e-14)
    found = hessian(lambda x: np.sum(function(x) ** 3))(X).reshape(X.size, X.size)
    np.testing.assert_allclose(found, 6 * matrix.T * np.ravel(function(X)) @ matrix, atol=1e-10)


@pytest.mark.parametrize("start", range(0, len(CASES), 8))
def test_compiled_values_and_gradients(start):
    def everything(x):
        return np.concatenate([as_function(each)(x) for each in CASES[start:][:8]], axis=None)

    def both(x):
        return everything(x), grad(lambda x: np.sum(everything(x) ** 2))(x)

    batch = np.stack([X, X[::-1]])
    values, gradients = jit(vmap(both))(batch)
    expected = np.stack([everything(x) for x in batch])
    np.testing.assert_allclose(values, expected, rtol=1e-14)
    np.testing.assert_allclose(
        gradients.reshape(2, -1), 2 * expected @ matrix_of(everything), rtol=1e-12
    )


@pytest.mark.parametrize(
    "program",
    [
        "y = np.take(x, (x[0, 0] * 3).astype(int))",
        "y = np.take(x, (x[0, 0] * 9).astype(int) - 9, 1, mode='wrap')",
        "y = np.take_along_axis(x, (x * 2).astype(int), 2)",
        "np.put(y, (x[0, 0] * 3).astype(int), x[1, 1])",
        "y.sort(1)",
        "y[x > 1] = 0",
        "y[:, x[0] > 1] = x[:, 0, :1]",
        "y[1, :, x[0, 0] > 1] = x[0, :, 0]",
        "y[None, ..., x[0, 0] > 1] = x[0, 0, 0]",
        "y.T[x[0, 0] > 1, 1:] = x[0, :2, :2]",
        "y[x[0, 0, 0] > 1] = x[0]",
    ],
)
def test_positions_that_depend_on_unknown_values(program):
    function, batch = as_function(program), np.stack([X, X[::-1], 2.5 - X])
    assert_same(vmap(function)(to_tensor(batch)), np.stack([function(x) for x in batch]))


@pytest.mark.parametrize(
    "expression",
    """
    np.flatnonzero(x > 1).tolist(), np.argwhere(x > 1).tolist(), x.nonzero()[1].tolist()
    np.array_equal(x, X), np.array_equal(x, X[0]), np.array_equal(x, x + 1)
    np.array_equal(x * np.nan, X * np.nan), np.array_equal(x * np.nan, X * np.nan, True)
    np.result_type(x, 1), np.result_type(x.astype("f4"), 1.0), np.can_cast(x, "f4")
    np.iscomplexobj(x), np.isrealobj(x), np.isreal(x).tolist(), np.common_type(x)
    np.shares_memory(x, x.T), np.shares_memory(x[0], x[1]), np.may_share_memory(x, x + 1)
    np.linspace(-x[0, 0, 0], 3, 9, dtype=int).tolist(), int(round(x[0, 0, 0])), len(x.flat)
    """.strip().splitlines(),
)
def test_queries(expression):
    function = as_function(f"y = {expression.strip()}")
    assert function(to_tensor(X, stop_gradient=False)) == function(X)


@pytest.mark.parametrize(
    ("program", "error", "message"),
    [
        ("np.pad(x, 1, 'mean')", UnsupportedError, "mode='mean'"),
        ("np.pad(x, 1, 'reflect', reflect_type='odd')", UnsupportedError, "reflect_type='odd'"),
        ("np.pad(x, 1, 'edge', constant_values=1)", ValueError, "constant_values"),
        ("np.pad(x, -1)", ValueError, "negative"),
        ("np.take(x, 24)", IndexError, "out of range"),
        ("np.take(x, [0.5])", IndexError, "float64"),
        ("np.take_along_axis(x, INDEX[0], 0)", ValueError, "as many axes"),
        ("np.take_along_axis(x, INDEX, 0)", IndexError, "broadcast"),
        ("np.repeat(x, -1)", ValueError, "negative"),
        ("np.block([[x], x])", ValueError, "depths"),
        ("np.diag(x)", ValueError, "one or two axes"),
        ("np.diag(y[0])[0] = 1", ValueError, "read-only"),
        ("sliding_window_view(x, 2, 0, writeable=True)", UnsupportedError, "writeable="),
        ("np.zeros_like(x, order='Z')", ValueError, "not 'Z'"),
        ("np.copyto(np.zeros(4), x[0, 0])", TraceError, "drop"),
        ("np.full_like(X, x[0, 0, 0])", TraceError, "drop"),
        ("np.arange(x[0, 0, 0], like=x)", TraceError, "drop"),
        ("y.flat[24]", IndexError, "out of range"),
    ],
)
def test_mistakes(program, error, message):
    with pytest.raises(error, match=message):
        as_function(program)(to_tensor(X, stop_gradient=False))

"""The 18 public primitives: values, derivatives, and what they refuse."""

import differences
import numpy as np
import pytest
from differences import assert_close

from autodiff import primitives as p
from autodiff.core.errors import UnsupportedError
from autodiff.core.handle import Handle
from autodiff.func import jacfwd, jacrev, jit, vmap

X = np.random.default_rng(0).uniform(0.5, 2, (2, 6))
Y = X[::-1] + 1


def joined(parts):
    return np.concatenate([part * (at + 1) for at, part in enumerate(parts[::-1])], -1)


def assigned(x):
    result = x.copy()
    result[:, -2:] = x[:, :2] ** 2
    return result


def scattered(x):
    result = x.copy()
    np.add.at(result, (slice(None), [5, 0, 5]), x[:, :3] ** 2)
    return result


ROWS = [
    ("reshape_p", lambda x: p.reshape_p(x, [3, 1, 4]), lambda x: x.reshape(3, 1, 4)),
    (
        "broadcast_p",
        lambda x: p.broadcast_p(x[:, :1], shape=(2, 2, 3)),
        lambda x: np.tile(x[:, :1], (2, 1, 3)),
    ),
    ("broadcast_p", lambda x: p.broadcast_p(x, [2, 6]), np.copy),
    ("reduce_p", lambda x: p.reduce_p(x, [-1]), lambda x: x.sum(-1)),
    ("reduce_p", lambda x: p.reduce_p(x, axis=[0], keepdim=True), lambda x: x.sum(0)[None]),
    ("reduce_p", lambda x: p.reduce_p(x, [1, 0]), np.sum),
    ("reduce_p", lambda x: p.reduce_p(x, []), np.copy),
    ("transpose_p", lambda x: p.transpose_p(x, axis=[-1, 0]), np.transpose),
    ("split_p", lambda x: joined(p.split_p(x, 3, -1)), lambda x: joined(np.hsplit(x, 3))),
    ("split_p", lambda x: p.split_p(x, num_or_sections=[1, 0, 5], axis=1)[2], lambda x: x[:, 1:]),
    ("split_p", lambda x: p.split_p(x, 2)[1], lambda x: x[1:]),
    ("concat_p", lambda x: p.concat_p([x, x]), lambda x: np.vstack([x, x])),
    (
        "concat_p",
        lambda x: p.concat_p([Y.astype(x.dtype), x], axis=-1),
        lambda x: np.hstack([Y.astype(x.dtype), x]),
    ),
    ("slice_select_p", lambda x: p.slice_select_p(x, [1], [1], [99], [2]), lambda x: x[:, 1::2]),
    (
        "slice_select_p",
        lambda x: p.slice_select_p(x, axis=[-1, 0], starts=[-2, 1], ends=[-99, 2], strides=[-2, 1]),
        lambda x: x[1:, -2::-2],
    ),
    ("slice_select_p", lambda x: p.slice_select_p(x, [1], [-99], [3], [-1]), lambda x: x[:, :0]),
    (
        "slice_assign_p",
        lambda x: p.slice_assign_p(x, x[:, :2] ** 2, [1], [-2], [99], [1]),
        assigned,
    ),
    ("gather_p", lambda x: p.gather_p(x, [5, -6, 5], 1), lambda x: x[:, [5, 0, 5]]),
    ("gather_p", lambda x: p.gather_p(x, index=np.int32([1]), axis=-2), lambda x: x[1:]),
    ("gather_p", lambda x: p.gather_p(x, [], 0), lambda x: x[:0]),
    (
        "scatter_add_p",
        lambda x: p.scatter_add_p(x, x[:, :3] ** 2, np.int64([5, 0, -1]), axis=-1),
        scattered,
    ),
    ("add_p", lambda x: p.add_p(x, x[0]), lambda x: x + x[0]),
    ("sub_p", lambda x: p.sub_p(1, x), lambda x: 1 - x),
    ("mul_p", lambda x: p.mul_p(x, y=x), np.square),
    ("div_p", lambda x: p.div_p(x[0], x[1]), lambda x: x[0] / x[1]),
    ("sqrt_p", p.sqrt_p, np.sqrt),
    ("tanh_p", p.tanh_p, np.tanh),
    ("matmul_p", lambda x: p.matmul_p(x.T, x), lambda x: x.T @ x),
    (
        "matmul_p",
        lambda x: p.matmul_p(x[:, :2, None], x[:, None]),
        lambda x: x[:, :2, None] @ x[:, None],
    ),
    (
        "fill_constant_p",
        lambda x: p.fill_constant_p(value=0.1, shape=[2], dtype=x.dtype),
        lambda x: np.full(2, 0.1, x.dtype),
    ),
]

REFUSED = [
    (ValueError, "12 entries", lambda x: p.reshape_p(x, [5])),
    (ValueError, "cannot be negative", lambda x: p.reshape_p(x, [-1, 3])),
    (TypeError, "must be an integer", lambda x: p.reshape_p(x, [2.0, 6])),
    (ValueError, "Cannot broadcast", lambda x: p.broadcast_p(x, [6])),
    (ValueError, "Cannot broadcast", lambda x: p.broadcast_p(x, [4, 6])),
    (TypeError, "must be a list", lambda x: p.reduce_p(x, 0)),
    (ValueError, "out of bounds", lambda x: p.reduce_p(x, [2])),
    (ValueError, "twice", lambda x: p.reduce_p(x, [1, -1])),
    (ValueError, "all 2 axes", lambda x: p.transpose_p(x, [0])),
    (ValueError, "Cannot split", lambda x: p.split_p(x, 4, 1)),
    (ValueError, "Cannot split", lambda x: p.split_p(x, 0)),
    (ValueError, "Cannot split", lambda x: p.split_p(x, [2, 3], 1)),
    (ValueError, "cannot be negative", lambda x: p.split_p(x, [7, -1], 1)),
    (ValueError, "Cannot join", lambda x: p.concat_p([x, x.T])),
    (ValueError, "Cannot join", lambda x: p.concat_p([x, x[0]])),
    (ValueError, "Cannot join", lambda x: p.concat_p([x, x[:, 0]], 1)),
    (ValueError, "one dtype", lambda x: p.concat_p([x, np.float32(Y)])),
    (ValueError, "empty list", lambda x: p.concat_p([])),
    (TypeError, "list of tensors", p.concat_p),
    (TypeError, "must be a list", lambda x: p.slice_select_p(x, 0, [0], [1], [1])),
    (TypeError, "integers", lambda x: p.slice_select_p(x, [0], [0.5], [1], [1])),
    (ValueError, "have lengths", lambda x: p.slice_select_p(x, [0], [0, 0], [1], [1])),
    (ValueError, "cannot be zero", lambda x: p.slice_select_p(x, [0], [0], [1], [0])),
    (ValueError, r"y of shape \(1, 6\)", lambda x: p.slice_assign_p(x, x[0], [0], [0], [1], [1])),
    (IndexError, "Index 2 is out of range", lambda x: p.gather_p(x, [2], 0)),
    (TypeError, "must hold integers", lambda x: p.gather_p(x, [1.0], 0)),
    (ValueError, "must be 1-D", lambda x: p.gather_p(x, [[1]], 0)),
    (ValueError, r"y of shape \(1, 6\)", lambda x: p.scatter_add_p(x, x, [0], 0)),
    (IndexError, "Index -3 is out of range", lambda x: p.scatter_add_p(x, x, [0, -3], 0)),
    (ValueError, "do not broadcast", lambda x: p.add_p(x, x.T)),
    (ValueError, "one dtype", lambda x: p.mul_p(x, np.float32(Y))),
    (ValueError, "not defined for int64", lambda x: p.sqrt_p([4])),
    (UnsupportedError, "complex", lambda x: p.sub_p(x, Y * 1j)),
    (UnsupportedError, "masked", lambda x: p.div_p(x, np.ma.array(Y))),
    (UnsupportedError, "masked", lambda x: p.div_p(x, [np.ma.array(Y)])),
    (ValueError, "Cannot multiply", lambda x: p.matmul_p(x, x)),
    (ValueError, "rank 2", lambda x: p.matmul_p(x, x[0])),
    (ValueError, "Cannot multiply", lambda x: p.matmul_p(x[None], np.ones((2, 6, 2)))),
    (TypeError, "real number", lambda x: p.fill_constant_p("1", [2], "float64")),
    (UnsupportedError, "complex", lambda x: p.fill_constant_p(1, [2], "complex64")),
]
every_row = pytest.mark.parametrize(
    ("function", "reference"), [pytest.param(*row, id=name) for name, *row in ROWS]
)


def test_exactly_the_18_are_public_and_each_has_a_row():
    assert len(p.__all__) == 18
    assert set(p.__all__) == {row[0] for row in ROWS}


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-15), ("float32", 1e-6)])
@every_row
def test_arrays_give_a_tensor_with_the_value_of_numpy(function, reference, dtype, tolerance):
    found, expected = function(X.astype(dtype)), reference(X.astype(dtype))
    assert isinstance(found, Handle)
    assert found.dtype == expected.dtype
    assert_close(found.numpy(), expected, tolerance)


@every_row
def test_first_and_second_derivatives(function, reference):
    for jacobian in (jacfwd, jacrev):
        assert_close(jacobian(function)(X), differences.jacobian(reference, X), 1e-9)
    assert_close(jacrev(jacrev(function))(X), differences.jacobian(jacfwd(function), X), 1e-9)


@every_row
def test_operands_without_values(function, reference):
    assert_close(vmap(function)(np.stack([X, Y])), np.stack([reference(X), reference(Y)]))


@pytest.mark.parametrize(("error", "wording", "function"), REFUSED)
def test_a_broken_rule_raises_with_or_without_values(error, wording, function):
    with pytest.raises(error, match=wording):
        function(X)
    with pytest.raises(error, match=wording):
        vmap(function)(X[None])


def test_an_index_that_is_unknown_while_tracing_is_checked_later():
    function = jit(lambda index: p.gather_p(X, index, 1))
    assert_close(function(np.int32([-1, 2])), X[:, [5, 2]])
    with pytest.raises(IndexError, match="out of range"):
        function(np.int32([6, 2]))


def test_editing_an_array_afterwards_does_not_change_the_tensor():
    array = X.copy()
    tensor = p.reshape_p(array, [12])
    array[:] = 0
    assert_close(tensor.numpy(), X.ravel())

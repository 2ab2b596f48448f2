import base64
import copy
import math
import operator
import pickle

import numpy as np
import pytest

from autodiff import Tensor, TraceError, to_tensor
from autodiff.core.state import setting
from autodiff.func import grad, vmap
from autodiff.tensor import is_weak, wrap


def live(data):
    return to_tensor(data, stop_gradient=False)


def test_attributes_and_text():
    x = Tensor([[1, 2, 3]], np.float32)
    assert (x.shape, x.ndim, x.size, x.nbytes, len(x)) == ((1, 3), 2, 3, 12, 1)
    assert repr(x) == "Tensor([[1., 2., 3.]], dtype=float32, stop_gradient=True)"
    assert f"{live(0.125):.2f}" == "0.12"
    assert [each.item() for each in x[0]] == x.tolist()[0] == [1, 2, 3]
    assert "abc"[to_tensor(1)] == "b"
    assert 2 in x
    assert 5 not in x
    assert len({x, x, x.copy()}) == 2


def test_no_memory_is_shared_with_arrays():
    source = np.ones(2)
    x = to_tensor(source)
    source[0] = x.numpy()[0] = np.asarray(x)[1] = 5
    assert x.tolist() == [1, 1]


def test_a_buffer_may_be_reused_after_it_was_read():
    def function(x):
        buffer, index = np.array([2.0, 3.0]), np.array([0, 0])
        y = x[index] * buffer + buffer @ x
        buffer[:], index[:] = 0, 1
        return y.sum()

    assert grad(function)(np.ones(2)).tolist() == [9, 6]


def test_the_flag_is_read_when_an_operation_runs():
    x = live([1.0])
    before, node = x * 2, x.node
    x.stop_gradient = True
    assert (before.stop_gradient, (x * 2).stop_gradient) == (False, True)
    x.stop_gradient = False
    assert x.node is node
    assert (x.detach().stop_gradient, x.clone().stop_gradient) == (True, False)
    assert to_tensor(x).stop_gradient


def test_integers_cannot_be_live():
    with pytest.raises(TypeError, match="int64 has no gradient"):
        live([1])


UNCHANGED = [
    *[operator.pos, copy.copy, np.ravel, np.transpose, lambda x: x**1, lambda x: x[:]],
    *[lambda x: x.astype(float), lambda x: np.concatenate([x]), lambda x: x.sum(())],
]


@pytest.mark.parametrize("function", UNCHANGED)
def test_an_operation_that_changes_nothing_is_still_an_operation(function):
    x = live([1.0, 2.0])
    assert list(function(x).node.operands) == [x.node]
    with setting(recording=False):
        assert function(x).stop_gradient
    y = np.zeros_like(x)
    y[[1, 0]] = x
    assert list(function(y).node.operands) == [y.node]


def test_weak_tensors_promote_as_python_numbers():
    single = np.ones(2, np.float32)
    weak = wrap(to_tensor(2.0).node, weak=True)
    assert is_weak(-weak * weak**2 + 1)
    assert (weak * single).dtype == (to_tensor(single) / weak).dtype == np.float32
    assert (np.sin(weak) * single).dtype == (to_tensor(2.0) * single).dtype == np.float64


def test_copies_and_pickles_keep_value_and_flag():
    for twin in (copy.deepcopy(live([1.0])), pickle.loads(pickle.dumps(live([1.0])))):
        assert (twin.tolist(), twin.stop_gradient, twin.node.primitive) == ([1], False, None)


def test_a_tensor_that_the_first_release_pickled_still_loads():
    pickled = (
        "gASVuwAAAAAAAACMFmF1dG9kaWZmLnRlbnNvci50ZW5zb3KUjAZUZW5zb3KUk5SMFm51bXB5Ll9jb3JlLm11bHRp"
        "YXJyYXmUjAxfcmVjb25zdHJ1Y3SUk5SMBW51bXB5lIwHbmRhcnJheZSTlEsAhZRDAWKUh5RSlChLAUsChZRoBowF"
        "ZHR5cGWUk5SMAmY0lImIh5RSlChLA4wBPJROTk5K/////0r/////SwB0lGKJQwgAAMA/AAAAwJR0lGJOiYeUUpQu"
    )
    tensor = pickle.loads(base64.b64decode(pickled))
    assert (tensor.tolist(), tensor.dtype, tensor.stop_gradient) == ([1.5, -2], np.float32, False)


@pytest.mark.parametrize("drop", [float, np.asarray, math.sin, lambda x: np.array([x, x])])
def test_a_derivative_is_never_dropped(drop):
    message = r"test_tensor.py:\d+.*np\.stack.*traceable.*\.numpy\(\)"
    with pytest.raises(TraceError, match=message):
        drop(live(1.0))
    with pytest.raises(TraceError, match=message):
        vmap(drop)(np.ones(2))
    with setting(recording=False):
        assert np.all(drop(live(1.0)) == drop(1.0))
    assert np.all(drop(to_tensor(1.0)) == drop(1.0))


@pytest.mark.parametrize(
    "write",
    [operator.iadd, lambda a, x: np.sin(x, out=a), lambda a, x: np.add.at(a, [0, 1], x)],
)
def test_a_plain_array_cannot_take_a_tensor(write):
    plain = np.zeros(2)
    with pytest.raises(TraceError, match=r"plain array.*np\.zeros_like"):
        write(plain, live([1.0, 2.0]))
    assert not plain.any()


def test_branching_needs_a_value():
    def function(x):
        return x * x if x > 0 else -x

    assert grad(function)(3.0) == 6
    with pytest.raises(TraceError, match=r"np\.where.*traceable"):
        vmap(function)(np.ones(2))
    with pytest.raises(ValueError, match="ambiguous"):
        bool(to_tensor([1, 2]))

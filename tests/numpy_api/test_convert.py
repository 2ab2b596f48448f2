import numpy as np
import pytest

from autodiff import UnsupportedError, to_tensor
from autodiff.core.arrays import clean_array
from autodiff.numpy_api.convert import as_node


def unaligned():
    array = np.zeros(17, np.uint8)[1:].view(np.float64)
    array[:] = [1, 2]
    return array


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        ([1, 2], np.int64),
        ((1, 2.0), np.float64),
        (range(1, 3), np.int64),
        (np.array([1, 2], np.uint8), np.int64),
        (np.array([1, 2], np.longlong), np.int64),
        (np.array([1, 2], ">f4"), np.float32),
        (np.array([1, 2], ">i2"), np.int64),
        (unaligned(), np.float64),
        (np.array([1.0, 2]).view(np.memmap), np.float64),
    ],
)
def test_plain_data_is_cleaned(data, dtype):
    array = clean_array(data)
    assert type(array) is np.ndarray
    assert array.dtype is np.dtype(dtype)
    assert array.flags.aligned
    assert array.tolist() == [1, 2]


def test_a_clean_array_is_not_copied():
    array = np.ones((3, 4))[::2].T
    assert clean_array(array) is array


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.ma.array([1.0], mask=[True]), "masked.*filled"),
        ([np.ma.array([1.0], mask=[True])], "masked.*filled"),
        (np.ones(1, np.float16), "float16.*astype"),
        (np.ones(1, np.longdouble), "longdouble.*astype"),
        (["1"], "Text.*Parse"),
        ([None], "Object.*np.stack"),
        (np.array([2**63], np.uint64), "does not fit int64"),
    ],
)
def test_other_data_is_refused(data, message):
    with pytest.raises(UnsupportedError, match=message):
        clean_array(data)
    with pytest.raises(UnsupportedError, match=message):
        to_tensor([1.0]) * data


@pytest.mark.parametrize("view", [lambda x: x, lambda x: np.broadcast_to(x, (5, 3))])
def test_a_node_does_not_see_later_edits(view):
    array = np.ones(3)
    node = as_node(view(array))
    array[:] = 7
    assert (node.value == 1).all()


def test_a_broadcast_stays_compact():
    assert as_node(np.broadcast_to(np.ones(3), (1000, 3))).value.strides == (0, 8)


def test_nested_lists_may_hold_tensors():
    x = to_tensor(2.0, stop_gradient=False)
    node = as_node([[x, 0], (1, x * x)])
    assert node.live
    assert node.value.tolist() == [[2, 0], [1, 4]]

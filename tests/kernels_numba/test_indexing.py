import numpy as np
import pytest

from kernels_numba import tiers
from kernels_numba.absence import is_absent
from kernels_numba.indexing import gather, scatter_add

# The shapes of x and of the index, and the axis.
CASES = [
    ((5,), (9,), 0),
    ((5,), (0,), 0),
    ((0,), (0,), 0),
    ((4, 5), (1, 3), 1),
    ((4, 5), (4, 3), -1),
    ((1, 5), (4, 3), 1),
    ((1, 5), (0, 3), 1),
    ((1, 5), (0, 0), 1),
    ((4, 5), (2, 1), 0),
    ((4, 1, 5), (1, 3, 2), 2),
    ((30_000,), (20_000,), 0),
    ((6000, 5), (1, 3), 1),
    ((6000, 5), (6000, 3), 1),
    ((1, 5), (6000, 3), 1),
    ((50, 3), (6000, 1), 0),
    ((50, 1), (6000, 3), 0),
    ((20, 50, 3), (20, 300, 3), 1),
    ((20, 1, 5), (1, 300, 3), 2),
]


@pytest.fixture(autouse=True, params=["numpy", "kernel"])
def tier(request, monkeypatch):
    monkeypatch.setattr(tiers.Account, "pays", lambda self, size: request.param == "kernel")


@pytest.mark.parametrize("dtype", ["float64", "float32", "int64", "bool"])
@pytest.mark.parametrize(("shape", "index_shape", "axis"), CASES, ids=str)
def test_gather_and_its_transpose(shape, index_shape, axis, dtype):
    random = np.random.default_rng(0)
    x = random.integers(0, 9, shape).astype(dtype)
    index = random.integers(0, max(1, shape[axis]), index_shape)
    expected = np.take_along_axis(x, index, axis)
    for layout in (np.asarray, np.asfortranarray):
        np.testing.assert_array_equal(gather(layout(x), layout(index), axis), expected, strict=True)

    read = np.take_along_axis(np.arange(x.size).reshape(shape), index, axis).ravel()
    updates = random.integers(0, 9, expected.shape).astype(dtype)
    sums = np.bincount(read, updates.ravel(), x.size).astype(dtype).reshape(shape)
    found = scatter_add(updates, index, axis, shape)
    np.testing.assert_array_equal(found, sums, strict=True)
    if x.dtype.kind == "f":
        np.testing.assert_array_equal(
            is_absent(found).ravel(), np.bincount(read, None, x.size) == 0
        )


@pytest.mark.parametrize("rows", [4, 20_000])
def test_updates_accumulate_where_index_and_shape_both_broadcast(rows):
    updates = np.full((rows, 2), 0.1, np.float32)
    found = scatter_add(updates, np.array([[2, 0]]), 1, (1, 3))
    np.testing.assert_array_equal(
        found[0], np.float32(rows * float(updates[0, 0]) * np.r_[1, 0, 1])
    )


@pytest.mark.parametrize("length", [3, 20_000])
@pytest.mark.parametrize("bad", [-1, 5, -(2**63)])
def test_a_bad_index_is_named(bad, length):
    index = np.zeros((2, length), np.int64)
    index[1, -1] = bad
    message = f"index {bad} is out of bounds for an axis of size 5; use 0 to 4"
    with pytest.raises(IndexError, match=message):
        gather(np.ones((2, 5)), index, 1)
    with pytest.raises(IndexError, match=message):
        scatter_add(np.ones(index.shape), index, 1, (2, 5))

"""Large results take the memory of dropped ones, and are written past the cache."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from random_programs.guards import guarded

from autodiff import to_tensor
from autodiff.compiler.llvm import streaming
from autodiff.compiler.runtime import recycling
from autodiff.func import jit, vmap
from kernels_numba.reusable import Reusable

X = np.arange(60_000.0).reshape(-1, 3)
doubled = jit(vmap(lambda x: 2 * x))


@pytest.fixture(autouse=True)
def _no_blocks(monkeypatch):
    monkeypatch.setattr(recycling, "_blocks", [])
    monkeypatch.setattr(recycling, "LARGE_RESULTS", 0)


def test_a_dropped_result_is_used_again():
    address = doubled(X).ctypes.data
    again = doubled(-X)
    assert (again.ctypes.data, len(recycling._blocks)) == (address, 1)
    assert again.flags.writeable and again.flags.c_contiguous
    assert_array_equal(again, -2 * X)


@pytest.mark.parametrize(
    "view",
    [
        lambda y: y,
        lambda y: y[5:7, ::-1].T[1:],
        lambda y: y.view(np.int64).view(np.recarray),
        memoryview,
        lambda y: np.frombuffer(y[3:].data),
        lambda y: np.lib.stride_tricks.as_strided(y[1], (2,), (8,)),
        lambda y: np.broadcast_to(y[0], (2, 3)),
        np.from_dlpack,
        np.ctypeslib.as_ctypes,
        to_tensor,
    ],
)
def test_a_result_is_not_touched_while_any_view_of_it_lives(view):
    held, expected = view(doubled(X)), np.array(view((2 * X.ravel()).reshape(X.shape)))
    gc.collect()
    others = [doubled(-X) for _ in range(2)]
    assert_array_equal(np.array(held), expected)
    assert not np.shares_memory(*others)


@pytest.mark.parametrize("rows", [10, len(X) - 1, 3 * len(X)])
def test_a_result_owns_its_memory_and_can_be_resized(rows):
    result, expected = doubled(X), np.array(2 * X)
    assert result.flags.owndata and result.base is None
    for array_rows in (rows, 2 * rows):
        result.resize(array_rows, 3, refcheck=False)
        expected.resize(array_rows, 3, refcheck=False)
        doubled(-X)
        assert_array_equal(result, expected)
    assert len(recycling._blocks) == 1


def test_a_block_that_is_taken_or_too_small_gives_other_memory():
    block = Reusable(800)
    large, first, second = (block.empty((n,), X.dtype) for n in (101, 100, 100))
    assert [np.shares_memory(x, block.memory) for x in (large, first, second)] == [0, 1, 0]
    assert not np.shares_memory(np.empty(100), block.memory)
    del large, second
    assert not block.is_vacant
    memory = weakref.ref(block.memory)
    del block
    assert memory() is not None
    del first
    assert memory() is None


def test_the_arena_is_used_again():
    function, x = jit(lambda x: np.diff(np.exp(np.sin(x)), 3)), np.linspace(0, 1, 50_000)
    first = function(x)
    expected, second = first.copy(), function(-x)
    assert len(recycling._blocks) == 3  # two results and one arena
    assert_array_equal(first, expected)
    assert not np.shares_memory(first, second)


def test_what_is_kept_is_bounded(monkeypatch):
    monkeypatch.setattr(recycling, "ALWAYS_KEPT", 0)
    results, memories = [], []
    for at in range(8):
        results.append(doubled(X[: len(X) - 1000 * at]))
        memories.append((weakref.ref(recycling._blocks[0][0].memory), results[-1].nbytes))
    del results
    assert 0 < sum(size for memory, size in memories if memory() is not None) <= 2 * X.nbytes
    monkeypatch.setattr(recycling, "memory_bytes", lambda: X.nbytes)
    doubled(np.tile(X, (2, 1)))
    assert not recycling._blocks


def test_threads_never_share_a_block():
    def is_right(factor):
        return all(np.array_equal(doubled(factor * X), 2 * factor * X) for _ in range(30))

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(is_right, range(8)))


def several(x):
    total = np.zeros(5, x.dtype, like=x)
    total[[0, 0, 4]] += x
    return np.outer(x, x), x[0], np.sin(np.arange(40, dtype=x.dtype) * x[1]), total, x > 9


@pytest.mark.parametrize(("dtype", "out_axes"), [("f8", 0), ("f4", 0), ("f8", -1)])
def test_streamed_results_have_the_same_bits(dtype, out_axes, monkeypatch):
    x = X.astype(dtype)
    expected = jit(vmap(several, out_axes=out_axes))(x)
    assert_array_equal(np.moveaxis(expected[0], out_axes, 0), x[:, :, None] * x[:, None])
    monkeypatch.setattr(streaming, "STREAMED_BYTES", 0)
    with guarded():  # which also tries addresses that are not aligned
        function = jit(vmap(several, out_axes=out_axes))
        for rows in (3, 64, 1003):
            for found, whole in zip(function(x[:rows]), expected, strict=True):
                assert_array_equal(found, whole.take(range(rows), out_axes))


@pytest.mark.parametrize("out_axes", [0, -1])
def test_a_sample_adds_to_its_own_result_in_place(out_axes, monkeypatch):
    def histogram(x):
        counts = np.cos(np.arange(64) * x[0])
        np.add.at(counts, (x * 60).astype(int), x)
        return counts

    monkeypatch.setattr(streaming, "STREAMED_BYTES", 0)
    x = np.random.default_rng(0).uniform(0, 1, (1003, 3))  # the last tile repeats some rows
    expected = np.stack([*map(histogram, x)], out_axes)
    with guarded():
        found = jit(vmap(histogram, out_axes=out_axes))(x)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-14)

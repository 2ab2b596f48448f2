import os
import threading

import dask
import dask.array as da
import distributed
import numpy as np
import pytest
from numpy.testing import assert_allclose

from autodiff import to_tensor
from autodiff.func import grad, jit, value_and_grad, vmap

X, W = np.random.default_rng(0).normal(size=(2, 20, 3))


def energy(x, w):
    return np.sum(w * x**3)


LIVE = to_tensor(1.0, stop_gradient=False)
BOTH = jit(vmap(value_and_grad(energy)))


def lazy(x, chunks=7):
    return da.from_array(x, chunks)


def unknown(x):
    return lazy(x)[lazy(np.ones(len(x), bool))]


@pytest.mark.parametrize("scheduler", ["threads", "synchronous"])
@pytest.mark.parametrize(
    ("x", "w"),
    [
        (lazy(X), lazy(W)),
        (lazy(X, ((1, 0, 12, 7), 3)), lazy(W, 6)),
        (lazy(X, (1, 2)), lazy(W, (20, 1))),
        (lazy(X), W),
        (X, lazy(W, -1)),
        (unknown(X), unknown(W)),
    ],
)
def test_any_chunks_give_the_same_result(x, w, scheduler):
    value, gradient = BOTH(x, w=w)
    assert (gradient.shape[1:], gradient.dtype) == ((3,), np.float64)
    value, gradient = dask.compute(value, gradient, scheduler=scheduler)
    assert_allclose(value, np.sum(W * X**3, 1))
    assert_allclose(gradient, 3 * W * X**2)


def test_nothing_is_computed_until_asked_and_then_only_once():
    loaded = []

    def load(block):
        loaded.append(len(block))
        return block

    w = W.copy()
    results = BOTH(lazy(X).map_blocks(load, meta=np.empty((0, 0))), w)
    w[:] = 0
    assert loaded == []
    assert results[1].chunks == ((7, 7, 6), (3,))
    assert_allclose(dask.compute(*results)[1], 3 * W * X**2)
    assert sorted(loaded) == [6, 7, 7]


def test_an_empty_batch():
    assert BOTH(lazy(X[:0]), W[:0])[1].compute().shape == (0, 3)


def test_axes_containers_shared_and_static_arguments():
    def f(tree, shared, scale, power):
        return {"a": tree["x"] ** power * shared * scale, "b": [tree["y"][0] > 0]}

    mapped = jit(vmap(f, ({"x": 1, "y": 0}, None, None, None), {"a": -1, "b": 0}), 3)
    tree = {"x": lazy(X.T, (2, 9)), "y": (lazy(W[:, 0]),)}
    results = [mapped(tree, shared, 0.5, 2) for shared in (W[0], W[1], lazy(W[2], 2))]
    for shared, result in zip(W, dask.compute(*results), strict=False):
        assert_allclose(result["a"], (X**2 * shared / 2).T)
        assert np.array_equal(result["b"][0], W[:, 0] > 0)


def test_a_large_shared_dask_array_and_a_function_that_cannot_be_pickled():
    lock, x = threading.Lock(), np.ones((5, 60))

    def f(x, matrix):
        with lock:
            return np.linalg.inv(matrix) @ x

    result = jit(vmap(f, (0, None)))(lazy(x, 2), lazy(4 * np.eye(60), 30))
    assert_allclose(result.compute(), x / 4)


def test_vmap_of_vmap_and_float32():
    result = jit(vmap(vmap(grad(np.sin))))(lazy(X.astype(np.float32), (8, 2)))
    assert result.dtype == np.float32
    assert_allclose(result.compute(), np.cos(X), atol=1e-6)


@pytest.mark.parametrize(
    ("function", "args", "error", "words"),
    [
        (jit(energy), (lazy(X), W), TypeError, r"needs jit\(vmap\(f\)\)"),
        (jit(vmap(lambda x: x * LIVE)), (lazy(X),), TypeError, "captures a tensor"),
        (BOTH, (lazy(X), W[:1]), ValueError, "different sizes"),
        (BOTH, (unknown(X), W), ValueError, "compute_chunk_sizes"),
        (BOTH, (unknown(X).T, unknown(W).T), ValueError, "compute_chunk_sizes"),
        (BOTH, (lazy(X), W[:, :2]), ValueError, "broadcast"),
        (jit(vmap(energy, 2)), (lazy(X), W), ValueError, "no such axis"),
        (jit(vmap(energy, axis_size=20)), (lazy(X), W), ValueError, "Leave out axis_size"),
        (jit(vmap(lambda x: 1.0, 0, None)), (lazy(X),), ValueError, "needs an axis"),
    ],
)
def test_a_mistake_raises_before_anything_is_computed(function, args, error, words):
    with pytest.raises(error, match=words):
        function(*args)


def test_unknown_chunks_that_differ_raise_when_computed():
    with pytest.raises(ValueError, match="different sizes"):
        BOTH(unknown(X), lazy(W)[lazy(np.arange(20) > 0)])[0].compute()


@pytest.fixture(scope="module")
def client():
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=2,
            host="127.0.0.1",
            dashboard_address=None,
            # Dask serves its health pages even without a dashboard, by default on a fixed port.
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def test_each_worker_traces_and_compiles_once_and_starts_no_threads(client, tmp_path):
    log = tmp_path / "traces"

    def noted(x):
        with log.open("a") as file:
            print(os.getpid(), file=file)
        return np.sum(np.sin(x) * np.exp(x))

    def allow_threads():
        import autodiff

        autodiff.set_num_threads(4)

    def census():
        from autodiff.compiler.pipeline import kernels

        ours = [each for each in threading.enumerate() if "(kernel)" in each.name]
        return os.getpid(), len(kernels), len(ours)

    client.run(allow_threads)
    slope = jit(vmap(grad(noted)))
    x = np.random.default_rng(1).normal(size=(240_000, 3))
    expected = np.exp(x) * (np.sin(x) + np.cos(x))
    assert_allclose(client.compute(slope(lazy(x, (25_000, 3)))).result(), expected, atol=1e-12)
    for worker in [*client.nthreads()] * 2:
        future = client.submit(slope, x[:30_000], workers=[worker], pure=False)
        assert_allclose(future.result(), expected[:30_000], atol=1e-12)
    processes, kernels, threads = zip(*client.run(census).values(), strict=True)
    assert sorted(map(int, log.read_text().split())) == sorted([os.getpid(), *processes])
    assert (kernels, threads) == ((1, 1), (0, 0))

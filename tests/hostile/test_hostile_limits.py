"""What is too large falls back or is refused with advice, and repeated calls hold on to nothing."""

import functools
import gc
import sys
import tracemalloc

import numpy as np
import pytest

import autodiff as ad
from autodiff import sparse, static
from autodiff.compiler import pipeline
from autodiff.core import node, size_limits
from autodiff.func import grad, hessian, jacfwd, jacobian, jacrev, jit, traceable, vmap

X = np.array([0.0, 0.5])


def unrolled(steps):
    def function(x):
        # Not a `for`, which traceable would capture as one loop.
        return np.sum(functools.reduce(lambda x, _: np.sin(x) + 0.1, range(steps), x))

    return function


def static_gradient(f):
    with static.program_guard(static.Program()) as program:
        x = static.data("x", X.shape)
        x.stop_gradient = False
        return static.Executor().run(program, {"x": X}, static.gradients(f(x), x))[0]


TRACED = {
    "jit": lambda f: jit(grad(f))(X),
    "jit(vmap)": lambda f: jit(vmap(grad(f)))(np.stack([X] * 20))[7],
    "traceable": lambda f: jit(grad(traceable(lambda x: f(x) if x[0] < 1 else x[1])))(X),
    "sparse": lambda f: sparse.jacobian(f)(X).toarray()[0],
}


def test_an_endless_loop_is_refused_at_the_stated_limit():
    with pytest.raises(ad.TraceError, match=r"100,000 operations.*scan"):
        jit(unrolled(10**12))(X)


@pytest.mark.parametrize("way", [*TRACED, "to_numba"])
def test_every_trace_has_the_limit(way, monkeypatch):
    monkeypatch.setattr(node, "MOST_COMPILED_NODES", 2000)
    with pytest.raises(ad.TraceError, match="scan"):
        TRACED.get(way, lambda f: jit(f).to_numba(X))(unrolled(10**12))
    assert grad(unrolled(1500))(X).shape == (2,)


@pytest.mark.parametrize("way", [*TRACED, "static"])
def test_a_huge_graph_falls_back_with_a_warning(way, monkeypatch):
    monkeypatch.setattr(pipeline, "_MOST_OPERATIONS", 100)
    monkeypatch.setattr(pipeline, "_MANY_STEPS", 100)
    with pytest.warns(RuntimeWarning, match="scan") as caught:
        result = TRACED.get(way, static_gradient)(unrolled(60))
    assert caught[0].filename == __file__
    x, expected = X, 1
    for _ in range(60):
        x, expected = np.sin(x) + 0.1, expected * np.cos(x)
    np.testing.assert_allclose(result, expected, rtol=1e-12)


def test_to_numba_cannot_fall_back_and_says_so():
    with pytest.raises(ad.UnsupportedError, match="scan"):
        jit(grad(unrolled(1000))).to_numba(X)


def layers(x):
    for _ in range(8):
        x = np.sin(x) * x + x[..., ::-1]
    return x


def loss(x):
    return np.sum(layers(x) ** 2, axis=-1)


def static_jacobian(x):
    with static.program_guard(static.Program()) as program:
        matrix = ad.Jacobian(layers, static.data("x", x.shape))[:]
        return static.Executor().run(program, {"x": x}, [matrix])


DENSE = {
    "jacobian": jacobian(layers),
    "jacfwd": jacfwd(layers),
    "jacrev": jacrev(layers),
    "hessian": hessian(loss),
    "jit(hessian)": jit(hessian(loss)),
    "of a live tensor": lambda x: jacobian(layers)(ad.to_tensor(x, stop_gradient=False)),
    "Jacobian": lambda x: ad.Jacobian(layers, x)[:],
    "Hessian": lambda x: ad.Hessian(loss, x)[:],
    "Paddle's jacobian": lambda x: ad.jacobian(layers, x),
    "Paddle's hessian": lambda x: ad.hessian(loss, x, create_graph=True),
    "static": static_jacobian,
}
BATCHED = {
    "vmap": vmap(hessian(loss)),
    "jit(vmap)": jit(vmap(jacobian(np.sin))),
    "batched Jacobian": lambda x: ad.Jacobian(np.sin, x, is_batched=True)[:],
    "batched Hessian": lambda x: ad.Hessian(lambda x: np.sum(x**3, 1), x, is_batched=True)[:],
    "batch_jacobian": lambda x: ad.batch_jacobian(np.sin, x),
    "batch_hessian": lambda x: ad.batch_hessian(lambda x: np.sum(x**3, 1), x),
}


@pytest.mark.parametrize("way", DENSE | BATCHED)
def test_a_dense_derivative_that_cannot_fit_is_refused(way, monkeypatch):
    monkeypatch.setattr(size_limits, "memory_bytes", lambda: 500e6)
    x = np.full(20_000, 0.01) if way in DENSE else np.full((4000, 150), 0.01)
    with pytest.raises(MemoryError, match=r"autodiff\.sparse"):
        (DENSE | BATCHED)[way](x)


def test_the_real_memory_is_known_and_a_row_or_a_sparse_matrix_still_fits():
    x = np.zeros(1_000_000)
    with pytest.raises(MemoryError, match=r"autodiff\.sparse"):
        jacobian(np.sin)(x)
    assert ad.Jacobian(np.sin, x)[5].numpy().sum() == 1
    assert sparse.jacobian(np.sin)(x).sum() == x.size


@pytest.mark.parametrize("way", [*(way for way in DENSE if "jit" not in way), "vmap"])
def test_the_estimate_of_memory_is_near_the_truth(way, monkeypatch):
    """With a third of what a call took it is refused, and with three times as much it runs."""
    x = np.full(300 if way in DENSE else (40, 40), 0.01)
    function = (DENSE | BATCHED)[way]
    function(x)
    tracemalloc.start()
    function(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    for name, module in list(sys.modules.items()):
        if name.startswith("autodiff.") and hasattr(module, "ALWAYS_FITS"):
            monkeypatch.setattr(module, "ALWAYS_FITS", 0)
    monkeypatch.setattr(size_limits, "memory_bytes", lambda: peak * 3)
    function(x)
    monkeypatch.setattr(size_limits, "memory_bytes", lambda: peak / 3)
    with pytest.raises(MemoryError):
        function(x)


def square(x):
    return x @ x


def training_step(step, weights=ad.to_tensor(X, stop_gradient=False)):  # noqa: B008
    square(weights).backward()
    with ad.no_grad():
        weights -= 1e-6 * weights.grad


REPEATED = {
    "compiled": lambda step, f=jit(grad(square)): f(X + step),  # noqa: B008
    "changing batches": lambda step, f=jit(vmap(grad(square))): f(np.ones((step, 2))),  # noqa: B008
    "eager": lambda step: grad(square)(X + step),
    "tape": training_step,
    "lazy Hessian": lambda step: ad.Hessian(square, X + step)[0],
    "traceable": lambda step: grad(traceable(lambda x: x * x if x > 0 else x))(step + 0.5),
}


@pytest.mark.parametrize("way", REPEATED)
def test_repeated_calls_leave_memory_flat(way):
    """Even one small object kept by every tenth call would show."""

    def blocks_after(steps):
        for step in steps:
            REPEATED[way](step)
        gc.collect()
        return sys.getallocatedblocks()

    gc.collect()
    gc.freeze()  # so that later searches need not visit what other tests left
    warm = blocks_after(range(500))
    assert blocks_after(range(500, 2500)) - warm < 100

"""Threads side by side, and exceptions in the middle of a transform."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import autodiff as ad
from autodiff import func, sparse, static
from autodiff.core.state import state
from autodiff.func import grad, hessian, jit, scan, vmap
from autodiff.static.program import current_program


def in_four_threads(job):
    barrier, interval = threading.Barrier(4), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as threads:
            return list(threads.map(lambda at: (barrier.wait(60), job(at))[1], range(4)))
    finally:
        sys.setswitchinterval(interval)


def test_four_threads_share_one_compiled_function_from_its_first_call():
    traces = []
    compiled = jit(vmap(grad(lambda x: traces.append(x) or np.sum(x**4 + x))))

    def job(seed):
        for rows in [3, 50_000, 100] * 5:
            x = np.random.default_rng(seed).uniform(size=(rows + seed, 3))
            np.testing.assert_allclose(compiled(x), 4 * x**3 + 1)

    in_four_threads(job)
    assert len(traces) == 1


@pytest.mark.parametrize(("size", "repeats"), [(3, 100), (140_000, 3)])
def test_each_thread_has_its_own_tape_and_grad_mode(size, repeats):
    shared = ad.to_tensor(1.0, stop_gradient=False)

    def job(at):
        for _ in range(repeats):
            x = ad.to_tensor(np.full(size, at + 1.0), stop_gradient=False)
            with ad.no_grad():
                assert (x * x).stop_gradient
            (slope,) = ad.grad(np.sum(x * x * x), x, create_graph=True)
            (np.sum(slope) + shared).backward()
            assert (x.grad.numpy() == 6 * (at + 1)).all()
            assert grad(lambda y: y * y)(float(at)) == 2 * at

    in_four_threads(job)
    assert shared.grad.item() == 4 * repeats


def test_a_slow_kernel_gives_one_result_on_the_main_thread_and_on_others():
    def halve(x):
        return scan(lambda c, _: (c / 2 + np.sin(x), None), x, length=3_000_000)[0] + x

    x = np.linspace(0, 1, 11)
    for compiled, given in [(jit(vmap(halve)), x), (jit(halve), 0.5)]:
        for result in [compiled(given), *in_four_threads(lambda _, f=compiled, x=given: f(x))]:
            np.testing.assert_allclose(result, 2 * np.sin(given) + given)


def in_program(f, x):
    with static.program_guard(static.Program()):
        return static.Executor().run(None, {"x": x}, [f(static.data("x", x.shape))])[0]


def in_hook(f, x):
    tensor = ad.to_tensor(x, stop_gradient=False)
    tensor.register_hook(f)
    tensor.backward(x)
    return tensor.grad.numpy()


def in_rule(f):
    outer = func.custom_jvp(lambda x: x**3 / 3)
    outer.defjvp(lambda xs, ts: (outer(*xs), f(*xs) * ts[0]))
    return grad(lambda x: np.sum(outer(x)))


def without_grad(f, x):
    with ad.no_grad():
        return f(ad.to_tensor(x)).numpy()


def primitive_of(f):
    return lambda x: np.sum(f(x) * x) / 3


SQUARES = {
    "grad": lambda f: grad(primitive_of(f)),
    "hessian": lambda f: lambda x: hessian(primitive_of(f))(x) @ x / 2,
    "jvp": lambda f: lambda x: func.jvp(f, (x,), (x / 2,))[1],
    "vmap": vmap,
    "jit": jit,
    "jit(vmap(grad))": lambda f: jit(vmap(grad(primitive_of(f)))),
    "grad(jit)": lambda f: grad(jit(primitive_of(f))),
    "scan": lambda f: lambda x: scan(lambda c, entry: (c, f(entry)), 0.0, x)[1],
    "traceable": lambda f: vmap(func.traceable(lambda x: x * x if x < 0 else f(x))),
    "custom_jvp": in_rule,
    "Jacobian": lambda f: lambda x: ad.Jacobian(f, x)[:].numpy() @ x / 2,
    "sparse": lambda f: lambda x, jacobian=sparse.jacobian(f): jacobian(x) @ x / 2,  # noqa: B008
    "static": lambda f: lambda x: in_program(f, x),
    "hook": lambda f: lambda x: in_hook(f, x),
    "no_grad": lambda f: lambda x: without_grad(f, x),
}


def snapshot():
    modes = state.recording, state.depth, state.compiling, state.watcher
    return *modes, state.decide, current_program(), np.geterr(), np.zeros


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
@pytest.mark.parametrize("way", SQUARES)
def test_an_exception_leaves_no_state_behind(way, error):
    def square(x):
        result = x * x
        if square.fails:
            raise error
        return result

    before, x, square.fails = snapshot(), np.array([1.0, 2.0, 3.0]), True
    function = SQUARES[way](square)
    with pytest.raises(error):
        function(x)
    assert snapshot() == before
    square.fails = False
    result = function(x)
    assert type(result) is np.ndarray
    np.testing.assert_allclose(result, x * x)


def test_a_kernel_that_fails_on_the_pool_can_run_again():
    lookup, indices = jit(vmap(lambda i, x: 2 * x[i], (0, None))), np.zeros(500_000, int)
    for _ in range(2):
        indices[-7] = 3
        with pytest.raises(IndexError):
            lookup(indices, np.ones(3))
        indices[-7] = 2
        assert (lookup(indices, np.ones(3)) == 2).all()

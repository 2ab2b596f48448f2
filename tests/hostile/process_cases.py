"""What test_hostile_processes.py runs, each in its own process: `process_cases.py name`."""

import functools
import multiprocessing
import os
import signal
import sys
import threading
import time

import numba
import numpy as np

import autodiff as ad
from autodiff.func import grad, jit, scan, vmap
from kernels_numba import native


def cube(x):
    return np.sum(x**3)


slopes = jit(vmap(grad(cube)))
BATCH = np.linspace(0, 1, 600_000).reshape(-1, 3)


def use_library(power):
    """A warm kernel on the pool, a new one, and a tape."""
    np.testing.assert_allclose(slopes(BATCH), 3 * BATCH**2)
    np.testing.assert_allclose(jit(vmap(lambda x: x**power + x))(BATCH), BATCH**power + BATCH)
    x = ad.to_tensor(2.0, stop_gradient=False)
    (x**power).backward()
    return x.grad.item()


def pools():
    use_library(2)
    assert threading.active_count() > 1
    for method in {"fork", "spawn"} & set(multiprocessing.get_all_start_methods()):
        with multiprocessing.get_context(method).Pool(2) as pool:
            assert pool.map(use_library, [2, 3]) == [4, 12]
            for result in pool.map(slopes, [BATCH, -BATCH]):
                np.testing.assert_allclose(result, 3 * BATCH**2)
    assert use_library(3) == 12


def fork_while_compiling():
    """The other thread is held inside a compilation, ours and then the user's own."""
    from numba.core import event

    def pause():
        if threading.current_thread() is other and not inside.is_set():
            inside.set()
            time.sleep(0.2)

    optimise = native.optimise
    native.optimise = lambda *arguments: pause() or optimise(*arguments)

    class Pause(event.Listener):
        def on_start(self, _):
            pause()

        def on_end(self, _):
            pass

    jobs = [lambda: jit(lambda x: np.tan(x) * x)(0.5), lambda: numba.njit(lambda x: x + 1)(1)]
    for power, job in enumerate(jobs, 5):
        inside, other = threading.Event(), threading.Thread(target=job)
        with event.install_listener("numba:run_pass", Pause()):
            other.start()
            assert inside.wait(60)
            child = multiprocessing.get_context("fork").Process(
                target=use_library, args=(power,), daemon=True
            )
            child.start()
            child.join(60)
            other.join()
        assert child.exitcode == 0


def children():
    if hasattr(os, "fork"):
        fork_while_compiling()
    pools()


def iterate(x, length):
    return scan(lambda carry, _: (np.sin(carry) + x, None), x, length=length)[0]


def nested(x):
    return functools.reduce(
        lambda inner, _: lambda y: scan(lambda c, _: (inner(c), None), y, length=1000)[0],
        range(4),
        lambda y: np.sin(y) + 1,
    )(x)


def interruptions():
    """Each job would take minutes at least. The parent sends SIGINT when it reads "running"."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    jobs = {
        "quick tiles": (jit(vmap(lambda x: iterate(x, 20_000))), np.ones(4_000_000)),
        "slow tiles": (jit(vmap(lambda x: iterate(x, 10**12))), np.ones(100)),
        "scan": (jit(lambda x: iterate(x, 10**12)), 1.0),
        "nested scans": (jit(nested), 1.0),
    }
    use_library(2)
    for name, (function, x) in jobs.items():
        assert function.explain(x).kernels
        try:
            print("running", flush=True)
            function(x)
        except KeyboardInterrupt:
            print(name, time.time(), flush=True)
        # Work that went on in the background would keep its thread, or the pool, for ever.
        for thread in threading.enumerate():
            if not (thread.daemon or thread is threading.current_thread()):
                thread.join()
        assert use_library(2) == 4


if __name__ == "__main__":
    ad.set_num_threads(2)
    globals()[sys.argv[1]]()

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from kernels_numba import pool, vector_math
from kernels_numba.elementwise import Elementwise
from kernels_numba.reductions import total

SINE = Elementwise("test_sine", vector_math.sin, np.sin)
ANGLES = np.random.default_rng(0).normal(size=(100_003, 3))


@pytest.fixture(autouse=True)
def restore_threads():
    before = pool.get_num_threads()
    yield
    pool.set_num_threads(before)


def work(x):
    sines = SINE([x], x.shape, x.dtype)
    return [each.tobytes() for each in (sines, total(sines, (0,), False), total(x, (0, 1), False))]


@pytest.mark.parametrize("threads", [1, 2, 3])
def test_results_do_not_depend_on_the_thread_count(threads):
    pool.set_num_threads(1)
    expected = work(ANGLES)
    np.testing.assert_allclose(np.frombuffer(expected[0]), np.sin(ANGLES).ravel(), rtol=1e-15)
    pool.set_num_threads(threads)
    assert pool.get_num_threads() == threads
    assert all(work(ANGLES) == expected for _ in range(10))


def test_concurrent_callers_get_their_own_results():
    pool.set_num_threads(3)
    inputs = [ANGLES + shift for shift in range(4)]
    expected = [work(x) for x in inputs]
    with ThreadPoolExecutor(4) as callers:
        assert all(callers.map(lambda n: work(inputs[n % 4]) == expected[n % 4], range(60)))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_runs_and_compiles_kernels():
    program = """
import os, signal, numpy as np
from kernels_numba import pool, reductions
pool.set_num_threads(3)
x = np.ones(1_000_000)
assert reductions.total(x, (0,), False) == x.size
if os.fork() == 0:
    signal.alarm(50)
    sums = [reductions.total(x.astype(dtype), (0,), False) for dtype in ("float64", "float32")]
    os._exit(0 if sums == [x.size, x.size] else 1)
assert os.wait()[1] == 0
assert reductions.total(x, (0,), False) == x.size
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)


@pytest.mark.parametrize(
    ("count", "error", "message"),
    [
        (0, ValueError, "got 0; pass 1 or more"),
        (-2, ValueError, "got -2; pass 1 or more"),
        (1.5, TypeError, "takes an integer, not 1.5"),
        (True, TypeError, "takes an integer, not True"),
        ("2", TypeError, "takes an integer, not '2'"),
    ],
)
def test_a_bad_thread_count_is_refused(count, error, message):
    before = pool.get_num_threads()
    with pytest.raises(error, match=message):
        pool.set_num_threads(count)
    assert pool.get_num_threads() == before

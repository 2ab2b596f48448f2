import subprocess
import sys

import numpy as np
import pytest

from kernels_numba import absence, indexing, pool, tiers, vector_math
from kernels_numba.elementwise import Elementwise
from kernels_numba.tiers import LARGE, MEDIUM, Account


def test_one_off_calls_below_the_threshold_do_not_start_numba():
    program = """
import sys, numpy as np, autodiff, autodiff.special
x = autodiff.to_tensor(np.ones((8125, 4, 4)), stop_gradient=False)
y = autodiff.special.sigmoid(np.tanh(x @ x) * x)[np.arange(8125)]
for _ in range(3):
    (y,) = autodiff.grad(y.sum(), x, create_graph=True)
assert not {"numba", "llvmlite.binding"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_only_repeated_use_pays_for_a_medium_job():
    account = Account(1.0)
    assert account.pays(LARGE)
    assert not account.pays(LARGE - 1)
    assert any(account.pays(LARGE - 1) for _ in range(10_000))
    assert account.pays(MEDIUM)
    assert not account.pays(MEDIUM - 1)


@pytest.fixture
def repay(monkeypatch):
    def make_compiling_free():
        monkeypatch.setattr(tiers, "_COMPILING_NANOSECONDS", 0)
        monkeypatch.setattr(tiers, "_STARTING_NANOSECONDS", 0)

    return make_compiling_free


def test_only_an_exact_formula_moves_to_its_kernel(repay, monkeypatch):
    runs, run = [], pool.run
    monkeypatch.setattr(pool, "run", lambda *arguments: runs.append(run(*arguments)))
    exact = Elementwise("test_exact", absence.scale, absence.scale, exact=True)
    rounded = Elementwise("test_rounded", vector_math.exp, np.exp)
    x, y = np.random.default_rng(0).choice([-0.0, 0.0, 0.1, -0.7, 1e-200], (2, MEDIUM))

    def bits():
        return [exact([x, y], x.shape, x.dtype).tobytes(), rounded([x], x.shape, x.dtype).tobytes()]

    before = bits()
    assert not runs
    repay()
    assert bits() == before
    assert len(runs) == 1


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(
    ("table", "index", "axis"),
    [((50,), (3000,), 0), ((50, 3), (1000, 1), 0), ((1, 5), (900, 3), 1), ((9000, 8), (400, 8), 0)],
)
def test_indexing_gives_the_same_bits_in_both_tiers(table, index, axis, dtype, repay, monkeypatch):
    random, built, kernel = np.random.default_rng(0), [], indexing._kernel
    monkeypatch.setattr(indexing, "_kernel", lambda *key: built.append(key) or kernel(*key))
    for name in ("_GATHERING", "_SCATTERING"):
        monkeypatch.setattr(indexing, name, Account(1.0))
    x, index = random.normal(size=table).astype(dtype), random.integers(0, table[axis], index)
    read = indexing.gather(x, index, axis)
    updates = random.normal(size=read.shape).astype(dtype)
    added = indexing.scatter_add(updates, index, axis, table)
    assert not built
    repay()
    assert indexing.gather(x, index, axis).tobytes() == read.tobytes()
    assert indexing.scatter_add(updates, index, axis, table).tobytes() == added.tobytes()
    assert built

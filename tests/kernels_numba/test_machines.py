"""Other processors, other settings of Numba's, and containers."""

import gc
import os
import platform
import subprocess
import sys
import weakref

import numpy as np
import pytest

from autodiff.compiler import pipeline
from autodiff.func import jit
from kernels_numba import cores, internals, native, target

x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 processors")


@x86
@pytest.mark.parametrize(
    ("name", "features", "size", "fuses"),
    [
        ("generic", "", 16, False),
        ("sandybridge", "", 32, False),
        ("haswell", "", 32, True),
        ("skylake-avx512", "", 64, True),
        ("skylake-avx512", "-avx512f", 32, True),
        ("skylake-avx512", "-avx", 16, False),
        ("generic", "+avx512f", 64, True),
    ],
)
def test_the_instruction_set_is_the_targets(name, features, size, fuses, monkeypatch):
    triple = internals.processor()[0]
    monkeypatch.setattr(internals, "processor", lambda: (triple, name, features))
    assert (target.vector_bytes(), target.has_fused_multiply_add()) == (size, fuses)


@pytest.mark.parametrize(
    ("assembly", "fuses"),
    [("fmadd d0, d0, d1, d2", True), ("b fma", False), ("jmp _fma@PLT", False)],
    ids=["ARM", "a call", "a call on macOS"],
)
def test_fusing_is_read_from_any_assembly(assembly, fuses, monkeypatch):
    monkeypatch.setattr(target, "_assembly", lambda processor: assembly)
    assert (target.vector_bytes(), target.has_fused_multiply_add()) == (16, fuses)


PROGRAM = """
import numpy as np
import autodiff
from autodiff.func import grad, jit, vmap

def f(x):
    return np.exp(np.sin(x)) * x**1.5

x = np.linspace(0.1, 9, 200_000)
slope = f(x) * (np.cos(x) + 1.5 / x)
order = np.arange(x.size)[::-1].copy()
t = autodiff.to_tensor(x, stop_gradient=False)
for found in (autodiff.grad(f(t[order]).sum(), t)[0].numpy(), jit(vmap(grad(f)))(x)):
    np.testing.assert_allclose(found, slope, rtol=1e-12, atol=1e-13)
"""


@pytest.mark.parametrize("setting", ["NUMBA_ENABLE_AVX=0", "NUMBA_DISABLE_JIT=1"])
def test_the_tape_and_jit_work_under_numbas_settings(setting):
    environment = os.environ | dict([setting.split("=")])
    subprocess.run([sys.executable, "-c", PROGRAM], env=environment, check=True)


@pytest.fixture
def many_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(64), raising=False)
    for name in ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(
    ("group", "files", "expected"),
    [
        (None, {}, 64),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/", {"cpu.max": "99900000 100000"}, 64),
        ("0::/a/b", {"a/b/cpu.max": "800000 100000", "a/cpu.max": "400000 100000"}, 4),
        ("0::/outside/the/container", {"cpu.max": "200000 100000"}, 2),
        ("3:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "1000"}, 64),
        ("3:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "5000", "cpu/cpu.cfs_period_us": "1000"}, 5),
    ],
)
def test_threads_respect_a_containers_quota(group, files, expected, tmp_path, many_cores):
    texts = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (texts | ({"proc/self/cgroup": group} if group else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert cores.count_cores(tmp_path) == expected


@pytest.mark.parametrize(
    ("numba", "openmp", "expected"),
    [("", "1", 1), ("3", "", 3), ("8", "1", 8), ("", "4,2", 4), ("", "many", 64), ("", "0", 64)],
)
def test_threads_respect_the_environment(
    numba, openmp, expected, tmp_path, many_cores, monkeypatch
):
    monkeypatch.setenv("NUMBA_NUM_THREADS", numba)
    monkeypatch.setenv("OMP_NUM_THREADS", openmp)
    assert cores.count_cores(tmp_path) == expected


def test_a_dropped_functions_machine_code_is_freed(monkeypatch):
    engines, link = [], native._link

    def watch(code):
        address, engine = link(code)
        engines.append(weakref.ref(engine))
        return address, engine

    def wave(x):
        return np.sin(x) * x

    (kept := jit(wave))(np.ones(2))
    monkeypatch.setattr(native, "_link", watch)
    monkeypatch.setattr(pipeline, "kernels", type(pipeline.kernels)(2))
    for size in range(3, 9):
        jit(wave)(np.ones(size))
    gc.collect()
    assert [engine() is not None for engine in engines] == [False] * 4 + [True] * 2
    np.testing.assert_allclose(kept(np.ones(2)), np.sin(1), rtol=1e-15)

"""What is true of the fused kernels themselves: their number, their instructions, their targets."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest

import autodiff
from autodiff.compiler import pipeline
from autodiff.compiler.llvm import streaming
from autodiff.func import grad, hessian, jacobian, jit, vmap
from autodiff_perf.workloads import WORKLOADS
from kernels_numba import native
from kernels_numba.target import vector_bytes

random = np.random.default_rng(0)


def energy(x):
    return np.sum(np.sin(x) * x[::-1]) + np.exp(0.3 * x[0] * x[1])


@pytest.fixture
def kernels(monkeypatch):
    monkeypatch.setattr(pipeline, "kernels", {})
    return pipeline.kernels


@pytest.mark.parametrize("workload", WORKLOADS, ids=lambda workload: workload.name)
def test_a_workload_is_one_kernel_and_agrees_with_the_uncompiled_form(workload, kernels):
    derivative = hessian if workload.derivative == "hessian" else jacobian
    function = vmap(derivative(lambda x: workload.function(np, x)))
    x = workload.samples(37)
    np.testing.assert_allclose(jit(function)(x), function(x), rtol=1e-9, atol=1e-12)
    assert len(kernels) == 1


def test_only_nested_loops_wait_for_llvms_whole_optimiser(kernels, monkeypatch):
    monkeypatch.setenv("AUTODIFF_CACHE", "off")
    jit(vmap(np.sin))(np.ones(2))  # the launcher and the thread pool come with the first kernel
    asked, optimise = [], native.optimise
    monkeypatch.setattr(native, "optimise", lambda *x: asked.append(x[2]) or optimise(*x))
    jit(vmap(grad(energy)))(np.ones((5, 3)))
    jit(np.diff)(np.ones(2000))
    jit(np.diff)(np.ones((50, 50)))
    assert asked == [False, False, True]


def test_a_new_batch_size_neither_traces_nor_compiles(kernels):
    traces = []
    compiled = jit(vmap(hessian(lambda x: traces.append(1) or energy(x))))
    for size in (100, 0, 1, 3, 8, 9, 17, 5003):
        x = random.normal(size=(size, 3))
        np.testing.assert_allclose(compiled(x), vmap(hessian(energy))(x), atol=1e-12)
    assert (len(traces), len(kernels)) == (1, 1)


@pytest.mark.parametrize("width", [3, 40])
def test_new_weights_compile_nothing(width, kernels):
    x = random.normal(size=(20, 3))
    for _ in range(3):
        weights, gain = random.normal(size=(width, 3)), random.normal()
        gradient = jit(vmap(grad(lambda x: gain * np.sum(np.tanh(weights @ x)))))(x)  # noqa: B023
        expected = gain * (1 - np.tanh(x @ weights.T) ** 2) @ weights
        np.testing.assert_allclose(gradient, expected, rtol=1e-9, atol=1e-12)
    assert len(kernels) == 1


@pytest.fixture
def assembly_of(kernels, monkeypatch):
    monkeypatch.setenv("AUTODIFF_CACHE", "off")

    texts, optimise = [], native.optimise

    def record(module, machine, *options):
        texts.append(machine.emit_assembly(optimise(module, machine, *options)))
        return optimise(module, machine, *options)

    monkeypatch.setattr(native, "optimise", record)

    def run(function, *arguments):
        jit(function)(*arguments)
        return "".join(texts)

    return run


@pytest.mark.parametrize(("inputs", "prefetches"), [(2, False), (5, True)])
def test_only_long_rows_of_output_are_prefetched(inputs, prefetches, assembly_of, monkeypatch):
    monkeypatch.setattr(streaming, "_LARGEST_TILES", 0)  # which would prefetch the inputs
    assembly = assembly_of(vmap(hessian(energy)), random.normal(size=(20, inputs)))
    assert bool(re.search(r"\t(prefetch|prfm)", assembly)) == prefetches


def test_a_sum_over_the_batch_takes_no_masked_store(assembly_of):
    def loss(weights, x):
        return np.sum(vmap(lambda row: np.sum(np.tanh(weights @ row)))(x))

    assembly = assembly_of(grad(loss), random.normal(size=(24, 24)), random.normal(size=(4096, 24)))
    assert assembly
    assert "maskmov" not in assembly


def test_the_assembly_holds_vector_instructions(kernels, assembly_of):
    assembly = assembly_of(vmap(hessian(energy)), random.normal(size=(20, 3)))
    (kernel,) = kernels.values()
    register = {64: "zmm", 32: "ymm", 16: r"(xmm|\.2d)"}[vector_bytes()]
    products = re.findall(rf"(?:mulpd|fmadd\d*pd|fmul|fmla).*{register}", assembly)
    assert len(products) > 20
    assert kernel.facts.lanes == 2 * vector_bytes() // 8  # a short sample takes two registers


@pytest.mark.parametrize("features", [None, "+avx2,+avx,+fma"])
def test_other_processors_get_the_same_values(features):
    if features and vector_bytes() < 32:
        pytest.skip("this processor cannot run AVX2")
    program = """
import numpy as np
from autodiff.func import hessian, jit, vmap
from autodiff_perf.workloads import WORKLOADS
for workload, dtype, tolerance in ((3, "f8", 1e-10), (6, "f8", 1e-10), (1, "f4", 1e-4)):
    workload = WORKLOADS[workload]
    function = vmap(hessian(lambda x: workload.function(np, x)))
    x = workload.samples(21).astype(dtype)
    np.testing.assert_allclose(jit(function)(x), function(x), rtol=tolerance, atol=tolerance)
"""
    settings = {"NUMBA_CPU_NAME": "generic"} | (
        {"NUMBA_CPU_FEATURES": features} if features else {}
    )
    subprocess.run([sys.executable, "-c", program], env=os.environ | settings, check=True)


def test_a_sum_over_the_batch_does_not_depend_on_the_threads():
    x, weights = random.normal(size=(200_003, 3)), random.normal(size=3)
    gradient = jit(grad(lambda weights, x: np.sum(np.sin(x @ weights))))
    before, results = autodiff.get_num_threads(), []
    try:
        for threads in (1, 2, 5):
            autodiff.set_num_threads(threads)
            results.append(gradient(weights, x).tolist())
    finally:
        autodiff.set_num_threads(before)
    assert results[0] == results[1] == results[2]
    np.testing.assert_allclose(results[0], np.cos(x @ weights) @ x, rtol=1e-10)


def test_a_compiled_index_is_checked():
    pick = jit(vmap(lambda x, index: 2 * x[index]))
    x, index = random.normal(size=(50, 4)), random.integers(-4, 4, 50)
    np.testing.assert_array_equal(pick(x, index), 2 * x[np.arange(50), index])
    index[33] = 4
    with pytest.raises(IndexError, match="use indices from -4 to 3"):
        pick(x, index)

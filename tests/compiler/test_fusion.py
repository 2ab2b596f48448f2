"""What whole programs compile to. Lost fusion, or code that grows with a size, fails here."""

from dataclasses import replace

import numpy as np
import pytest

import autodiff
from autodiff.compiler import pipeline
from autodiff.func import grad, jit
from autodiff_perf import whole_cases
from autodiff_perf.case import OURS
from autodiff_perf.whole_programs import distortion, triangle_mesh

CASES = {case.name: case for case in (*whole_cases.CASES, *whole_cases.GROWTH)}
NESTS_AND_CALLS = {
    "minimal_surface": (2, 0),
    "phase_field": (2, 0),
    "wave_inversion": (12, 0),
    "mesh_gradient": (2, 0),
    "neighbour_forces": (2, 0),
    "mesh_hvp": (2, 0),
    "bundle_cost": (3, 0),
    "lorenz_96": (11, 0),
    "recurrent_network": (10, 1),
    "gated_layers": (41, 0),
    "long_filter": (7, 0),
    "indexed_loop": (7, 0),
    "ensemble_fit": (5, 0),
    "mixture_likelihood": (3, 0),
    "cluster_curvature": (3, 0),
    "wide_network": (10, 8),
    "gaussian_process": (6, 3),
    "cluster_hessian": (4, 0),
    "indexed_writes": (7, 0),
}


def explained(case):
    return case.contenders(OURS)[0].function.explain(*case.inputs(case.default_batch))


@pytest.mark.parametrize("name", [*(case.name for case in whole_cases.CASES), "indexed_writes"])
def test_a_program_is_one_kernel_with_few_nests(name):
    report = explained(CASES[name])
    (kernel,), (nests, calls) = report.kernels, NESTS_AND_CALLS[name]
    assert kernel.nests <= nests
    assert len(report.unfused) == calls
    assert "copied" not in str(report)


@pytest.mark.parametrize(
    "name", ["minimal_surface", "wave_inversion", "mesh_gradient", "lorenz_96", "indexed_writes"]
)
def test_ten_times_the_size_is_the_same_code_and_ten_times_the_work(name, monkeypatch):
    case, facts = CASES[name], []
    for size in (case.default_batch // 2, 5 * case.default_batch):
        monkeypatch.setattr(pipeline, "kernels", {})
        explained(replace(case, default_batch=size))
        facts += [kernel.facts for kernel in pipeline.kernels.values()]
    small, large = facts
    assert large.size == small.size
    assert large.nanoseconds < 10.5 * small.nanoseconds


def test_the_tape_of_a_long_wave_is_checkpointed(monkeypatch):
    monkeypatch.setattr(pipeline, "kernels", {})
    explained(CASES["wave_inversion_long"])
    (kernel,) = pipeline.kernels.values()
    assert kernel.facts.shared_bytes < 200e6


def test_the_interior_of_a_stencil_has_no_guards():
    text = str(
        jit(grad(lambda u: np.sum(np.sin(np.diff(u) * u[:, 1:])))).explain(np.ones((99, 99)))
    )
    assert "if 1 <= j <= 97" in text or "if 1 <= k <= 97" in text
    assert "lanes" in text


def test_a_new_mesh_of_the_same_size_compiles_nothing():
    points, faces = triangle_mesh(30)
    energy, sources = distortion(np), []
    for seed in range(2):
        order = np.random.default_rng(seed).permutation(len(points))
        moved, renumbered = points[order], np.argsort(order)[faces]
        gradient = jit(grad(lambda x, faces=renumbered: energy(x, faces)))
        sources.append(gradient.explain(moved).kernels[0].source)
        np.testing.assert_allclose(gradient(moved), grad(energy)(points, faces)[order], atol=1e-9)
    assert sources[1] == "memory"


@pytest.mark.parametrize("bad", [900, -901, 1 << 62, -(1 << 63)])
def test_an_index_outside_the_mesh_raises_and_leaves_the_function_usable(bad):
    points, faces = triangle_mesh(30)
    gradient, broken = jit(grad(distortion(np))), faces.copy()
    broken[777, 1] = bad
    with pytest.raises(IndexError, match="from -900 to 899"):
        gradient(points, broken)
    np.testing.assert_array_equal(gradient(points, faces), gradient(points, faces - 900))


def test_a_scatter_has_the_same_bits_on_any_number_of_threads():
    arguments, gradient = triangle_mesh(200), jit(grad(distortion(np)))
    assert "partial" in str(gradient.explain(*arguments))
    before, results = autodiff.get_num_threads(), set()
    try:
        for threads in (1, 2, 5):
            autodiff.set_num_threads(threads)
            results.add(gradient(*arguments).tobytes())
    finally:
        autodiff.set_num_threads(before)
    assert len(results) == 1


def test_an_error_in_a_call_reaches_the_caller():
    function = jit(lambda a: np.sin(np.linalg.inv(a * a)))
    with pytest.raises(np.linalg.LinAlgError):
        function(np.ones((9, 9)))
    np.testing.assert_allclose(function(np.eye(9)), np.sin(np.eye(9)))

"""Routines as a Numba user writes them, against differences of the untouched function.

PYTEST_DONT_REWRITE, as Numba cannot compile a rewritten `assert`.
"""

import math

import numba
import numpy as np
import pytest
from differences import assert_close, jacobian

from autodiff import func

SHEAR, BULK = 80.0, 170.0
ORDERS = np.array([[2, 0, 0], [1, 1, 0], [0, 0, 1]])
CHANGES = np.array([[-2.0, 1, 0], [-1, -1, 1], [1, 1, -1]])
ARRHENIUS = np.array([[3.0, 1.2], [2.0, 0.7], [0.5, 2.0]])


@numba.njit
def flow_stress(plastic):
    saturation = 0.3 * math.exp(-15.0 * plastic)
    return 0.55 - saturation + 2.0 * plastic, 15.0 * saturation + 2.0


@numba.njit
def return_mapping(strain):
    volume = strain[0] + strain[1] + strain[2]
    stress = np.empty(6)
    norm = 0.0
    for i in range(6):
        stress[i] = 2 * SHEAR * (strain[i] - volume / 3) if i < 3 else SHEAR * strain[i]
        norm += stress[i] ** 2 * (1 if i < 3 else 2)
    trial = math.sqrt(1.5 * norm)
    if trial > flow_stress(0.0)[0]:
        step = 0.0
        for _ in range(8):
            flow, hardening = flow_stress(step)
            residual = trial - 3 * SHEAR * step - flow
            if abs(residual) < 1e-14:
                break
            step += residual / (3 * SHEAR + hardening)
        else:
            raise RuntimeError("The return mapping did not converge.")
        stress *= 1 - 3 * SHEAR * step / trial
    stress[:3] += BULK * volume
    return stress


@numba.njit
def kinetics(y):
    temperature = y[3]
    if temperature <= 0:
        raise ValueError("The temperature must be positive.")
    change = np.zeros(4)
    for reaction in range(len(ORDERS)):
        rate = ARRHENIUS[reaction, 0] * math.exp(-ARRHENIUS[reaction, 1] / temperature)
        for species in range(3):
            if ORDERS[reaction, species]:
                rate *= max(y[species], 0.0) ** ORDERS[reaction, species]
        for species in range(3):
            change[species] += CHANGES[reaction, species] * rate
        change[3] += rate * (0.2 if temperature < 1 else 0.1 + 0.1 * temperature)
    return change


@numba.njit
def pair(squared, cutoff):
    assert squared > 0, "Two atoms coincide."
    if squared >= cutoff**2:
        return 0.0
    sixth = 1 / squared**3
    return 4 * sixth * (sixth - 1) * (1 - math.sqrt(squared) / cutoff) ** 2


@numba.njit
def cluster(positions):
    energy = 0.0
    for i in range(len(positions)):
        for j in range(i):
            squared = 0.0
            for axis in range(2):
                squared += (positions[i, axis] - positions[j, axis]) ** 2
            energy += pair(squared, 1.8)
    return energy


random = np.random.default_rng(0)
GRID = 1.2 * np.array([[0, 0], [1, 0], [0, 1], [1, 1], [2, 0]])
STRAINS = random.normal(size=(4, 6)) * np.array([[1e-5], [1e-2], [3e-2], [1e-4]])


@pytest.mark.parametrize(
    ("routine", "samples", "unit"),
    [
        (return_mapping, STRAINS, 1e-2),
        (kinetics, np.array([[1, 0.5, 0.2, 0.8], [0.3, -0.1, 1, 1.5], [2, 1, 1, 3]]), 1),
        (cluster, GRID + random.uniform(-0.1, 0.1, (3, 5, 2)), 1),
    ],
)
def test_derivatives_match_differences(routine, samples, unit):
    plain = routine.py_func
    expected = [jacobian(lambda y: plain(y * unit), x / unit) / unit for x in samples]
    derivative = func.jacobian(routine)
    assert_close([derivative(x) for x in samples], expected, 1e-8)
    assert_close(func.vmap(derivative)(samples), expected, 1e-8)
    compiled = func.jit(func.vmap(derivative))
    assert_close(compiled(samples), expected, 1e-8)
    report = compiled.explain(samples)
    assert (len(report.kernels), report.unfused) == (1, [])


def test_the_tangent_at_rest_is_elastic():
    """There the untaken plastic path divides by zero."""
    expected = SHEAR * np.diag([2.0, 2, 2, 1, 1, 1])
    expected[:3, :3] += BULK - 2 * SHEAR / 3
    assert_close(func.vmap(func.jacobian(return_mapping))(np.zeros((1, 6)))[0], expected)


def test_coinciding_atoms_raise():
    with pytest.raises(AssertionError, match="Two atoms coincide"):
        func.vmap(func.grad(cluster))(np.stack([GRID, GRID[[0, 1, 2, 3, 3]]]))


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_loops_cost_little_more_than_array_forms(dtype):
    from autodiff_perf.case import OURS, OURS_PER_SAMPLE
    from autodiff_perf.numba_code import CASES

    for case in CASES:
        x = case.inputs(16)[0].astype(dtype)
        loops, arrays = (
            case.contenders(each, dtype)[0].function for each in (OURS, OURS_PER_SAMPLE)
        )
        assert_close(loops(x), arrays(x), 100 * np.finfo(dtype).eps)
        (ours,), (peer,) = (each.explain(x).kernels for each in (loops, arrays))
        assert ours.lanes == peer.lanes
        assert ours.instructions <= 1.3 * peer.instructions

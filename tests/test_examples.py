"""Each example runs as a script, draws its plot, and agrees with something independent."""

import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.optimize import brentq, curve_fit
from scipy.sparse import csc_array
from scipy.sparse.linalg import spsolve
from scipy.spatial.transform import Rotation

ROOT = Path(__file__).parents[1]
SCRIPTS = sorted((ROOT / "examples").glob("*.py"))


def check_curve_fit(example):
    values, covariance = curve_fit(
        lambda time, *parameters: example.model(parameters, time),
        example.times,
        example.measured,
        example.truth,
    )
    assert_allclose(example.fit.x, values, rtol=1e-5)
    assert_allclose(example.errors, np.sqrt(np.diag(covariance)), rtol=1e-4)


def check_stiff_ode(example):
    cells, final = example.CELLS, example.solution.y[:, -1]
    u, v = np.split(final, 2)
    diffusion = example.DIFFUSION * (np.eye(cells, k=1) - 2 * np.eye(cells) + np.eye(cells, k=-1))
    by_hand = np.block(
        [
            [np.diag(2 * u * v - 4) + diffusion, np.diag(u * u)],
            [np.diag(3 - 2 * u * v), diffusion - np.diag(u * u)],
        ]
    )
    found = example.jacobian(10.0, final)
    assert found.nnz == np.count_nonzero(by_hand)
    assert_allclose(found.toarray(), by_hand, rtol=1e-12)

    # With u and v interleaved the Jacobian is banded, and LSODA finds it by differences.
    order = np.arange(2 * cells).reshape(2, -1).T.ravel()
    back = np.argsort(order)
    options = {"method": "LSODA", "lband": 2, "uband": 2, "rtol": 1e-9, "atol": 1e-11}
    reference = solve_ivp(
        lambda time, state: example.rate(time, state[back])[order],
        (0, 10),
        example.start[order],
        **options,
    )
    assert_allclose(final, reference.y[back, -1], rtol=1e-4)


def check_finite_elements(example):
    deformations = example.positions[example.triangles].mT @ example.slopes
    dilation = np.log(np.linalg.det(deformations))[:, None, None]
    inverse = np.linalg.inv(deformations).mT
    piola = example.SHEAR * (deformations - inverse) + example.LAME * dilation * inverse
    forces = np.zeros_like(example.nodes)
    np.add.at(forces, example.triangles, example.areas[:, None, None] * example.slopes @ piola.mT)
    assert np.abs(forces.ravel()[example.free]).max() < 1e-11
    assert forces[example.nodes[:, 0] == 2, 0].sum() > 1
    assert_allclose(example.areas.sum(), 2)

    first, second, third = example.residuals[-3:]
    assert 1.8 < np.log(third / second) / np.log(second / first) < 2.2


def check_hyperelastic_mesh(example):
    def stresses(positions):
        deformations = positions[example.triangles].mT @ slopes
        dilation = np.log(np.linalg.det(deformations))[:, None, None]
        inverse = np.linalg.inv(deformations).mT
        return example.SHEAR * (deformations - inverse) + example.LAME * dilation * inverse

    def forces(positions):
        total = np.zeros_like(positions)
        pieces = example.areas[:, None, None] * slopes @ stresses(positions).mT
        np.add.at(total, example.triangles, pieces)
        return total[example.free].ravel()

    slopes = np.array([[-1, -1], [1, 0], [0, 1]]) @ example.inverses
    positions, unknowns = example.positions, example.unknowns
    assert np.abs(forces(positions)).max() < 1e-10
    assert_allclose(np.ptp(positions[:, 0]), 2 * example.STRETCH)
    assert_allclose(example.areas.sum(), 4 - np.pi * example.RADIUS**2, rtol=1e-3)
    step = np.zeros_like(positions)
    step[example.free] = np.random.default_rng(1).normal(0, 1e-7, step[example.free].shape)
    change = example.stiffness(unknowns, example.STRETCH) @ step[example.free].ravel()
    assert_allclose(change, (forces(positions + step) - forces(positions - step)) / 2, atol=1e-13)
    assert max(map(len, example.histories)) <= 7


def check_physics_informed(example):
    points = np.random.default_rng(1).uniform(size=(200, 2))
    learned = [example.network(point, example.fit.x) for point in points]
    exact = np.sin(np.pi * points[:, 0]) * np.sin(2 * np.pi * points[:, 1])
    assert np.abs(learned - exact).max() < 1e-3
    assert np.abs(example.error).max() < 1e-3


def check_bundle_adjustment(example):
    def misfit(unknowns):
        cameras, points = example.unpack(unknowns)
        turns = Rotation.from_quat(np.column_stack([cameras[:, :3], np.ones(len(cameras))]))
        seen = turns[example.which_camera].apply(points[example.which_point])
        seen += cameras[example.which_camera, 3:]
        return np.ravel(example.FOCAL_LENGTH * seen[:, :2] / seen[:, 2:] - example.pixels)

    found = example.fit.x
    step = np.random.default_rng(1).normal(0, 1e-6, found.size)
    difference = (misfit(found + step) - misfit(found - step)) / 2
    assert_allclose(example.fit.jac @ step, difference, atol=1e-10)
    # At the optimum, what is left is the noise, less one degree of freedom for each unknown.
    left = np.sqrt(np.sum(misfit(found) ** 2) / (example.pixels.size - found.size))
    assert_allclose(left, example.NOISE, rtol=0.05)
    information = (example.fit.jac.T @ example.fit.jac).toarray() / example.NOISE**2
    standard_errors = np.sqrt(np.diag(np.linalg.inv(information)))
    assert np.all(np.abs(found - example.truth) < 5 * standard_errors)


def check_adaptive_solver(example):
    def misfit(p):
        options = {"t_eval": example.TIMES, "method": "DOP853", "rtol": 1e-12, "atol": 1e-12}
        found = solve_ivp(lambda t, y: example.rate.py_func(y, p), (0, 12), [1, 1], **options)
        return 0.5 * np.sum((found.y.T - example.measured) ** 2) / example.NOISE**2

    best, move = example.fit.x, example.errors * [0.01, -0.02, 0.01, 0.03]
    ahead, behind = misfit(best + move) - misfit(best), misfit(best - move) - misfit(best)
    curvature = example.curvature(best, example.TIMES, example.measured)
    assert_allclose(ahead + behind, move @ curvature @ move, rtol=1e-4)
    assert abs(ahead - behind) < 0.1 * (ahead + behind)
    assert np.all(abs(best - example.truth) < 3 * example.errors)


def check_thin_film(example):
    """Against Rouard's recursion on Fresnel's coefficients."""
    media, amplitude = [1.0, *example.INDICES, example.GLASS], 0
    for at in reversed(range(len(media) - 1)):
        step = (media[at] - media[at + 1]) / (media[at] + media[at + 1])
        amplitude = (step + amplitude) / (1 + step * amplitude)
        if at:
            phase = 4 * np.pi * media[at] * example.design.x[at - 1] / example.WAVELENGTHS
            amplitude = amplitude * np.exp(-1j * phase)
    assert_allclose(example.spectrum(example.design.x), abs(amplitude) ** 2, atol=1e-14)
    assert np.mean(abs(amplitude) ** 2) < 0.002


def check_plasticity(example):
    """Against the closed form of radial return's tangent."""
    shear, volume = example.SHEAR, np.outer(example.VOLUME, example.VOLUME)
    deviatoric = np.eye(6) - volume / 3
    for strain, plastic, found in zip(example.strains[:50], example.plastics, example.tangents):  # noqa: B905
        deviator, expected = 2 * shear * deviatoric @ strain, 2 * shear * deviatoric
        trial = np.sqrt(1.5) * np.linalg.norm(deviator)

        def excess(step, trial=trial, plastic=plastic):
            return trial - 3 * shear * step - example.strength(plastic + step)

        if excess(0) > 0:
            step, normal = brentq(excess, 0, 1, xtol=1e-18), deviator / np.linalg.norm(deviator)
            slope = example.SATURATION * example.SPEED * np.exp(-example.SPEED * (plastic + step))
            expected *= 1 - 3 * shear * step / trial
            expected += (
                6 * shear**2 * (step / trial - 1 / (3 * shear + slope)) * np.outer(normal, normal)
            )
        assert_allclose(found, example.BULK * volume + expected, rtol=1e-9, atol=1e-6)


def check_topology_optimisation(example):
    density = example.smoothing @ example.design
    moduli = example.VOID + (1 - example.VOID) * density**3
    blocks, unknowns, free = moduli[:, None, None] * example.element, example.unknowns, example.free
    places = np.repeat(unknowns, 8, axis=1).ravel(), np.tile(unknowns, 8).ravel()
    moved = np.zeros(free.size)
    moved[free] = spsolve(csc_array((blocks.ravel(), places))[free][:, free], example.load)
    # Compliance is self-adjoint, so its slope is minus each element's share of the work.
    work = np.einsum("ei,ij,ej->e", moved[unknowns], example.element, moved[unknowns])
    by_hand = example.smoothing.T @ (-3 * (1 - example.VOID) * density**2 * work)
    value, slope = example.assess(example.design)
    assert_allclose(value, moduli @ work, rtol=1e-9)
    assert_allclose(slope, by_hand, atol=1e-8 * abs(by_hand).max())
    assert_allclose(density.mean(), example.VOLUME, rtol=1e-3)
    assert value < example.history[0] / 4
    assert np.sum(np.linalg.eigvalsh(example.element) < 1e-12) == 3  # the rigid motions


# SciPy's BDF subtracts a row of `np.empty` that it has not written yet, and never uses the result.
@pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning:scipy.integrate._ivp.bdf")
@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.stem)
def test_example(script, tmp_path, monkeypatch, capsys):
    plot = tmp_path / "plot.png"
    matplotlib.use("agg")
    monkeypatch.setattr(sys, "argv", [str(script), str(plot)])
    names = runpy.run_path(str(script), run_name="__main__")
    plt.close("all")
    assert capsys.readouterr().out
    assert plt.imread(plot).std() > 0
    globals()[f"check_{script.stem}"](SimpleNamespace(**names))


def test_the_readme_lists_every_example():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert SCRIPTS
    assert [script.name for script in SCRIPTS if f"(examples/{script.name})" not in readme] == []

"""Recover cameras and a cloud of points together, from noisy pixels.

Usage: python examples/bundle_adjustment.py [plot.png]
"""

import sys

import numpy as np
from scipy.optimize import least_squares

from autodiff import sparse
from autodiff.func import jit, vmap

CAMERAS, POINTS, FOCAL_LENGTH, NOISE = 10, 300, 800.0, 0.5


def project(camera, point):
    """A camera is a rotation, as its axis times tan(angle / 2), and then a translation."""
    axis, shift = camera[:3], camera[3:]
    turn = np.cross(axis, point)
    seen = point + 2 * (turn + np.cross(axis, turn)) / (1 + axis @ axis) + shift
    return FOCAL_LENGTH * seen[:2] / seen[2]


generator = np.random.default_rng(0)
true_points = generator.uniform(-1, 1, (POINTS, 3))
true_cameras = generator.normal([0, 0, 0, 0, 0, 6], 0.3, (CAMERAS, 6))
# Each point is seen by six cameras.
which_camera = np.ravel([generator.permutation(CAMERAS)[:6] for _ in range(POINTS)])
which_point = np.repeat(np.arange(POINTS), 6)
pixels = vmap(project)(true_cameras[which_camera], true_points[which_point])
pixels += generator.normal(0, NOISE, pixels.shape)


def unpack(unknowns):
    """Two cameras are known, which fixes the scene's place and scale."""
    cameras, points = np.split(unknowns, [6 * (CAMERAS - 2)])
    return np.vstack([true_cameras[:2], cameras.reshape(-1, 6)]), points.reshape(-1, 3)


def residuals(unknowns):
    cameras, points = unpack(unknowns)
    return np.ravel(vmap(project)(cameras[which_camera], points[which_point]) - pixels)


truth = np.concatenate([true_cameras[2:].ravel(), true_points.ravel()])
start = truth + generator.normal(0, 0.05, truth.size)
fit = least_squares(jit(residuals), start, jac=sparse.jacobian(residuals), x_scale="jac")

before, after = residuals(start).reshape(-1, 2), fit.fun.reshape(-1, 2)
distances = np.linalg.norm(unpack(fit.x)[1] - true_points, axis=1)
print(f"{len(pixels)} observations, {truth.size} unknowns, {fit.jac.nnz} entries in the Jacobian")
print(f"error in pixels: {before.std():.1f} before, {after.std():.2f} after (noise: {NOISE})")
print(f"median distance from a true point: {np.median(distances):.4f}")

if len(sys.argv) > 1:
    import matplotlib.pyplot as plt

    figure, panels = plt.subplots(1, 2, figsize=(9, 4.2), layout="constrained")
    for axes, errors, title in zip(panels, [before, after], ["Before", "After"], strict=True):
        axes.scatter(*errors.T, s=3)
        axes.set(title=title, xlabel="error in x, pixels", ylabel="error in y, pixels")
        axes.axis("equal")
    figure.savefig(sys.argv[1])

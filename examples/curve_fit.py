"""Fit a damped oscillation to noisy data, with standard errors and a confidence band.

Usage: python examples/curve_fit.py [plot.png]
"""

import sys

import numpy as np
from scipy.optimize import least_squares

from autodiff.func import grad, jit, vmap


def model(parameters, time):
    amplitude, decay, frequency, phase = parameters
    return amplitude * np.exp(-decay * time) * np.cos(frequency * time + phase)


truth = np.array([2.0, 0.4, 3.0, 0.5])
times = np.linspace(0, 6, 80)
measured = model(truth, times) + np.random.default_rng(0).normal(0, 0.15, times.size)

# One row for each time. The parameters are shared, so they are not mapped.
sensitivities = jit(vmap(grad(model), in_axes=(None, 0)))

fit = least_squares(
    lambda parameters: model(parameters, times) - measured,
    x0=[1.0, 1.0, 2.5, 0.0],
    jac=lambda parameters: sensitivities(parameters, times),
)
noise_variance = np.sum(fit.fun**2) / (times.size - fit.x.size)
covariance = noise_variance * np.linalg.inv(fit.jac.T @ fit.jac)
errors = np.sqrt(np.diag(covariance))

names = ["amplitude", "decay", "frequency", "phase"]
for name, value, error, true in zip(names, fit.x, errors, truth, strict=True):
    print(f"{name:10} {value:.3f} +/- {error:.3f}   (true: {true})")

if len(sys.argv) > 1:
    import matplotlib.pyplot as plt

    grid = np.linspace(0, 6, 400)
    curve, rows = model(fit.x, grid), sensitivities(fit.x, grid)
    band = 2 * np.sqrt(np.sum(rows @ covariance * rows, axis=1))
    figure, axes = plt.subplots(layout="constrained")
    axes.plot(times, measured, "k.", label="measured")
    axes.plot(grid, curve, label="fit")
    axes.fill_between(grid, curve - band, curve + band, alpha=0.3, label="two standard errors")
    axes.set(xlabel="time", ylabel="displacement")
    axes.legend()
    figure.savefig(sys.argv[1])

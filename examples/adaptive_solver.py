"""Fit a predator and prey model through an adaptive Runge-Kutta solver, by Newton's method.

The solver is a plain @njit loop. Its gradient and Hessian are compiled from it, unchanged.

Usage: python examples/adaptive_solver.py [plot.png]
"""

import sys

import numpy as np
from numba import njit
from scipy.optimize import minimize

from autodiff.func import hessian, jit, value_and_grad, vmap

TOLERANCE, NOISE = 1e-7, 0.05
TIMES = np.linspace(0, 12, 25)


@njit
def rate(y, p):
    return np.array([y[0] * (p[0] - p[1] * y[1]), y[1] * (p[2] * y[0] - p[3])])


@njit
def solve(p, times):
    """By the pair of Bogacki and Shampine, with steps that land on each of the times."""
    out = np.ones((len(times), 2))
    y, t, wanted = np.ones(2), times[0], 0.01
    for i in range(1, len(times)):
        while t < times[i]:
            h = min(wanted, times[i] - t)
            k1 = rate(y, p)
            k2 = rate(y + h / 2 * k1, p)
            k3 = rate(y + 3 * h / 4 * k2, p)
            new = y + h * (2 * k1 + 3 * k2 + 4 * k3) / 9
            gap = h * (-5 * k1 + 6 * k2 + 8 * k3 - 9 * rate(new, p)) / 72
            error = np.sqrt(np.sum(gap**2)) / TOLERANCE
            if error <= 1:
                y, t = new, t + h
            wanted = h * min(4.0, 0.9 * max(error, 1e-3) ** (-1 / 3))
        out[i] = y
    return out


@njit
def misfit(p, times, measured):
    return 0.5 * np.sum((solve(p, times) - measured) ** 2) / NOISE**2


truth = np.array([1.1, 0.6, 0.4, 0.9])
measured = solve(truth, TIMES) + np.random.default_rng(0).normal(0, NOISE, (len(TIMES), 2))

curvature = jit(hessian(misfit))
fit = minimize(
    jit(value_and_grad(misfit)),
    [1.0, 0.5, 0.5, 1.0],
    args=(TIMES, measured),
    jac=True,
    hess=curvature,
    method="trust-exact",
    options={"gtol": 1e-2},
)
errors = np.sqrt(np.diag(np.linalg.inv(curvature(fit.x, TIMES, measured))))
print(f"{fit.nit} Newton steps")
for found, error, true in zip(fit.x, errors, truth, strict=True):
    print(f"{found:.4f} +- {error:.4f}   (truly {true})")

if len(sys.argv) > 1:
    import matplotlib.pyplot as plt

    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.5), layout="constrained")
    fine = np.linspace(0, 12, 300)
    for name, points, curve in zip(
        ("prey", "predators"), measured.T, solve(fit.x, fine).T, strict=True
    ):
        (line,) = left.plot(fine, curve, label=name)
        left.plot(TIMES, points, "o", color=line.get_color())
    left.set(xlabel="time", title="The fit")
    left.legend()
    moves = np.linspace(-3, 3, 41) * errors[0]
    trials = fit.x + np.outer(moves, [1, 0, 0, 0])
    values = jit(vmap(misfit, (0, None, None)))(trials, TIMES, measured)
    right.plot(trials[:, 0], values, "o", label="misfit")
    parabola = fit.fun + curvature(fit.x, TIMES, measured)[0, 0] * moves**2 / 2
    right.plot(trials[:, 0], parabola, label="from the Hessian")
    right.set(xlabel="the prey's growth rate", title="Around the optimum")
    right.legend()
    figure.savefig(sys.argv[1])

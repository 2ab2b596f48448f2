"""Integrate the Brusselator, a stiff reaction and diffusion, with an exact sparse Jacobian.

Usage: python examples/stiff_ode.py [plot.png]
"""

import sys

import numpy as np
from scipy.integrate import solve_ivp

from autodiff import sparse

CELLS = 500
DIFFUSION = 0.02 * (CELLS + 1) ** 2


def second_difference(values, boundary):
    return np.diff(np.pad(values, 1, constant_values=boundary), 2)


def rate(time, state):
    u, v = np.split(state, 2)
    du = 1 + u * u * v - 4 * u + DIFFUSION * second_difference(u, boundary=1.0)
    dv = 3 * u - u * u * v + DIFFUSION * second_difference(v, boundary=3.0)
    return np.concatenate([du, dv])


positions = np.linspace(0, 1, CELLS + 2)[1:-1]
start = np.concatenate([1 + np.sin(2 * np.pi * positions), np.full(CELLS, 3.0)])

# The pattern is found from the code of `rate`.
jacobian = sparse.jacobian(rate, argnums=1)
solution = solve_ivp(rate, (0, 10), start, method="BDF", jac=jacobian, rtol=1e-6, atol=1e-8)

print(f"{start.size} unknowns, and {jacobian(0.0, start).nnz} entries in the Jacobian")
print(f"{solution.t.size - 1} steps; evaluations of the Jacobian: {solution.njev}")
print(f"u in the middle at time 10: {solution.y[CELLS // 2, -1]:.5f}")

if len(sys.argv) > 1:
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(layout="constrained")
    image = axes.pcolormesh(solution.t, positions, solution.y[:CELLS], shading="gouraud")
    axes.set(xlabel="time", ylabel="position")
    figure.colorbar(image, label="concentration u")
    figure.savefig(sys.argv[1])

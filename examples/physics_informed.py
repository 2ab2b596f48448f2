"""Train a network to solve Poisson's equation on the unit square, to within 0.001 everywhere.

The residual holds second derivatives in the inputs, and is differentiated again in the weights.

Usage: python examples/physics_informed.py [plot.png]
"""

import sys

import numpy as np
from scipy.optimize import least_squares

from autodiff.func import grad, hessian, jit, vmap

WIDTH = 10


def exact(x, y):
    return np.sin(np.pi * x) * np.sin(2 * np.pi * y)


def source(x, y):
    return 5 * np.pi**2 * exact(x, y)


def network(point, weights):
    first, second, last = np.split(weights, [3 * WIDTH, (WIDTH + 4) * WIDTH])
    hidden = 2 * point - 1
    for layer in first.reshape(3, WIDTH), second.reshape(WIDTH + 1, WIDTH):
        hidden = np.tanh(hidden @ layer[:-1] + layer[-1])
    # The factor makes the solution 0 on the boundary.
    return 16 * np.prod(point * (1 - point)) * (hidden @ last)


def residual(weights, point):
    return np.trace(hessian(network)(point, weights)) + source(*point)


generator = np.random.default_rng(0)
points = generator.uniform(size=(512, 2))
start = generator.normal(0, 0.4, (WIDTH + 5) * WIDTH)
residuals = jit(vmap(residual, in_axes=(None, 0)))
slopes = jit(vmap(grad(residual), in_axes=(None, 0)))
fit = least_squares(residuals, start, slopes, method="lm", x_scale=1, max_nfev=80, args=(points,))

x, y = np.mgrid[0:1:51j, 0:1:51j]
grid = np.column_stack([x.ravel(), y.ravel()])
learned = vmap(network, in_axes=(0, None))(grid, fit.x).reshape(x.shape)
error = learned - exact(x, y)
print(f"mean squared residual: {np.mean(fit.fun**2):.1e} after {fit.njev} steps")
print(f"largest error against the exact solution: {np.abs(error).max():.1e}")

if len(sys.argv) > 1:
    import matplotlib.pyplot as plt

    figure, panels = plt.subplots(1, 2, figsize=(9, 3.7), layout="constrained")
    for axes, values, title in zip(panels, [learned, error], ["Network", "Error"], strict=True):
        limit = np.abs(values).max()
        figure.colorbar(axes.pcolormesh(x, y, values, cmap="RdBu_r", vmin=-limit, vmax=limit))
        axes.set(title=title, xlabel="x", ylabel="y", aspect="equal")
    figure.savefig(sys.argv[1])

"""The stiffest cantilever for a given amount of material, by a gradient through a sparse solve.

Usage: python examples/topology_optimisation.py [plot.png]
"""

import sys

import numpy as np
from scipy.optimize import brentq
from scipy.sparse import diags_array, kron

from autodiff import sparse
from autodiff.func import jit, value_and_grad

WIDTH, HEIGHT, VOLUME = 60, 30, 0.4
POISSON, VOID = 0.3, 1e-6

# The stiffness of a unit square in plane stress, from four Gauss points.
corners = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
material = np.array([[1, POISSON, 0], [POISSON, 1, 0], [0, 0, (1 - POISSON) / 2]])
element = np.zeros((8, 8))
for point in corners / np.sqrt(3):
    along, across = (corners * (1 + corners * point)[:, ::-1] / 2).T
    strain = np.zeros((3, 8))
    strain[0, ::2], strain[1, 1::2], strain[2, ::2], strain[2, 1::2] = along, across, across, along
    element += strain.T @ material @ strain / (4 * (1 - POISSON**2))

grid = np.arange((WIDTH + 1) * (HEIGHT + 1)).reshape(WIDTH + 1, HEIGHT + 1)
squares = np.stack([grid[:-1, :-1], grid[1:, :-1], grid[1:, 1:], grid[:-1, 1:]], -1).reshape(-1, 4)
unknowns = (2 * squares[:, :, None] + [0, 1]).reshape(-1, 8)

# The left edge is clamped, and the middle of the right edge is pulled down.
free = np.repeat(grid.ravel() > HEIGHT, 2)
numbers = np.where(free, np.cumsum(free) - 1, -1)
rows, columns = np.repeat(numbers[unknowns], 8, 1).ravel(), np.tile(numbers[unknowns], 8).ravel()
kept = np.flatnonzero((rows >= 0) & (columns >= 0))
load = np.zeros(free.sum())
load[numbers[2 * grid[-1, HEIGHT // 2] + 1]] = -1

# Each density is a mean over its neighbours, which rules out a chequerboard.
blurs = [diags_array([1.0, 2, 1], offsets=[-1, 0, 1], shape=(n, n)) for n in (WIDTH, HEIGHT)]
smoothing = diags_array(1 / kron(*blurs).sum(1)) @ kron(*blurs)


def compliance(design):
    """The work of the load. The cube makes half-dense material a poor bargain."""
    moduli = VOID + (1 - VOID) * (smoothing @ design) ** 3
    values = np.outer(moduli, element).ravel()[kept]
    return load @ sparse.solve(values, rows[kept], columns[kept], load)


def improved(design, slope):
    """Material goes where it gains more than its price, which is set so that all is used."""
    shares = smoothing.mean(0)

    def at(log_price):
        wanted = design * np.sqrt(np.maximum(-slope, 0) / shares / np.exp(log_price))
        return np.clip(wanted, np.maximum(design - 0.2, 0), np.minimum(design + 0.2, 1))

    return at(brentq(lambda log_price: shares @ at(log_price) - VOLUME, -30, 30))


assess = jit(value_and_grad(compliance))
design, history = np.full(WIDTH * HEIGHT, VOLUME), []
for iteration in range(40):
    value, slope = assess(design)
    history.append(value)
    design = improved(design, slope)
    if iteration % 10 == 0:
        print(f"iteration {iteration}: compliance {value:.1f}")

if len(sys.argv) > 1:
    import matplotlib.pyplot as plt

    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.5), layout="constrained")
    left.imshow((smoothing @ design).reshape(WIDTH, HEIGHT).T, cmap="gray_r", origin="lower")
    left.set(title=f"A cantilever that fills {VOLUME:.0%} of its box")
    right.semilogy(history, "o-")
    right.set(xlabel="iteration", ylabel="compliance")
    figure.savefig(sys.argv[1])

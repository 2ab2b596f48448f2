"""Pull a rubber sheet with a hole. Only its energy is written; the stiffness matrix is derived.

Usage: python examples/hyperelastic_mesh.py [plot.png]
"""

import sys

import numpy as np
from scipy.sparse.linalg import spsolve

from autodiff import sparse
from autodiff.func import grad, jit, traceable

SHEAR, LAME, RADIUS, STRETCH = 1.0, 4.0, 0.4, 1.8
RINGS, SPOKES = 25, 96

# Rings of nodes lead from the hole to the edge of a 2 by 2 sheet.
angles = np.linspace(0, 2 * np.pi, SPOKES, endpoint=False)
circle = np.column_stack([np.cos(angles), np.sin(angles)])
square = circle / np.abs(circle).max(axis=1, keepdims=True)
nodes = np.linspace(RADIUS * circle, square, RINGS).reshape(-1, 2)
numbers = np.arange(len(nodes)).reshape(RINGS, SPOKES)
turned = np.roll(numbers, -1, axis=1)
quadrangles = np.stack([numbers[:-1], numbers[1:], turned[1:], turned[:-1]], axis=-1)
triangles = quadrangles[..., [0, 1, 2, 0, 2, 3]].reshape(-1, 3)
edges = (nodes[triangles[:, 1:]] - nodes[triangles[:, :1]]).mT
inverses, areas = np.linalg.inv(edges), np.linalg.det(edges) / 2
free = np.abs(nodes[:, 0]) < 1 - 1e-9


@traceable
def place(unknowns, stretch):
    """The left and right edges are clamped, and the unknowns move the other nodes."""
    positions = nodes * np.array([stretch, 1.0])
    positions[free] += unknowns.reshape(-1, 2)
    return positions


def densities(positions):
    """Neo-Hookean, in plane strain."""
    corners = positions[triangles]
    deformations = (corners[:, 1:] - corners[:, :1]).mT @ inverses
    dilation = np.log(np.linalg.det(deformations))
    squares = np.sum(deformations**2, axis=(1, 2))
    return SHEAR * (squares / 2 - 1 - dilation) + LAME / 2 * dilation**2


def energy(unknowns, stretch):
    return areas @ densities(place(unknowns, stretch))


force, stiffness = jit(grad(energy)), sparse.hessian(energy)

unknowns, histories = np.zeros(2 * free.sum()), []
stretches = np.linspace(1, STRETCH, 5)[1:]
for stretch in stretches:
    residuals = []
    for _ in range(20):
        residual = force(unknowns, stretch)
        residuals.append(np.linalg.norm(residual))
        if residuals[-1] < 1e-10:
            break
        unknowns = unknowns - spsolve(stiffness(unknowns, stretch), residual)
    histories.append(residuals)
    print(f"stretch {stretch:.1f}: residual {residuals[-1]:.0e} after {len(residuals) - 1} steps")
positions = place(unknowns, STRETCH)
print(f"{unknowns.size} unknowns, {stiffness.pattern(unknowns, stretch).nnz} stored entries")

if len(sys.argv) > 1:
    import matplotlib.pyplot as plt

    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.5), layout="constrained")
    image = left.tripcolor(*positions.T, triangles, facecolors=densities(positions))
    left.set(aspect="equal", title="The stretched sheet")
    figure.colorbar(image, label="energy density")
    for stretch, residuals in zip(stretches, histories, strict=True):
        right.semilogy(residuals, "o-", label=f"stretch {stretch:.1f}")
    right.set(xlabel="Newton iteration", ylabel="residual")
    right.legend()
    figure.savefig(sys.argv[1])

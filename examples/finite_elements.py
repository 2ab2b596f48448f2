"""Stretch and shear a rubber block. With exact tangents, Newton's method converges quadratically.

Usage: python examples/finite_elements.py [plot.png]
"""

import sys

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.linalg import spsolve
from scipy.spatial import Delaunay

from autodiff.func import grad, hessian, jit, vmap

SHEAR, LAME = 1.0, 4.0


def energy(deformation):
    """Neo-Hookean, in plane strain. It is all that is written about the material."""
    dilation = np.log(np.linalg.det(deformation))
    return SHEAR * (np.sum(deformation**2) / 2 - 1 - dilation) + LAME / 2 * dilation**2


stress = jit(vmap(grad(energy)))  # (elements, 2, 2)
tangent = jit(vmap(hessian(energy)))  # (elements, 2, 2, 2, 2)

# Linear triangles on a 2 by 1 block, with the gradients of their shape functions.
nodes = np.mgrid[0:2:41j, 0:1:21j].reshape(2, -1).T
triangles = Delaunay(nodes).simplices
edges = nodes[triangles[:, 1:]] - nodes[triangles[:, :1]]
areas = np.abs(np.linalg.det(edges)) / 2
slopes = np.array([[-1, -1], [1, 0], [0, 1]]) @ np.linalg.inv(edges).mT
unknowns = (2 * triangles[:, :, None] + [0, 1]).reshape(-1, 6)
rows, columns = np.repeat(unknowns, 6, axis=1).ravel(), np.tile(unknowns, 6).ravel()

# Both ends are clamped, and the right one has moved by (1, 0.5).
free = np.repeat((nodes[:, 0] > 0) & (nodes[:, 0] < 2), 2)
positions = nodes + nodes[:, :1] / 2 * [1.0, 0.5]

residuals = []
for iteration in range(20):
    deformations = positions[triangles].mT @ slopes
    pieces = np.einsum("e,eij,eaj->eai", areas, stress(deformations), slopes)
    force = np.bincount(unknowns.ravel(), pieces.ravel())[free]
    residuals.append(np.linalg.norm(force))
    print(f"iteration {iteration}: residual {residuals[-1]:.1e}")
    if residuals[-1] < 1e-11:
        break
    blocks = np.einsum("e,eijkl,eaj,ebl->eaibk", areas, tangent(deformations), slopes, slopes)
    stiffness = coo_array((blocks.ravel(), (rows, columns))).tocsr()
    positions[free.reshape(-1, 2)] -= spsolve(stiffness[free][:, free], force)

if len(sys.argv) > 1:
    import matplotlib.pyplot as plt

    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.5), layout="constrained")
    image = left.tripcolor(*positions.T, triangles, facecolors=vmap(energy)(deformations))
    left.set(aspect="equal", title="The deformed block")
    figure.colorbar(image, label="energy density")
    right.semilogy(residuals, "o-")
    right.set(xlabel="Newton iteration", ylabel="residual", xticks=range(len(residuals)))
    figure.savefig(sys.argv[1])

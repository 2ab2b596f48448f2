"""One case: the sparse Hessian of a neo-Hookean energy on an unstructured mesh of triangles."""

from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from autodiff import sparse

from . import casadi_peer, checks
from .case import EVALUATION, OURS, Case, Contender, Inputs, SkippedError

SHEAR, LAME = 1.0, 4.0


class Mesh(NamedTuple):
    nodes: np.ndarray
    triangles: np.ndarray
    inverses: np.ndarray
    """Of the matrix whose columns are two edges of a triangle at rest."""
    areas: np.ndarray


def _density(squares: Any, dilation: Any) -> Any:
    return SHEAR * (squares / 2 - 1 - dilation) + LAME / 2 * dilation**2


def _energy(mesh: Mesh, x: Any) -> Any:
    corners = x.reshape(-1, 2)[mesh.triangles]
    deformations = (corners[:, 1:] - corners[:, :1]).mT @ mesh.inverses
    squares = np.sum(deformations**2, axis=(1, 2))
    return np.sum(mesh.areas * _density(squares, np.log(np.linalg.det(deformations))))


class MeshHessian(Case):
    name = "mesh_hessian"
    task = "sparse hessian"

    def __init__(self, side: int = 100) -> None:
        self.side, self.default_batch = side, 2 * side**2

    @cached_property
    def _mesh(self) -> Mesh:
        """A grid whose inner nodes are moved at random, and then triangulated."""
        from scipy.spatial import Delaunay

        grid = np.indices((self.side, self.side), float).transpose(1, 2, 0)
        grid[1:-1, 1:-1] += np.random.default_rng(0).uniform(-0.2, 0.2, grid[1:-1, 1:-1].shape)
        nodes = grid.reshape(-1, 2)
        triangles = Delaunay(nodes).simplices.astype(np.int64)
        edges = (nodes[triangles[:, 1:]] - nodes[triangles[:, :1]]).mT
        return Mesh(nodes, triangles, np.linalg.inv(edges), np.abs(np.linalg.det(edges)) / 2)

    def inputs(self, batch: int) -> Inputs:
        nodes = self._mesh.nodes.ravel()
        return (nodes + np.random.default_rng(1).uniform(-0.05, 0.05, nodes.size),)

    def contenders(self, library: str, dtype: str = "float64") -> list[Contender]:
        mesh = self._mesh
        mesh = mesh._replace(inverses=mesh.inverses.astype(dtype), areas=mesh.areas.astype(dtype))
        if library == OURS:
            hessian = sparse.hessian(partial(_energy, mesh))
            return [Contender("assembled", hessian, collect=checks.stored_entries)]
        if library == EVALUATION:
            return [Contender("NumPy", partial(_energy, mesh), check=checks.check_finite)]
        if library != "CasADi":
            return []
        if dtype != "float64":
            raise SkippedError("it is compared in float64 only")
        return [casadi_peer.sparse_contender(x, partial(self._casadi, x)) for x in ("MX", "SX")]

    def _casadi(self, mode: str) -> Any:
        """Each entry of the deformation is a vector over the triangles."""
        casadi, (_, triangles, inverses, areas) = casadi_peer.load(), self._mesh
        x = getattr(casadi, mode).sym("x", self.default_batch)
        entries = []
        for axis in (0, 1):
            first, second, third = (x[(2 * corner + axis).tolist()] for corner in triangles.T)
            one, other = second - first, third - first
            entries += [one * inverses[:, 0, at] + other * inverses[:, 1, at] for at in (0, 1)]
        a, b, c, d = entries
        density = _density(a * a + b * b + c * c + d * d, casadi.log(a * d - b * c))
        return casadi.Function("hessian", [x], [casadi.hessian(casadi.dot(areas, density), x)[0]])

    def _closed_form(self, x: np.ndarray) -> Any:
        import scipy.sparse

        _, triangles, inverses, areas = self._mesh
        slopes = np.array([[-1, -1], [1, 0], [0, 1]]) @ inverses
        deformations = x.astype(float).reshape(-1, 2)[triangles].mT @ slopes
        moved, dilation = slopes @ np.linalg.inv(deformations), np.log(np.linalg.det(deformations))
        blocks = (
            np.einsum("e,eaj,ebj,ik->eaibk", SHEAR * areas, slopes, slopes, np.eye(2))
            + np.einsum("e,eak,ebi->eaibk", (SHEAR - LAME * dilation) * areas, moved, moved)
            + np.einsum("e,eai,ebk->eaibk", LAME * areas, moved, moved)
        )
        unknowns = (2 * triangles[:, :, None] + [0, 1]).reshape(-1, 6)
        places = np.repeat(unknowns, 6, axis=1).ravel(), np.tile(unknowns, 6).ravel()
        return scipy.sparse.csr_array((blocks.ravel(), places)).astype(x.dtype)

    def check(self, inputs: Inputs, result: np.ndarray) -> None:
        expected = checks.stored_entries(self._closed_form(*inputs))
        checks.check_agreement(result, expected, "the closed form")


CASE = MeshHessian()

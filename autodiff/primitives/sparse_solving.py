"""Linear systems whose matrix is given by triplets: values, rows and columns.

Each of those has shape (..., count, 1), with the indices in range, and stacks broadcast. `absent`
says that the right side is a tangent. A solve hands its `keeper` on to its derivatives, so that
they find its factorisation.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.core.node import Node
from autodiff.core.primitive import RESULT
from autodiff.primitives.checks import check
from autodiff.primitives.elementwise import negated, scale, scale_both, summed
from autodiff.primitives.indexing import gather, scatter_add
from autodiff.primitives.linalg.stacks import on_matrices
from autodiff.primitives.structure import reshape, sum_to
from kernels_numba.absence import ABSENT, is_absent
from kernels_numba.sparse_lu import Keeper

SINGULAR = (
    "Singular matrix: this sparse system has no unique solution, to working precision. Look for "
    "an empty row or column, or a missing boundary condition."
)


def _stacked(*triplets: Any) -> Sequence[np.ndarray]:
    return np.broadcast_arrays(*(each[..., 0] for each in triplets))


def _is_singular(*triplets: Any, size: int, keeper: Keeper) -> Any:
    stacks = _stacked(*triplets)
    flags = np.empty((*stacks[0].shape[:-1], 1, 1), triplets[0].dtype)
    for index, factorisation in keeper.factorise(*stacks, size=size):
        flags[index] = factorisation.is_singular
    return flags


def _solve(*operands: Any, transposed: bool, absent: bool, keeper: Keeper) -> Any:
    """Right sides that share a matrix are solved together, as its columns."""
    stacks, b = _stacked(*operands[:3]), operands[3]
    matrices, size = stacks[0].shape[:-1], b.shape[-2]
    x = np.empty(np.broadcast_shapes(matrices, b.shape[:-2]) + b.shape[-2:], b.dtype)
    sides = np.broadcast_to(b, x.shape)
    for index, factorisation in keeper.factorise(*stacks, size=size) if x.size else ():
        part = tuple(slice(None) if n == 1 else at for at, n in zip(index, matrices, strict=True))
        columns = np.moveaxis(sides[part], -2, 0)
        found = factorisation.solve(columns.reshape(size, -1), transposed)
        x[part] = np.moveaxis(found.reshape(columns.shape), 0, -2)
    if absent:
        x += 0.0
        np.copyto(x, ABSENT, where=is_absent(b).all(-2, keepdims=True))
    return x


def _places(node: Node) -> Sequence[Node]:
    """The rows and the columns of the matrix that the node solves with."""
    return node.operands[1:3][:: -1 if node.params["transposed"] else 1]


def _times_solution(tangent: Node, node: Node) -> Node:
    """For each triplet, the tangent times the entry of x that its value multiplies."""
    entries = gather(node, _places(node)[1], axis=node.ndim - 2)
    return (scale_both if node.params["absent"] else scale)(tangent, entries)


def _tangent(node: Node, tangents: Sequence[Any]) -> Node:
    """dx = A^-1 (db - dA x)."""
    of_values, _, _, total = tangents
    if of_values is not None:
        products = _times_solution(negated(of_values), node)
        change = scatter_add(products, _places(node)[0], axis=node.ndim - 2, shape=node.shape)
        total = summed([total, change])
    return sparse_solve_p(*node.operands[:3], total, **node.params | {"absent": True})


def _cotangent(node: Node, cotangent: Node, wanted: Sequence[bool]) -> list[Node | None]:
    values, rows, columns, b = node.operands
    params = node.params | {"absent": True, "transposed": not node.params["transposed"]}
    pulled, for_values = sparse_solve_p(values, rows, columns, cotangent, **params), None
    if wanted[0]:
        entries = gather(negated(pulled), _places(node)[0], axis=node.ndim - 2)
        for_values = sum_to(_times_solution(entries, node), values.shape)
    return [for_values, None, None, sum_to(pulled, b.shape) if wanted[3] else None]


sparse_solve_p = on_matrices(
    "sparse_solve",
    _solve,
    tangent=_tangent,
    cotangent=_cotangent,
    reads=lambda operands: (0, 1, 2, RESULT) if operands[0].live else (0, 1, 2),
    linear=lambda flags: not any(flags[:3]),
)
"""(values, rows, columns, b, transposed=, absent=, keeper=): x, which is NaN if A is singular."""

sparse_singular_p = on_matrices(
    "sparse_singular", _is_singular, shape=lambda rows, columns: (1, 1), tangent=None
)
"""(values, rows, columns, size=, keeper=): 1 for a matrix that is singular, and otherwise 0."""


def sparse_solve(
    values: Node, rows: Node, columns: Node, b: Node, absent: bool = False, checked: bool = True
) -> Node:
    """x in A x = b, for vectors of triplets and a b of shape (n,) or (n, k), of the values' dtype.

    A singular matrix raises LinAlgError if `checked`, and otherwise gives NaN.
    """
    if not b.size:
        return b
    if checked and values.size < b.shape[0]:
        raise np.linalg.LinAlgError(SINGULAR)
    values, rows, columns = (reshape(x, (x.size, 1)) for x in (values, rows, columns))
    keeper = Keeper(values.value)
    if checked:
        # On the values, so that every derivative meets it and the solve stays linear in b.
        singular = sparse_singular_p(values, rows, columns, size=b.shape[0], keeper=keeper)
        values = check(singular.equals(0), values, error=np.linalg.LinAlgError, message=SINGULAR)
    sides = reshape(b, (b.shape[0], b.size // b.shape[0]))
    x = sparse_solve_p(values, rows, columns, sides, transposed=False, absent=absent, keeper=keeper)
    return reshape(x, b.shape)

"""The Jacobian of a system of equations in its unknowns, dense or sparse, as something to solve."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from autodiff.core.graph import Graph
from autodiff.core.node import Node, Nodes, Shape
from autodiff.core.primitive import stop
from autodiff.primitives.elementwise import scale
from autodiff.primitives.linalg.solving import inverse_p, solve_p
from autodiff.primitives.logic import cast, isfinite, where
from autodiff.primitives.sparse_solving import sparse_solve
from autodiff.primitives.structure import move_axis, reshape, sum_over
from autodiff.transforms.jacobians import forward_jacobian


def everywhere(condition: Node) -> Node:
    """`np.all`, as a boolean scalar."""
    if condition.size == 1:
        return reshape(condition, ())
    return sum_over(cast(~condition, np.int64), range(condition.ndim)).equals(0)


class DenseSlope:
    """A dense Jacobian. A solution is a column, which is not finite if the matrix is singular.

    Raising instead would stop a whole batch for one sample.
    """

    def shape(self, x: Node) -> Shape:
        return x.size, x.size

    def entries(self, value: Node, x: Node, parameters: Nodes) -> Node:
        """For the residual's `value`, which was computed from the live `x` and the parameters."""
        return reshape(forward_jacobian([value], [x])[0][0], self.shape(x))

    def solve(self, entries: Node, b: Node) -> Node:
        b = reshape(b, (b.size, 1))
        step = b / entries if b.size == 1 else solve_p(entries, b, absent=False, checked=False)
        # An infinite slope would pass for convergence.
        return where(everywhere(isfinite(entries)), step, np.nan)

    def solve_tangent(self, entries: Node, tangent: Node) -> Node:
        tangent = reshape(tangent, (tangent.size, 1))
        if entries.size == 1:
            return scale(tangent, 1 / entries)
        # The determinant's condition number, which no scaling of equations or unknowns alters.
        fixed = stop(entries)
        condition = sum_over(abs(move_axis(inverse_p(fixed, checked=False), 0, 1) * fixed), (0, 1))
        regular = condition < 0.1 / np.finfo(entries.dtype).eps
        return solve_p(where(regular, entries, np.nan), tangent, absent=True, checked=False)


class SparseSlope:
    """As `DenseSlope`. `find()` gives the graph from x and the parameters to the triplets."""

    def __init__(self, find: Callable[[], Graph]) -> None:
        self._triplets = functools.cache(find)

    def shape(self, x: Node) -> Shape:
        return self._triplets().outputs[0].shape

    def entries(self, value: Node, x: Node, parameters: Nodes) -> Node:
        return self._triplets()(x, *parameters)[0]

    def solve(self, entries: Node, b: Node, absent: bool = False) -> Node:
        _, rows, columns = self._triplets().outputs
        return sparse_solve(entries, rows, columns, reshape(b, (b.size, 1)), absent, checked=False)

    def solve_tangent(self, entries: Node, tangent: Node) -> Node:
        return self.solve(entries, tangent, absent=True)


Slope = DenseSlope | SparseSlope

"""The Jacobian of a system of equations in its unknowns, dense or sparse, as something to solve."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from autodiff.core.graph import Graph
from autodiff.core.node import Node, Nodes
from autodiff.core.primitive import stop
from autodiff.primitives.elementwise import scale
from autodiff.primitives.linalg.solving import inverse_p, solve_p
from autodiff.primitives.logic import cast, isfinite, where
from autodiff.primitives.sparse_solving import sparse_solve
from autodiff.primitives.structure import move_axis, reshape, sum_over
from autodiff.transforms.jacobians import forward_jacobian


def everywhere(condition: Node) -> Node:
    if condition.size == 1:
        return reshape(condition, ())
    return sum_over(cast(~condition, np.int64), range(condition.ndim)).equals(0)


class DenseSlope:
    """Each method takes the residual's `value`, computed from the live `x` and the parameters.

    Results are columns, and are not finite if the slope is singular: to raise would stop a whole
    batch for one sample.
    """

    def _matrix(self, value: Node, x: Node, dtype: np.dtype) -> Node:
        return cast(reshape(forward_jacobian([value], [x])[0][0], (x.size, x.size)), dtype)

    def step(self, value: Node, x: Node, parameters: Nodes, wanted: Node) -> Node:
        """Newton's step, with no derivative. It may be anything unless it is `wanted`."""
        slope, b = stop(self._matrix(value, x, x.dtype)), _column(stop(value), x.dtype)
        step = b / slope if x.size == 1 else solve_p(slope, b, absent=False, checked=False)
        # An infinite slope would pass for convergence.
        return where(everywhere(isfinite(slope)), step, np.nan)

    def divide(self, value: Node, x: Node, parameters: Nodes, tangent: Node) -> Node:
        """The slope's inverse times a tangent of the value."""
        slope, change = self._matrix(value, x, tangent.dtype), _column(tangent, tangent.dtype)
        if slope.size == 1:
            return scale(change, 1 / slope)
        # The determinant's condition number, which no scaling of equations or unknowns alters.
        fixed = stop(slope)
        condition = sum_over(abs(move_axis(inverse_p(fixed, checked=False), 0, 1) * fixed), (0, 1))
        regular = condition < 0.1 / np.finfo(slope.dtype).eps
        return solve_p(where(regular, slope, np.nan), change, absent=True, checked=False)


class SparseSlope:
    """As `DenseSlope`. `find()` gives the graph from x and the parameters to the triplets."""

    def __init__(self, find: Callable[[], Graph]) -> None:
        self._triplets = functools.cache(find)

    def step(self, value: Node, x: Node, parameters: Nodes, wanted: Node) -> Node:
        values, rows, columns = self._triplets()(x, *parameters)
        # NaN spares a trial that has failed its factorisation.
        values = where(wanted, stop(values), np.nan)
        return sparse_solve(values, rows, columns, _column(stop(value), x.dtype), checked=False)

    def divide(self, value: Node, x: Node, parameters: Nodes, tangent: Node) -> Node:
        values, rows, columns = self._triplets()(x, *parameters)
        values, change = cast(values, tangent.dtype), _column(tangent, tangent.dtype)
        return sparse_solve(values, rows, columns, change, absent=True, checked=False)


Slope = DenseSlope | SparseSlope


def _column(x: Node, dtype: np.dtype) -> Node:
    return cast(reshape(x, (x.size, 1)), dtype)

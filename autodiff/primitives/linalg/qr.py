"""The reduced QR factorisation, with LAPACK's signs. Q is packed above R."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.core.node import Node, constant, full
from autodiff.core.primitive import RESULT, stop
from autodiff.primitives.elementwise import negated
from autodiff.primitives.linalg.solving import solve_triangular_p
from autodiff.primitives.linalg.stacks import (
    LEFT,
    RIGHT,
    column_sums,
    on_finite,
    on_matrices,
    only,
    product,
    rounding_of,
    transposed,
    triangle,
)
from autodiff.primitives.logic import where
from autodiff.primitives.slicing import concat, take_range

_ROUNDINGS = 16


def _factors(packed: Node) -> tuple[Node, Node]:
    end, size = packed.shape[-2:]
    return take_range(packed, -2, end - size), take_range(packed, -2, end - size, end)


def _tangent(node: Node, tangents: Sequence[Any]) -> Node:
    """With B = dA R^-1, Q^T B is a skew matrix Q^T dQ plus an upper triangle dR R^-1.

    Where a column depends on the earlier ones, Q jumps, and the tangent is NaN.
    """
    (q, r), size = _factors(node), node.shape[-1]
    sizes = abs(stop(r))
    is_lost = sizes <= _ROUNDINGS * rounding_of(r) * column_sums(sizes)
    divisor = transposed(where(is_lost & constant(np.eye(size, dtype=bool)), 0, r))
    change = transposed(
        solve_triangular_p(divisor, transposed(tangents[0]), lower=True, absent=True, checked=False)
    )
    turned = product(transposed(q), change, RIGHT)
    upper = only(triangle(size, lower=False), turned)
    upper = upper + only(triangle(size, lower=False, strict=True), transposed(turned))
    of_r = only(triangle(size, lower=False), product(upper, r, LEFT))
    return concat([change + negated(product(q, upper, RIGHT)), of_r], -2)


qr_p = on_matrices(
    "qr",
    lambda a: on_finite(lambda a: np.concatenate(np.linalg.qr(a), -2), a),
    shape=lambda rows, columns: (rows + columns, columns),
    tangent=_tangent,
    reads=lambda operands: (RESULT,),
)
"""For a matrix that is not wide."""


def qr(a: Node) -> tuple[Node, Node]:
    """The leading square of a wide matrix decides its Q."""
    *stack, rows, columns = a.shape
    if not (size := min(rows, columns)):
        return full((*stack, rows, 0), 0, a.dtype), full((*stack, 0, columns), 0, a.dtype)
    q, r = _factors(qr_p(take_range(a, -1, size)))
    if columns > rows:
        r = concat([r, product(transposed(q), take_range(a, -1, size, columns))], -1)
    return q, r

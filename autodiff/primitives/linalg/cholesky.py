"""The Cholesky factor of a symmetric matrix, of which only the lower triangle is read."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.core.node import Node, constant
from autodiff.core.primitive import RESULT
from autodiff.primitives.elementwise import scale
from autodiff.primitives.linalg import elimination
from autodiff.primitives.linalg.solving import solve_triangular_p
from autodiff.primitives.linalg.stacks import (
    RIGHT,
    apart_from,
    folded,
    has_nan,
    mirrored,
    on_matrices,
    only,
    product,
    transposed,
    triangle,
)


def _cholesky(a: Any) -> Any:
    try:
        return np.linalg.cholesky(a)
    except np.linalg.LinAlgError:  # some builds of LAPACK raise for NaN too
        return apart_from(has_nan(np.tril(a)), np.linalg.cholesky, a)


def _divided(factor: Node, tangent: Node, lower: bool) -> Node:
    """factor^-1 @ tangent @ factor^-T."""
    for _ in range(2):
        solved = solve_triangular_p(factor, tangent, lower=lower, absent=True, checked=False)
        tangent = transposed(solved)
    return tangent


def _lower_half(tangent: Node) -> Node:
    """The lower triangle, with half of the diagonal."""
    size = tangent.shape[-1]
    weights = 1 - np.eye(size, dtype=tangent.dtype) / 2
    return scale(only(triangle(size), tangent), constant(weights))


def _cholesky_tangent(node: Node, tangents: Sequence[Any]) -> Node:
    inner = _lower_half(_divided(node, mirrored(tangents[0]), True))
    return only(triangle(node.shape[-1]), product(node, inner, RIGHT))


def _cholesky_cotangent(node: Node, cotangent: Node, wanted: Sequence[bool]) -> list[Node]:
    upper = transposed(node)
    inner = product(upper, only(triangle(node.shape[-1]), cotangent), RIGHT)
    return [folded(_divided(upper, _lower_half(inner), False))]


cholesky_p = on_matrices(
    "cholesky",
    _cholesky,
    unrolled=elimination.cholesky_factor,
    tangent=_cholesky_tangent,
    cotangent=_cholesky_cotangent,
    reads=lambda operands: (RESULT,),
)

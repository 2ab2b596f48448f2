"""The pseudoinverse of a matrix that is at least as tall as it is wide."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.core.node import Node, full
from autodiff.core.primitive import stop
from autodiff.primitives.linalg.stacks import (
    LEFT,
    RIGHT,
    on_finite,
    on_matrices,
    product,
    transposed,
)
from autodiff.primitives.logic import where
from autodiff.primitives.structure import sum_over


def _rank(a: Node, inverse: Node) -> Node:
    """The trace of the projection `inverse @ a`, to within rounding. It keeps both axes."""
    return sum_over(stop(a) * transposed(stop(inverse)), [a.ndim - 2, a.ndim - 1], keepdims=True)


def _tangent(node: Node, tangents: Sequence[Any]) -> Node:
    """dP = P P^T dA^T (I - A P) - P dA P. Below full rank P jumps, and the tangent is NaN."""
    (a,), across = node.operands, transposed(tangents[0])
    inverse = node * where(_rank(a, node) > a.shape[-1] - 0.5, full((), 1, a.dtype), np.nan)
    outside = across + product(product(across, a, LEFT), -inverse, LEFT)
    gram = product(inverse, transposed(inverse), (False, False))
    inside = product(product(inverse, tangents[0], RIGHT), -inverse, LEFT)
    return product(gram, outside, RIGHT) + inside


pseudoinverse_p = on_matrices(
    "pseudoinverse",
    lambda a, cutoff: on_finite(np.linalg.pinv, a, cutoff),
    shape=lambda rows, columns: (columns, rows),
    tangent=_tangent,
)


def pseudoinverse(a: Node, cutoff: float) -> Node:
    """Singular values up to `cutoff` times the largest count as 0."""
    if a.shape[-2] < a.shape[-1]:
        return transposed(pseudoinverse_p(transposed(a), cutoff=cutoff))
    return pseudoinverse_p(a, cutoff=cutoff)

"""The pseudoinverse of a matrix that is at least as tall as it is wide."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.core.node import Node, full
from autodiff.core.primitive import stop
from autodiff.primitives.linalg.singular_pairs import sides, svd_p
from autodiff.primitives.linalg.spectra import values_of, vectors_of
from autodiff.primitives.linalg.stacks import (
    LEFT,
    RIGHT,
    is_small,
    largest_entry,
    on_finite,
    on_matrices,
    product,
    rounding_of,
    transposed,
)
from autodiff.primitives.logic import where
from autodiff.primitives.quotients import nowhere
from autodiff.primitives.structure import sum_over
from kernels_numba.absence import ABSENT


def _kept_and_dropped(values: Node, cutoff: float) -> tuple[Node, Node]:
    """The reciprocals of the singular values that count, and those that do not, each among 0s."""
    dropped = values <= cutoff * largest_entry(values)
    return where(dropped, 0, 1 / values), where(dropped, values, 0)


def _unrolled(a: Node, cutoff: float) -> Node:
    packed = svd_p(a)
    left, right = sides(vectors_of(packed), a)
    return product(right * _kept_and_dropped(values_of(packed), cutoff)[0], transposed(left))


def _is_deficient(a: Node, inverse: Node) -> Node:
    """The rank is the trace of the projection `inverse @ a`. It keeps both axes."""
    rank = sum_over(stop(a) * transposed(stop(inverse)), [a.ndim - 2, a.ndim - 1], keepdims=True)
    return rank < a.shape[-1] - 0.5


def _tangent(node: Node, tangents: Sequence[Any]) -> Node:
    """dP = P P^T dA^T (I - A P) + (I - P A) dA^T P^T P - P dA P, while the rank stays the same.

    It is NaN if the cutoff dropped more than rounding errors, as then P is not A's pseudoinverse.
    """
    (a,), across, inverse = node.operands, transposed(tangents[0]), node
    deficient = _is_deficient(a, node)
    if not nowhere(deficient):
        kept, dropped = _kept_and_dropped(values_of(svd_p(stop(a))), **node.params)
        is_cut = largest_entry(kept) * largest_entry(dropped) > rounding_of(a) ** 0.6
        inverse = node * where(is_cut, np.nan, full((), 1, a.dtype))
    outside = across + product(product(across, a, LEFT), -inverse, LEFT)
    inside = product(product(inverse, tangents[0], RIGHT), -inverse, LEFT)
    found = product(product(inverse, transposed(inverse)), outside, RIGHT) + inside
    if nowhere(deficient):
        return found
    turning = product(product(across, transposed(inverse), LEFT), inverse, LEFT)
    turning = turning + product(product(-inverse, a), turning, RIGHT)
    return found + where(deficient, turning, ABSENT)


pseudoinverse_p = on_matrices(
    "pseudoinverse",
    lambda a, cutoff: on_finite(np.linalg.pinv, a, cutoff),
    shape=lambda rows, columns: (columns, rows),
    unrolled=_unrolled,
    fuses=is_small,
    tangent=_tangent,
)


def pseudoinverse(a: Node, cutoff: float) -> Node:
    """Singular values up to `cutoff` times the largest count as 0."""
    if a.shape[-2] < a.shape[-1]:
        return transposed(pseudoinverse_p(transposed(a), cutoff=cutoff))
    return pseudoinverse_p(a, cutoff=cutoff)

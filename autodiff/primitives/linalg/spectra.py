"""Eigenvalues of symmetric matrices, and singular values, with their vectors.

A result is packed into one matrix, as only a single result can have an `axes` rule: the vectors,
then a row of values, then a row that numbers their groups of ties.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.core.node import Node, constant
from autodiff.core.primitive import RESULT
from autodiff.primitives.elementwise import negated, scale
from autodiff.primitives.linalg.stacks import (
    LEFT,
    RIGHT,
    folded,
    mirrored,
    on_finite,
    on_matrices,
    only,
    product,
    sandwich,
    transposed,
    triangle,
)
from autodiff.primitives.logic import cast, where
from autodiff.primitives.slicing import concat, take_range
from autodiff.primitives.structure import absent_like, reshape, sum_over
from kernels_numba.absence import ABSENT

_TIE_ROUNDINGS = 16


def _are_ties(gaps: Any, a: Any, left: Any, values: Any, right: Any) -> Any:
    """Whether rounding could explain the gap between each value and the next."""
    rounding = np.finfo(a.dtype).eps
    largest = abs(values).max(-1, keepdims=True, initial=0)
    tied = gaps <= _TIE_ROUNDINGS * rounding * max(a.shape[-2:]) ** 0.5 * largest
    if tied.any():  # the small values of a graded matrix may be known much better than that
        residuals = abs(a @ right - left * values[..., None, :]).sum(-2)
        errors = residuals + rounding * (abs(left) * (abs(a) @ abs(right))).sum(-2)
        errors[..., :-1] = np.maximum(errors[..., :-1], errors[..., 1:])
        tied &= gaps <= _TIE_ROUNDINGS * errors
    return tied


def _pack(vectors: Sequence[Any], values: Any, tied: Any) -> Any:
    """Groups count down, and reach 0 only if the last value ties with what follows it."""
    groups = np.cumsum(~tied[..., ::-1], -1, values.dtype)[..., ::-1]
    return np.concatenate([*vectors, values[..., None, :], groups[..., None, :]], -2)


def _unpack(packed: Node) -> list[Node]:
    size = packed.shape[-2] - 2
    bounds = [(0, size), (size, size + 1), (size + 1, size + 2)]
    return [take_range(packed, -2, *each) for each in bounds]


def _column_sums(a: Node) -> Node:
    return sum_over(a, [a.ndim - 2], keepdims=True)


class _Spectrum:
    """With M = V^T dA V, dw = diag(M) and dV = V (M / gaps). Both steps are their own transpose."""

    def __init__(self, node: Node) -> None:
        self.vectors, self.values, self.groups = _unpack(node)
        self.diagonal = np.eye(node.shape[-1], dtype=bool)
        self._tied = self.groups.equals(transposed(self.groups)) | constant(self.diagonal)

    def shared(self, row: Node) -> Node:
        """Each entry becomes the mean of those it ties with, which no choice of basis affects."""
        counts = _column_sums(cast(self._tied, row.dtype))
        return scale(_column_sums(where(self._tied, transposed(row), ABSENT)), 1 / counts)

    def shared_diagonal(self, tangent: Node) -> Node:
        return self.shared(_column_sums(only(self.diagonal, tangent)))

    def over_gaps(self, tangent: Node) -> Node:
        """The vectors of a tie have no derivative, and what uses them becomes NaN."""
        gaps = where(self._tied, np.nan, self.values - transposed(self.values))
        return scale(only(~self.diagonal, tangent), 1 / gaps)


def _eigh(a: Any, lower: bool) -> Any:
    def decompose(a: Any) -> Any:
        values, vectors = np.linalg.eigh(a, "L" if lower else "U")  # their signs depend on it
        gaps = np.diff(values, append=np.inf)
        return _pack([vectors], values, _are_ties(gaps, a, vectors, values, vectors))

    return on_finite(decompose, np.where(triangle(a.shape[-1], lower), a, a.mT))


def _eigh_tangent(node: Node, tangents: Sequence[Any]) -> Node:
    spectrum = _Spectrum(node)
    vectors = spectrum.vectors
    turned = sandwich(transposed(vectors), mirrored(tangents[0], **node.params), vectors)
    values = spectrum.shared_diagonal(turned)
    rotation = product(vectors, spectrum.over_gaps(turned), RIGHT)
    return concat([rotation, values, absent_like(values)], -2)


def _eigh_cotangent(node: Node, cotangent: Node, wanted: Sequence[bool]) -> list[Node]:
    spectrum, (for_vectors, for_values, _) = _Spectrum(node), _unpack(cotangent)
    vectors = spectrum.vectors
    turned = spectrum.over_gaps(product(transposed(vectors), for_vectors, RIGHT))
    turned = turned + only(spectrum.diagonal, spectrum.shared(for_values))
    return [folded(sandwich(vectors, turned, transposed(vectors)), **node.params)]


eigh_p = on_matrices(
    "eigh",
    _eigh,
    shape=lambda rows, columns: (rows + 2, columns),
    tangent=_eigh_tangent,
    cotangent=_eigh_cotangent,
    reads=lambda operands: (RESULT,),
)


def eigh(a: Node, lower: bool) -> tuple[Node, Node]:
    vectors, values, _ = _unpack(eigh_p(a, lower=lower))
    return reshape(values, a.shape[:-1]), vectors


def _svd(a: Any) -> Any:
    left, values, right = np.linalg.svd(a, full_matrices=False)
    tied = _are_ties(-np.diff(values, append=0), a, left, values, right.mT)
    return _pack([left, right.mT], values, tied)


def _sides(vectors: Node, rows: int) -> tuple[Node, Node]:
    return take_range(vectors, -2, rows), take_range(vectors, -2, rows, vectors.shape[-2])


def _svd_tangent(node: Node, tangents: Sequence[Any]) -> Node:
    """A value of 0 is a kink, as in abs: its slope is 0, and its vectors have none."""
    spectrum, (change,) = _Spectrum(node), tangents
    left, right = _sides(spectrum.vectors, change.shape[-2])
    positive = spectrum.groups.differs(0)
    divisors = where(positive, spectrum.values, np.nan)
    turned = sandwich(transposed(left), change, right)
    half = scale(turned, constant(node.dtype.type(0.5)))
    together = spectrum.over_gaps(half + transposed(half))
    opposed = scale(half + negated(transposed(half)), 1 / (divisors + transposed(spectrum.values)))

    def moved(own: Node, other: Node, rotation: Node, change: Node, turned: Node) -> Node:
        within = product(own, rotation, RIGHT)
        if own.shape[-2] == own.shape[-1]:
            return within
        beyond = product(change, other, LEFT) + product(-own, turned, RIGHT)
        return within + scale(beyond, 1 / divisors)

    values = scale(spectrum.shared_diagonal(turned), cast(positive, node.dtype))
    vectors = [
        moved(left, right, together + opposed, change, turned),
        moved(right, left, together + negated(opposed), transposed(change), transposed(turned)),
    ]
    return concat([*vectors, values, absent_like(values)], -2)


svd_p = on_matrices(
    "svd",
    lambda a: on_finite(_svd, a),
    shape=lambda rows, columns: (rows + columns + 2, min(rows, columns)),
    tangent=_svd_tangent,
    reads=lambda operands: (RESULT,),
)


def svd(a: Node) -> tuple[Node, Node, Node]:
    """U, S and V^T of the thin decomposition."""
    vectors, values, _ = _unpack(svd_p(a))
    left, right = _sides(vectors, a.shape[-2])
    return left, reshape(values, (*a.shape[:-2], values.shape[-1])), transposed(right)

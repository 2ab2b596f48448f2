"""Factorisations of a symmetric matrix, of which only one triangle is read."""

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
    sandwich,
    transposed,
    triangle,
)
from autodiff.primitives.logic import cast, where
from autodiff.primitives.slicing import concat, take_range
from autodiff.primitives.structure import absent_like, reshape, sum_over
from kernels_numba.absence import ABSENT

_TIE_ROUNDINGS = 16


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


def _tie_groups(a: Any, values: Any, vectors: Any) -> Any:
    """A number for each eigenvalue, shared by those that rounding cannot tell apart."""
    rounding, gaps = np.finfo(a.dtype).eps, np.diff(values)
    largest = abs(values).max(-1, keepdims=True, initial=0)
    tied = gaps <= _TIE_ROUNDINGS * rounding * a.shape[-1] ** 0.5 * largest
    if tied.any():  # the small eigenvalues of a graded matrix may be known much better than that
        residuals = abs(a @ vectors - vectors * values[..., None, :]).sum(-2)
        errors = residuals + rounding * (abs(vectors) * (abs(a) @ abs(vectors))).sum(-2)
        tied &= gaps <= _TIE_ROUNDINGS * np.maximum(errors[..., 1:], errors[..., :-1])
    groups = np.zeros_like(values)
    groups[..., 1:] = np.cumsum(~tied, -1)
    return groups


def _eigh_finite(a: Any, lower: bool) -> Any:
    values, vectors = np.linalg.eigh(a, "L" if lower else "U")  # the vectors' signs depend on it
    groups = _tie_groups(a, values, vectors)
    return np.concatenate([vectors, values[..., None, :], groups[..., None, :]], -2)


def _eigh(a: Any, lower: bool) -> Any:
    a = np.where(triangle(a.shape[-1], lower), a, a.mT)
    finite = np.isfinite(a).all((-2, -1))
    return _eigh_finite(a, lower) if finite.all() else apart_from(~finite, _eigh_finite, a, lower)


def _parts(packed: Node) -> list[Node]:
    size = packed.shape[-1]
    bounds = [(0, size), (size, size + 1), (size + 1, size + 2)]
    return [take_range(packed, -2, *each) for each in bounds]


class _Spectrum:
    """With M = V^T dA V, dw = diag(M) and dV = V (M / gaps). Both steps are their own transpose."""

    def __init__(self, node: Node) -> None:
        self.vectors, self._values, groups = _parts(node)
        self.diagonal = np.eye(node.shape[-1], dtype=bool)
        self._tied = groups.equals(transposed(groups)) | constant(self.diagonal)

    def shared(self, row: Node) -> Node:
        """Each entry becomes the mean of those it ties with, which no choice of basis affects."""
        counts = _column_sums(cast(self._tied, row.dtype))
        return scale(_column_sums(where(self._tied, transposed(row), ABSENT)), 1 / counts)

    def over_gaps(self, tangent: Node) -> Node:
        """The vectors of a tie have no derivative, and what uses them becomes NaN."""
        gaps = where(self._tied, np.nan, self._values - transposed(self._values))
        return scale(only(~self.diagonal, tangent), 1 / gaps)


def _column_sums(a: Node) -> Node:
    return sum_over(a, [a.ndim - 2], keepdims=True)


def _eigh_tangent(node: Node, tangents: Sequence[Any]) -> Node:
    spectrum = _Spectrum(node)
    vectors = spectrum.vectors
    turned = sandwich(transposed(vectors), mirrored(tangents[0], **node.params), vectors)
    values = spectrum.shared(_column_sums(only(spectrum.diagonal, turned)))
    rotation = product(vectors, spectrum.over_gaps(turned), RIGHT)
    return concat([rotation, values, absent_like(values)], -2)


def _eigh_cotangent(node: Node, cotangent: Node, wanted: Sequence[bool]) -> list[Node]:
    spectrum, (for_vectors, for_values, _) = _Spectrum(node), _parts(cotangent)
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
"""The eigenvectors, then a row of eigenvalues, then a row that numbers their groups of ties."""


def eigh(a: Node, lower: bool) -> tuple[Node, Node]:
    vectors, values, _ = _parts(eigh_p(a, lower=lower))
    return reshape(values, a.shape[:-1]), vectors

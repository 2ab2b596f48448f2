"""Eigenvalues and eigenvectors of symmetric matrices.

With M = V^T dA V, dw = diag(M) and dV = V (M / gaps).
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.core.node import Node
from autodiff.core.primitive import Primitive, stop
from autodiff.primitives.elementwise import scale
from autodiff.primitives.linalg import rotations
from autodiff.primitives.linalg.spectra import Spectrum, part, values_of, vectors_of
from autodiff.primitives.linalg.stacks import (
    LEFT,
    RIGHT,
    column_sums,
    is_small,
    mirrored,
    on_finite,
    on_matrices,
    product,
    sandwich,
    transposed,
)
from autodiff.primitives.structure import reshape


def _eigh(a: Any, lower: bool) -> Any:
    values, vectors = np.linalg.eigh(a, "L" if lower else "U")  # their signs depend on it
    return np.concatenate([vectors, values[..., None, :]], -2)


eigh_p = on_matrices(
    "packed_eigh",
    lambda a, lower: on_finite(_eigh, a, lower),
    shape=lambda rows, columns: (rows + 1, columns),
    unrolled=rotations.eigh,
    fuses=is_small,
    tangent=None,
)
"""The packed decomposition of a symmetric matrix."""


def _spectrum(a: Node, packed: Node) -> Spectrum:
    vectors = vectors_of(packed)
    return Spectrum(a, vectors, values_of(packed), vectors, singular=False)


def _values_tangent(node: Node, tangents: Sequence[Any]) -> Node:
    (a, packed), change = node.operands, tangents[0]
    spectrum, vectors = _spectrum(a, packed), eigenvectors_p(a, packed, held=True, turns=False)
    moved = product(change, vectors, LEFT)
    found = spectrum.shared(column_sums(scale(moved, vectors)))
    if not spectrum.needs_bends(a):
        return found
    fixed = vectors_of(packed)
    turned = product(transposed(fixed), moved, RIGHT)
    return found + spectrum.bends(node, turned, sandwich(transposed(fixed), a, fixed))


def _over_gaps(node: Node, turned: Node) -> Node:
    return _spectrum(*node.operands).over_gaps(turned, eigenvalues_p(*node.operands), **node.params)


def _vectors_tangent(node: Node, tangents: Sequence[Any]) -> Node:
    return product(node, _over_gaps(node, sandwich(transposed(node), tangents[0], node)), RIGHT)


def _vectors_cotangent(node: Node, cotangent: Node, wanted: Sequence[bool]) -> list[Node | None]:
    turned = _over_gaps(node, product(transposed(node), cotangent, RIGHT))
    return [sandwich(node, turned, transposed(node)), None]


eigenvalues_p: Primitive = part("eigvalsh", values_of, tangent=_values_tangent)
eigenvectors_p: Primitive = part(
    "eigh", vectors_of, tangent=_vectors_tangent, cotangent=_vectors_cotangent
)
"""If `held`, the vectors of close values do not turn towards each other."""


def eigvalsh(a: Node, lower: bool) -> Node:
    a = mirrored(a, lower)
    return reshape(eigenvalues_p(a, eigh_p(stop(a), lower=lower)), a.shape[:-1])


def eigh(a: Node, lower: bool) -> tuple[Node, Node]:
    """The values and vectors of the symmetric matrix that has one triangle of `a`."""
    a = mirrored(a, lower)
    packed = eigh_p(stop(a), lower=lower)
    values, spectrum = eigenvalues_p(a, packed), _spectrum(a, packed)
    vectors = eigenvectors_p(a, packed, held=False, turns=spectrum.turns(a))
    if spectrum.turns(a):
        fixed = vectors_of(packed)
        turning = spectrum.turning(values, sandwich(transposed(fixed), a, fixed))
        vectors = vectors + product(vectors, turning, RIGHT)
    return reshape(values, a.shape[:-1]), vectors


def fixed_eigh(a: Node) -> Node:
    """The packed decomposition of a matrix that is symmetric up to rounding."""
    return eigh_p(mirrored(stop(a)), lower=True)

"""Singular values and singular vectors. A value of 0 is a kink, as in abs, and has slope 0."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.core.node import Node, constant
from autodiff.core.primitive import Primitive, stop
from autodiff.primitives.elementwise import negated, scale
from autodiff.primitives.kinks import bend, unknown_beyond
from autodiff.primitives.linalg import rotations
from autodiff.primitives.linalg.spectra import Spectrum, part, values_of, vectors_of
from autodiff.primitives.linalg.stacks import (
    LEFT,
    RIGHT,
    column_sums,
    is_small,
    on_finite,
    on_matrices,
    only,
    product,
    sandwich,
    transposed,
)
from autodiff.primitives.logic import cast, where
from autodiff.primitives.slicing import concat, take_range
from autodiff.primitives.structure import reshape
from kernels_numba.absence import ABSENT


def _svd(a: Any) -> Any:
    left, values, right = np.linalg.svd(a, full_matrices=False)
    return np.concatenate([left, right.mT, values[..., None, :]], -2)


svd_p = on_matrices(
    "packed_svd",
    lambda a: on_finite(_svd, a),
    shape=lambda rows, columns: (rows + columns + 1, min(rows, columns)),
    unrolled=rotations.svd,
    fuses=is_small,
    tangent=None,
)
"""The packed thin decomposition, with the left vectors above the right ones."""


def sides(vectors: Node, a: Node) -> tuple[Node, Node]:
    """The left and the right vectors of `a`, which `vectors` holds one above the other."""
    rows = a.shape[-2]
    return take_range(vectors, -2, rows), take_range(vectors, -2, rows, vectors.shape[-2])


def _spectrum(a: Node, packed: Node) -> Spectrum:
    left, right = sides(vectors_of(packed), a)
    return Spectrum(a, left, values_of(packed), right, singular=True)


def _halved(tangent: Node) -> Node:
    return scale(tangent, constant(tangent.dtype.type(0.5)))


def _beyond(change: Node, left: Node, right: Node, turned: Node) -> Node:
    """What change @ right has outside the span of the left vectors."""
    return product(change, right, LEFT) + product(-left, turned, RIGHT)


def _bends(node: Node, spectrum: Spectrum, change: Node) -> Node:
    """Values of 0 grow as the length of the block of the matrix that their vectors span."""
    (a, packed), zero = node.operands, spectrum.is_zero
    left, right = sides(vectors_of(packed), a)
    if a.shape[-2] < a.shape[-1]:
        a, change, left, right = transposed(a), transposed(change), right, left
    turned, offset = (sandwich(transposed(left), x, right) for x in (change, a))
    in_block = zero & transposed(zero)
    # Within the block, the pairs' bends only test that the function is symmetric.
    paired = scale(_halved(turned + transposed(turned)), cast(~in_block, node.dtype))
    found = spectrum.bends(node, paired, _halved(offset + transposed(offset)))
    lengths = [(where(in_block, turned, ABSENT), offset)]
    if a.shape[-2] != a.shape[-1]:
        lengths.append((_beyond(change, left, right, turned), _beyond(a, left, right, offset)))
    inverse = where(zero, np.nan, constant(node.dtype.type(0)))
    for length in lengths:
        found = found + column_sums(bend(*length, node, inverse, kind="length", reverse=False))
    return found


def _values_tangent(node: Node, tangents: Sequence[Any]) -> Node:
    (a, packed), change = node.operands, tangents[0]
    spectrum = _spectrum(a, packed)
    left, right = sides(singular_vectors_p(a, packed, held=True, turns=False), a)
    found = spectrum.shared(column_sums(scale(product(change, right, LEFT), left)))
    if not spectrum.is_plain:
        found = scale(found, cast(~spectrum.is_zero, node.dtype))
    return found + _bends(node, spectrum, change) if spectrum.needs_bends(a) else found


def _vectors_tangent(node: Node, tangents: Sequence[Any]) -> Node:
    """The vectors of a value of 0 have no derivative, and stay where they are if `held`."""
    (a, packed), change, held = node.operands, tangents[0], node.params["held"]
    spectrum, values = _spectrum(a, packed), singular_values_p(a, packed)
    (left, right), zero = sides(node, a), spectrum.is_zero
    sums, inverse = 1 / (values + transposed(values)), 1 / values
    if not spectrum.is_plain:
        at_zero = unknown_beyond(values, order=0) if held else np.nan
        sums = where(zero & transposed(zero) if held else zero, at_zero, sums)
        inverse = where(zero, at_zero, inverse)
    turned = sandwich(transposed(left), change, right)
    half = _halved(turned)
    together = spectrum.over_gaps(half + transposed(half), values, **node.params)
    opposed = half + negated(transposed(half))
    opposed = scale(only(~spectrum.diagonal, opposed) if held else opposed, sums)

    def moved(own: Node, other: Node, rotation: Node, change: Node, turned: Node) -> Node:
        within = product(own, rotation, RIGHT)
        if own.shape[-2] == own.shape[-1]:
            return within
        return within + scale(_beyond(change, own, other, turned), inverse)

    vectors = [
        moved(left, right, together + opposed, change, turned),
        moved(right, left, together + negated(opposed), transposed(change), transposed(turned)),
    ]
    return concat(vectors, -2)


singular_values_p: Primitive = part("svdvals", values_of, tangent=_values_tangent)
singular_vectors_p: Primitive = part("svd", vectors_of, tangent=_vectors_tangent)


def svdvals(a: Node) -> Node:
    return reshape(singular_values_p(a, svd_p(stop(a))), (*a.shape[:-2], min(a.shape[-2:])))


def svd(a: Node) -> tuple[Node, Node, Node]:
    """U, S and V^T of the thin decomposition."""
    packed = svd_p(stop(a))
    values, spectrum = singular_values_p(a, packed), _spectrum(a, packed)
    vectors = singular_vectors_p(a, packed, held=False, turns=spectrum.turns(a))
    if spectrum.turns(a):
        left, right = sides(vectors_of(packed), a)
        offset = _halved(sandwich(transposed(left), a, right))
        turning = spectrum.turning(values, offset + transposed(offset))
        vectors = vectors + product(vectors, turning, RIGHT)
    left, right = sides(vectors, a)
    return left, reshape(values, (*a.shape[:-2], packed.shape[-1])), transposed(right)

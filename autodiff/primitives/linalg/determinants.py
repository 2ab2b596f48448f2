"""Determinants. No derivative of `det` divides by it, so all are right at singular matrices."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.core.node import Node, constant, full
from autodiff.core.primitive import Primitive, stop
from autodiff.primitives.elementwise import scale, summed
from autodiff.primitives.indexing import take
from autodiff.primitives.linalg import elimination
from autodiff.primitives.linalg.cofactors import cofactor_derivative
from autodiff.primitives.linalg.solving import inverse_p
from autodiff.primitives.linalg.stacks import on_matrices, transposed
from autodiff.primitives.slicing import concat, entries_along, take_range
from autodiff.primitives.structure import absent_like, reshape, sum_over, sum_to

_LARGEST_BY_MINORS = 4


@functools.cache
def _minors(size: int) -> np.ndarray:
    """[i, j]: the flat positions of a minor, with two columns exchanged if its sign is negative."""
    others = np.array([np.delete(np.arange(size), at) for at in range(size)])
    positions = others[:, None, :, None] * size + others[None, :, None, :]
    odd = np.indices((size, size)).sum(0) % 2 == 1
    positions[odd, :, :2] = positions[odd, :, 1::-1]
    return positions


def _cofactors(a: Node) -> Node:
    size = a.shape[-1]
    if size > _LARGEST_BY_MINORS:
        return cofactor_p(a)
    if size < 2:
        return full(a.shape, 1, a.dtype)
    flat = reshape(a, (*a.shape[:-2], size * size))

    def entries(positions: np.ndarray) -> Node:
        return take(flat, constant(positions), flat.ndim - 1)

    if size == 2:
        return entries(np.array([[3, 2], [1, 0]])) * constant(np.array([[1, -1], [-1, 1]], a.dtype))
    if size == 3:
        p, q, r, s = map(entries, _minors(3).reshape(3, 3, 4).transpose(2, 0, 1))
        return p * s - q * r
    # Expanding these too would lose the square of the condition number.
    return det_p(entries(_minors(size)))


def _inner(tangent: Node, gradient: Node) -> Node:
    return sum_over(scale(tangent, gradient), [tangent.ndim - 2, tangent.ndim - 1])


det_p: Primitive = on_matrices(
    "det",
    np.linalg.det,
    shape=lambda rows, columns: (),
    unrolled=elimination.determinant,
    tangent=lambda node, tangents: _inner(tangents[0], _cofactors(node.operands[0])),
    cotangent=lambda node, cotangent, _: [
        scale(reshape(cotangent, (*node.shape, 1, 1)), _cofactors(node.operands[0]))
    ],
    reads=lambda operands: (0,),
)


def _along(node: Node, position: int, direction: Node) -> Node:
    """The derivatives of det are symmetric forms, so this is the tangent and its transpose."""
    operands = [x for at, x in enumerate(node.operands) if at == 0 or at != position]
    return cofactor_p(*operands, direction)


def _cofactor_tangent(node: Node, tangents: Sequence[Node | None]) -> Node:
    return summed(_along(node, at, given) for at, given in enumerate(tangents) if given is not None)


cofactor_p: Primitive = on_matrices(
    "cofactor",
    cofactor_derivative,
    tangent=_cofactor_tangent,
    cotangent=lambda node, cotangent, wanted: [
        sum_to(_along(node, at, cotangent), x.shape) if wanted[at] else None
        for at, x in enumerate(node.operands)
    ],
    reads=lambda operands: range(len(operands)),
    linear=lambda flags: not flags[0] and sum(flags) == 1,
)
"""(a, *directions): the derivative of a's matrix of cofactors along all the directions."""


def _log_gradient(node: Node) -> Node:
    return transposed(inverse_p(node.operands[0], checked=False))


def _slogdet_tangent(node: Node, tangents: Sequence[Any]) -> Node:
    change = reshape(_inner(tangents[0], _log_gradient(node)), (*node.shape[:-1], 1))
    return concat([absent_like(change), change], -1)


slogdet_p = on_matrices(
    "slogdet",
    lambda a: np.stack(np.linalg.slogdet(a), -1)[..., None, :],
    shape=lambda rows, columns: (1, 2),
    unrolled=elimination.sign_and_log,
    tangent=_slogdet_tangent,
    cotangent=lambda node, cotangent, _: [
        scale(take_range(cotangent, -1, 1, 2), _log_gradient(node))
    ],
    reads=lambda operands: (0,),
)
"""The sign and the logarithm side by side, as only a single result can have an `axes` rule."""


def slogdet(a: Node) -> tuple[Node, Node]:
    sign, logarithm = (reshape(x, a.shape[:-2]) for x in entries_along(slogdet_p(a), -1))
    return stop(sign), logarithm

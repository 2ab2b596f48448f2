"""The solution y of x @ y + y @ x = e, for a tangent e. It is the derivative of a square root.

The eigenvalues of x have positive real parts. If x is symmetric too, its eigenvectors serve.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.core.node import Node
from autodiff.core.primitive import Primitive
from autodiff.primitives.elementwise import negated, scale, summed
from autodiff.primitives.linalg.eigenpairs import fixed_eigh
from autodiff.primitives.linalg.elimination import determinant
from autodiff.primitives.linalg.solving import guarded, inverse_p
from autodiff.primitives.linalg.spectra import values_of, vectors_of
from autodiff.primitives.linalg.stacks import (
    LEFT,
    RIGHT,
    identity_like,
    is_small,
    largest_entry,
    on_matrices,
    product,
    rounding_of,
    sandwich,
    transposed,
)
from autodiff.primitives.logic import where
from autodiff.primitives.slicing import entries_along
from autodiff.primitives.structure import reshape, sum_to
from kernels_numba.absence import ABSENT, is_absent

MOST_ITERATIONS = 60
MATRIX = (-2, -1)
_ROUNDINGS = 16


def by_iteration(x: Any, e: Any) -> Any:
    """y, on arrays. Newton's iteration takes [[x, e], [0, -x]] to [[I, 2 y], [0, -I]]."""
    identity, distance = np.eye(x.shape[-1]), np.full((), np.inf)
    for _ in range(MOST_ITERATIONS):
        inverse = guarded(np.linalg.inv, x, checked=False)
        distance = abs(x - identity).sum(MATRIX, keepdims=True)
        weight = np.exp(np.linalg.slogdet(x).logabsdet / -x.shape[-1])[..., None, None]
        x, e = (
            (weight * x + inverse / weight) / 2,
            (weight * e + inverse @ e @ inverse / weight) / 2,
        )
        if not (distance > 1e-8).any():
            break
    return np.where(distance <= 1e-8, e / 2, np.nan)


def _on_arrays(x: Any, e: Any) -> Any:
    if not x.size * e.size:
        return x * e
    y = by_iteration(x.astype(np.float64), e.astype(np.float64)).astype(e.dtype)
    return np.where(is_absent(e).all(MATRIX, keepdims=True), ABSENT, y + 0.0)


def invariants(a: Node) -> list[Node]:
    """The sums of the principal minors of each size, for up to 3 rows. They keep both axes."""
    size = a.shape[-1]
    entries = [entries_along(row, -1) for row in entries_along(a, -2)]
    diagonal = [entries[i][i] for i in range(size)]
    minors = [
        diagonal[i] * diagonal[j] - entries[i][j] * entries[j][i]
        for i in range(size)
        for j in range(i)
    ]
    found = [summed(terms) for terms in (diagonal, minors) if terms]
    return found if size < 3 else [*found, reshape(determinant(a), found[0].shape)]


def unrolled(x: Node, e: Node) -> Node:
    """x satisfies its characteristic polynomial, so y is a sum of x^k @ e @ a function of x."""
    unit = 1 / largest_entry(x)
    x, identity = x * unit, identity_like(x)
    trace, *others = invariants(x)
    if not others:
        return scale(e, 0.5 * unit / trace)
    factors, divisor = [-identity, x + trace * identity], trace * x
    if len(others) == 2:
        square = product(x, x)
        factors = [identity, -factors[1], square + trace * x + others[0] * identity]
        divisor = trace * square + others[1] * identity
    inverse = inverse_p(divisor, checked=False) * (0.5 * unit)
    found, *terms = (product(e, product(factor, inverse), LEFT) for factor in factors)
    for term in terms:
        found = product(x, found, RIGHT) + term
    return found


def _by_eigenvectors(x: Node, e: Node) -> Node:
    packed = fixed_eigh(x)
    vectors, values = vectors_of(packed), values_of(packed)
    sums = values + transposed(values)
    inverse = where(sums > _ROUNDINGS * rounding_of(x) * largest_entry(values), 1 / sums, np.nan)
    turned = scale(sandwich(transposed(vectors), e, vectors), inverse)
    return sandwich(vectors, turned, transposed(vectors))


def _from_both_sides(x: Node, y: Node) -> Node:
    """x @ y + y @ x, for two tangents."""
    return product(x, y, (True, True)) + product(y, x, (True, True))


def _tangent(node: Node, tangents: Sequence[Any]) -> Node:
    of_x, total = tangents
    if of_x is not None:
        total = summed([negated(_from_both_sides(of_x, node)), total])
    return node.primitive(node.operands[0], total)


def _cotangent(node: Node, cotangent: Node, wanted: Sequence[bool]) -> list[Node | None]:
    x, e = node.operands
    across = x if node.primitive is symmetric_sylvester_p else transposed(x)
    pulled, for_x = node.primitive(across, cotangent), None
    if wanted[0]:
        for_x = sum_to(negated(_from_both_sides(pulled, transposed(node))), x.shape)
    return [for_x, sum_to(pulled, e.shape) if wanted[1] else None]


_RULES: dict[str, Any] = {
    "tangent": _tangent,
    "cotangent": _cotangent,
    "linear": lambda flags: not flags[0],
}
sylvester_p = on_matrices("sylvester", _on_arrays, unrolled=unrolled, fuses=is_small, **_RULES)
symmetric_sylvester_p: Primitive = on_matrices(
    "symmetric_sylvester", None, unrolled=_by_eigenvectors, **_RULES
)

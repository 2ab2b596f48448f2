"""The principal square root, and the orthogonal factor of the polar decomposition.

Their rules solve Sylvester's equation, which divides by sums of eigenvalues and never by gaps.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.core.node import Node
from autodiff.core.primitive import RESULT
from autodiff.primitives.arithmetic import sqrt
from autodiff.primitives.elementwise import fill_absent, negated
from autodiff.primitives.extrema import maximum
from autodiff.primitives.linalg import sylvester
from autodiff.primitives.linalg.singular_pairs import sides, svd_p
from autodiff.primitives.linalg.solving import guarded, inverse_p, solve_p
from autodiff.primitives.linalg.spectra import vectors_of
from autodiff.primitives.linalg.stacks import (
    LEFT,
    RIGHT,
    identity_like,
    is_small,
    largest_entry,
    on_finite,
    on_matrices,
    product,
    rounding_of,
    transposed,
)
from autodiff.primitives.linalg.sylvester import MATRIX, sylvester_p, symmetric_sylvester_p
from autodiff.primitives.logic import where
from autodiff.primitives.powers import cbrt

_ROUNDINGS = 512
"""A root counts as found if its square is so near to the matrix."""
_NEWTON_STEPS = 20


def _by_iteration(a: Any) -> Any:
    """Denman and Beavers's iteration, scaled by determinants, and then one of Newton's steps."""
    root, inverse = a, np.broadcast_to(np.eye(a.shape[-1]), a.shape)
    for _ in range(sylvester.MOST_ITERATIONS):
        pair = np.stack([root, inverse])
        weight = np.exp(-np.linalg.slogdet(pair).logabsdet.mean(0) / a.shape[-1])[..., None, None]
        following = (weight * pair + guarded(np.linalg.inv, pair, checked=False)[::-1] / weight) / 2
        change = abs(following[0] - root).max(MATRIX) / abs(root).max(MATRIX)
        root, inverse = following
        if not (change > 1e-9).any():
            break
    return root + sylvester.by_iteration(root, a - root @ root)


def _by_eigenvectors(a: Any) -> Any:
    """For a singular matrix, where the iteration fails."""
    values, vectors = np.linalg.eig(a)
    roots = np.sqrt(values.astype(complex))[..., None, :]
    return (vectors * roots @ guarded(np.linalg.inv, vectors, checked=False)).real


def _square_root(a: Any) -> Any:
    if not a.size:
        return a
    tolerance, wide = _ROUNDINGS * np.finfo(a.dtype).eps * a.shape[-1], a.astype(np.float64)

    def checked(root: Any, a: Any) -> Any:
        error = abs(root @ root - a).max(MATRIX, keepdims=True)
        return np.where(
            error <= tolerance * abs(root).max(MATRIX, keepdims=True) ** 2, root, np.nan
        )

    root = checked(_by_iteration(wide), wide)
    if (failed := np.isnan(root).any(MATRIX)).any():
        root[failed] = checked(_by_eigenvectors(wide[failed]), wide[failed])
    return root.astype(a.dtype)


def _by_invariants(a: Node) -> Node:
    """The root is a rational function of a, whose coefficients are the root's own invariants."""
    *lower, determinant = sylvester.invariants(a)
    if not lower:
        return sqrt(a)
    is_noise = (determinant < 0) & (determinant > -8 * rounding_of(a))
    last, identity = sqrt(where(is_noise, 0, determinant)), identity_like(a)
    if len(lower) == 1:
        return (a + last * identity) / sqrt(lower[0] + 2 * last)
    trace, minors = lower
    # The root's trace t solves t^2 = trace + 2 sqrt(minors + 2 t last). Newton falls to it.
    first = 5 * sqrt(maximum(maximum(abs(trace), sqrt(abs(minors))), cbrt(last * last)))
    for _ in range(_NEWTON_STEPS):
        second = sqrt(minors + 2 * first * last)
        first = first - (first * first - trace - 2 * second) * second / (
            2 * (first * second - last)
        )
    second = sqrt(minors + 2 * first * last)
    divisor = a + second * identity
    root = solve_p(divisor, first * a + last * identity, absent=False, checked=False)
    has_rank_one = largest_entry(product(a, a) - trace * a) <= 8 * rounding_of(a) * trace
    return where(has_rank_one, a / sqrt(trace), root)


def _unrolled(a: Node) -> Node:
    unit = largest_entry(a)
    a = a / unit
    rough = _by_invariants(a)
    residual = a - product(rough, rough)
    root = rough + fill_absent(sylvester.unrolled(rough, fill_absent(residual)))
    errors = [largest_entry(x) for x in (residual, a - product(root, root))]
    is_better, size = errors[1] <= errors[0], largest_entry(rough)  # not so if `a` is singular
    is_found = where(is_better, errors[1], errors[0]) <= _ROUNDINGS * rounding_of(a) * size * size
    root = where(is_found, where(is_better, root, rough), np.nan)
    return where(unit.equals(0), 0, root * sqrt(unit))


square_root_p = on_matrices(
    "square_root",
    lambda a: on_finite(_square_root, a),
    unrolled=_unrolled,
    fuses=is_small,
    tangent=lambda node, tangents: sylvester_p(node, tangents[0]),
    cotangent=lambda node, cotangent, wanted: [sylvester_p(transposed(node), cotangent)],
    reads=lambda operands: (RESULT,),
)
"""NaN where there is no real principal root."""


def _orthogonal_factor(a: Node) -> Node:
    left, right = sides(vectors_of(svd_p(a)), a)
    return product(left, transposed(right))


def symmetric_factor(a: Node, orthogonal: Node) -> Node:
    """P in a = U P."""
    found = product(transposed(orthogonal), a)
    return (found + transposed(found)) * 0.5


def _polar_tangent(node: Node, tangents: Sequence[Any]) -> Node:
    """W = U^T dU is skew, and P W + W P = U^T dA - dA^T U."""
    stretch = symmetric_factor(node.operands[0], node)
    turned = product(transposed(node), tangents[0], RIGHT)
    spin = symmetric_sylvester_p(stretch, turned + negated(transposed(turned)))
    within = product(node, spin, RIGHT)
    if node.shape[-2] == node.shape[-1]:
        return within
    beyond = tangents[0] + product(-node, turned, RIGHT)
    return within + product(beyond, inverse_p(stretch, checked=False), LEFT)


orthogonal_factor_p = on_matrices(
    "orthogonal_factor", None, unrolled=_orthogonal_factor, tangent=_polar_tangent
)
"""U in a = U P, for a matrix that is not wide."""

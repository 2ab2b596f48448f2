"""Derivatives of the determinant on plain arrays, of any order and at any rank, in O(n^3).

The derivative of the cofactor matrix along k directions is of order k + 1 in the determinant.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.primitives.linalg.solving import guarded
from autodiff.primitives.linalg.stacks import on_finite, stack_of
from kernels_numba.absence import ABSENT, is_absent

_MOST_CANCELLATION = 1e4
_WORST_CONDITION = 1e12
_MATRIX = (-2, -1)


def cofactor_derivative(a: Any, *directions: Any) -> Any:
    """The directions are tangents: where one is all absent, so is the result."""
    if len(directions) >= a.shape[-1]:
        return np.full(stack_of(a, *directions) + a.shape[-2:], ABSENT, a.dtype)
    result = _derivative(a.astype(np.float64), directions).astype(a.dtype) + 0.0
    for direction in directions:
        result = np.where(is_absent(direction).all(_MATRIX, keepdims=True), ABSENT, result)
    return result


def _derivative(a: Any, directions: Sequence[Any]) -> Any:
    inverse, determinant = guarded(np.linalg.inv, a, checked=False), np.linalg.det(a)
    condition = abs(a).max(_MATRIX) * abs(inverse).max(_MATRIX)
    # Through the inverse, terms cancel that are up to condition^k times the result.
    safe = (condition ** len(directions) < _MOST_CANCELLATION) & (condition < _WORST_CONDITION)
    safe &= np.isfinite(determinant) & (abs(determinant) >= np.finfo(a.dtype).tiny)
    result = _through_inverse(inverse, determinant, directions)
    if safe.all():
        return result
    careful = on_finite(_through_pivots, a, directions)
    return np.where(safe[..., None, None], result, careful)


def _through_inverse(inverse: Any, determinant: Any, directions: Sequence[Any]) -> Any:
    """Differentiate A adj(A) = det(A) I along each subset of the directions in turn."""
    relative = [inverse @ direction for direction in directions]
    identity = np.eye(inverse.shape[-1])

    @functools.cache
    def factor(subset: frozenset[int]) -> Any:
        terms = [
            relative[at] @ factor(subset - {at}) if len(subset) > 1 else relative[at]
            for at in sorted(subset)
        ]
        return np.trace(terms[0], 0, -2, -1)[..., None, None] * identity - sum(terms)

    adjugate = factor(frozenset(range(len(directions)))) @ inverse if directions else inverse
    return determinant[..., None, None] * adjugate.mT


def _through_pivots(a: Any, directions: Sequence[Any]) -> Any:
    left, pivots, right = _diagonalise(a)
    orientation = np.sign(np.linalg.det(left) * np.linalg.det(right))[..., None, None]
    inner = _at_diagonal(pivots, [left @ direction @ right for direction in directions])
    return orientation * (left.mT @ inner @ right.mT)


def _diagonalise(a: Any) -> tuple[Any, Any, Any]:
    """left @ a @ right = diag(pivots), by complete pivoting. Both have determinant 1 or -1."""
    shape, size = a.shape, a.shape[-1]
    rest = a.reshape(-1, size, size).copy()
    left, right = (np.broadcast_to(np.eye(size), rest.shape).copy() for _ in range(2))
    every = np.arange(len(rest))
    for step in range(size - 1):
        largest = abs(rest[:, step:, step:]).reshape(len(rest), -1).argmax(1)
        row, column = (step + at for at in np.divmod(largest, size - step))
        for x, at in ((rest, row), (left, row), (rest.mT, column), (right.mT, column)):
            x[every, step], x[every, at] = x[every, at], x[every, step]
        here, after = slice(step, step + 1), slice(step + 1, None)
        divisor = np.where(rest[:, here, here] == 0, 1, rest[:, here, here])
        down, across = rest[:, after, here] / divisor, rest[:, here, after] / divisor
        rest[:, after, after] -= down * rest[:, here, after]
        left[:, after] -= down * left[:, here]
        right[:, :, after] -= right[:, :, here] * across
    return left.reshape(shape), rest.diagonal(0, 1, 2).reshape(shape[:-1]), right.reshape(shape)


def _product_of_others(x: Any) -> Any:
    ones = np.ones_like(x[..., :1])
    before = np.cumprod(np.concatenate([ones, x[..., :-1]], -1), -1)
    after = np.cumprod(np.concatenate([ones, x[..., :0:-1]], -1), -1)
    return before * after[..., ::-1]


def _at_diagonal(pivots: Any, directions: Sequence[Any]) -> Any:
    size, order = pivots.shape[-1], len(directions) + 1
    diagonal = np.eye(size, dtype=bool)
    if order == 1:
        return np.where(diagonal, _product_of_others(pivots)[..., None], 0)
    if order == 2:
        without_two = _product_of_others(np.where(diagonal, 1, pivots[..., None, :]))
        without_two, (direction,) = np.where(diagonal, 0, without_two), directions
        along = without_two @ direction.diagonal(0, -2, -1)[..., None]
        return np.where(diagonal, along, -without_two * direction.mT)
    # The result is affine in each pivot. So the `order` last and least of them may move either way
    # by the size of the one before, where dividing by them is harmless, and be averaged back.
    kept = size - order
    reach = abs(pivots[..., kept - 1 : kept]) if kept else 0
    vanishes = (reach == 0) & bool(kept)
    reach = np.maximum(reach, abs(pivots[..., kept:]).max(-1, keepdims=True))
    reach = np.ldexp(2.0, np.frexp(reach)[1])
    total = 0
    for signs in itertools.product((-1, 1), repeat=order):
        moved = pivots + reach * np.array((0,) * kept + signs)
        inverse = np.where(diagonal, 1 / moved[..., None], 0)
        total = total + _through_inverse(inverse, moved.prod(-1), directions)
    return np.where(np.expand_dims(vanishes, -1), 0, total / 2**order)

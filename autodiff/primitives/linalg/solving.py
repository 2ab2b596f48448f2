"""Linear systems and inverses.

`absent` says that the right side is a tangent. A singular matrix raises if `checked`, and
otherwise gives NaN.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.core.node import Node, constant
from autodiff.core.primitive import RESULT, Primitive
from autodiff.primitives.contraction import contract
from autodiff.primitives.elementwise import negated, summed
from autodiff.primitives.linalg import elimination
from autodiff.primitives.linalg.stacks import (
    apart_from,
    has_nan,
    on_matrices,
    only,
    product,
    sandwich,
    stack_of,
    transposed,
    triangle,
)
from autodiff.primitives.logic import where
from autodiff.primitives.structure import reshape, sum_to, with_rank
from kernels_numba.absence import ABSENT, is_absent

_BLOCK = 48


def guarded(function: Callable[..., Any], a: Any, *others: Any, checked: bool) -> Any:
    """Call a LAPACK function, with NaN for a bad matrix where it would give up on the stack.

    A singular matrix still raises if `checked`.
    """
    try:
        return function(a, *others)
    except np.linalg.LinAlgError:
        bad = has_nan(a)
        if not checked:
            bad = bad | (np.linalg.slogdet(a).sign == 0)
        return apart_from(bad, function, a, *others)


def _once_each(function: Callable[..., Any], a: Any, b: Any) -> Any:
    """Right sides that share a matrix become columns, so that it is factorised once."""
    shared = [axis for axis in range(a.ndim - 2) if a.shape[axis] == 1 != b.shape[axis]]
    if not shared:
        return function(a, b)
    places = range(-len(shared), 0)
    moved = np.moveaxis(b, shared, places)
    columns = moved.shape[-len(shared) - 1 :]
    wide = moved.reshape(*moved.shape[: -len(columns)], math.prod(columns))
    x = function(a.squeeze(tuple(shared)), wide)
    return np.moveaxis(x.reshape(x.shape[:-1] + columns), places, shared)


def _solve(a: Any, b: Any, absent: bool, checked: bool) -> Any:
    x = _once_each(functools.partial(guarded, np.linalg.solve, checked=checked), a, b)
    return np.where(is_absent(b).all(-2, keepdims=True), ABSENT, x + 0.0) if absent else x


def _substitute(a: Any, b: Any) -> Any:
    """Solve with an upper triangle, by blocks, since NumPy's only solver costs n^3."""
    if a.shape[-1] <= _BLOCK:
        return np.linalg.solve(np.triu(a), b)
    head, tail = slice(a.shape[-1] // 2), slice(a.shape[-1] // 2, None)
    last = _substitute(a[..., tail, tail], b[..., tail, :])
    first = _substitute(a[..., head, head], b[..., head, :] - a[..., head, tail] @ last)
    return np.concatenate([first, last], -2)


def _solve_triangular(a: Any, b: Any, lower: bool, absent: bool, checked: bool) -> Any:
    if lower:
        x = _solve_triangular(a[..., ::-1, ::-1], b[..., ::-1, :], False, absent, checked)
        return x[..., ::-1, :]
    singular = (a.diagonal(0, -2, -1) == 0).any(-1)
    if not singular.any():
        x = _once_each(_substitute, a, b)
    elif checked:
        raise np.linalg.LinAlgError(elimination.SINGULAR)
    else:
        x = apart_from(singular, functools.partial(_once_each, _substitute), a, b)
    if not absent:
        return x
    unreached = np.logical_and.accumulate(is_absent(b)[..., ::-1, :], -2)[..., ::-1, :]
    return np.where(unreached, ABSENT, x + 0.0)


def _read_part(node: Node, tangent: Node) -> Node:
    lower = node.params.get("lower")
    return tangent if lower is None else only(triangle(tangent.shape[-1], lower), tangent)


def _tangent(node: Node, tangents: Sequence[Node | None]) -> Node:
    """dx = A^-1 (db - dA x)."""
    of_a, total = tangents
    if of_a is not None:
        change = product(_read_part(node, of_a), node, (True, node.params["absent"]))
        total = summed([total, negated(change)])
    return node.primitive(node.operands[0], total, **node.params | {"absent": True})


def _cotangent(node: Node, cotangent: Node, wanted: Sequence[bool]) -> list[Node | None]:
    (a, b), params = node.operands, {**node.params, "absent": True}
    if "lower" in params:
        params["lower"] = not params["lower"]
    pulled, for_matrix = node.primitive(transposed(a), cotangent, **params), None
    if wanted[0]:
        stack = range(a.ndim - 2)
        kept = [axis for axis in stack if a.shape[axis] == node.shape[axis]]
        labels = [*stack, "row", "side"], [*stack, "column", "side"], [*kept, "row", "column"]
        outer = contract(negated(pulled), node, labels, (True, node.params["absent"]))
        for_matrix = _read_part(node, reshape(outer, a.shape))
    return [for_matrix, sum_to(pulled, b.shape) if wanted[1] else None]


def _solver(name: str, kernel: Callable[..., Any], unrolled: Callable[..., Node]) -> Primitive:
    return on_matrices(
        name,
        kernel,
        unrolled=unrolled,
        tangent=_tangent,
        cotangent=_cotangent,
        reads=lambda operands: (0, RESULT) if operands[0].live else (0,),
        linear=lambda flags: not flags[0],
    )


solve_p = _solver("solve", _solve, elimination.solution)
solve_triangular_p = _solver("solve_triangular", _solve_triangular, elimination.triangular_solution)

inverse_p = on_matrices(
    "inverse",
    functools.partial(guarded, np.linalg.inv),
    unrolled=elimination.inverse,
    tangent=lambda node, tangents: sandwich(-node, tangents[0], node),
    cotangent=lambda node, cotangent, _: [sandwich(-transposed(node), cotangent, transposed(node))],
    reads=lambda operands: (RESULT,),
)


def _aligned(a: Node, b: Node) -> list[Node]:
    rank = len(stack_of(a, b)) + 2
    return [with_rank(x, rank) for x in (a, b)]


def solve(a: Node, b: Node, absent: bool = False) -> Node:
    """x in a @ x = b, for (..., n, n) and (..., n, m) of one dtype. If `absent`, b is a tangent."""
    return solve_p(*_aligned(a, b), absent=absent, checked=True)


def solve_triangular(a: Node, b: Node, lower: bool, unit_diagonal: bool = False) -> Node:
    """As `solve`, reading one triangle of `a`. A zero on the diagonal raises LinAlgError."""
    if unit_diagonal:
        a = where(constant(np.eye(a.shape[-1], dtype=bool)), 1, a)
    return solve_triangular_p(*_aligned(a, b), lower=bool(lower), absent=False, checked=True)

"""The family of primitives on stacks of matrices, and what their rules have in common.

All operands of one have the same number of axes, and their stacks broadcast.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.core.node import Node, Shape, constant, full
from autodiff.core.primitive import Primitive, stop
from autodiff.primitives.contraction import contract, label_stack
from autodiff.primitives.elementwise import common_shape
from autodiff.primitives.logic import where
from autodiff.primitives.reductions import max_over
from autodiff.primitives.structure import batch_broadcasting, move_axis, sum_over, with_rank
from kernels_numba.absence import ABSENT

LARGEST_FUSED = 6
LARGEST_ITERATED = 3
"""The limit for what takes iterations, which a kernel runs a fixed number of times."""
LEFT, RIGHT = (True, False), (False, True)
"""Which factor of a product is a tangent."""


def stack_of(*operands: Any) -> Shape:
    return common_shape(*(operand.shape[:-2] for operand in operands))


def on_matrices(
    name: str,
    kernel: Callable[..., Any] | None,
    *,
    shape: Callable[[int, int], Shape] = lambda rows, columns: (rows, columns),
    unrolled: Callable[..., Node] | None = None,
    fuses: Callable[..., bool] = lambda a, **params: 0 < a.shape[-1] <= LARGEST_FUSED,
    **rules: Any,
) -> Primitive:
    """Declare a primitive on stacks of matrices. `kernel` computes it on arrays.

    `shape` gives one result's shape from the last operand's. `unrolled` computes it from simpler
    primitives, where `fuses` holds of the first operand, and always if there is no kernel.
    """

    def infer(*operands: Node, **params: Any) -> tuple[Shape, np.dtype]:
        return stack_of(*operands) + shape(*operands[-1].shape[-2:]), operands[0].dtype

    def decompose(*operands: Node, **params: Any) -> Node | None:
        if unrolled is None or (kernel and not fuses(operands[0], **params)):
            return None
        with np.errstate(all="ignore"):
            return unrolled(*operands, **params)

    def quietly(*values: Any, **params: Any) -> Any:
        with np.errstate(all="ignore"):
            if kernel is not None:
                return kernel(*values, **params)
            assert unrolled is not None
            return unrolled(*map(constant, values), **params).value

    return Primitive(
        name=name,
        infer=infer,
        kernel=quietly,
        batch=batch_broadcasting,
        axes=lambda node: [[*range(x.ndim - 2), None, None] for x in node.operands],
        decompose=decompose if unrolled else None,
        own_kernel=True,
        **rules,
    )


def transposed(a: Node) -> Node:
    return move_axis(a, -1, -2)


def product(a: Node, b: Node, absent: Sequence[bool] = (False, False)) -> Node:
    """a @ b, for operands with as many axes."""
    stack = stack_of(a, b)
    (a, left), (b, right) = label_stack(a, stack), label_stack(b, stack)
    result = [*range(len(stack)), "row", "column"]
    return contract(a, b, ([*left, "row", "inner"], [*right, "inner", "column"], result), absent)


def is_small(a: Node, **params: Any) -> bool:
    return 0 < min(a.shape[-2:]) <= max(a.shape[-2:]) <= LARGEST_ITERATED


def identity_like(a: Node) -> Node:
    return with_rank(constant(np.eye(a.shape[-1], dtype=a.dtype)), a.ndim)


def column_sums(a: Node) -> Node:
    return sum_over(a, [a.ndim - 2], keepdims=True)


def largest_entry(a: Node) -> Node:
    """Each matrix's largest absolute entry, with shape (..., 1, 1) and no derivative."""
    if not a.size:
        return full((*a.shape[:-2], 1, 1), 0, a.dtype)
    return max_over(abs(stop(a)), [a.ndim - 2, a.ndim - 1], keepdims=True)


def rounding_of(a: Node) -> float:
    return float(np.finfo(a.dtype).eps)


def sandwich(left: Node, tangent: Node, right: Node) -> Node:
    return product(product(left, tangent, RIGHT), right, LEFT)


def only(mask: np.ndarray, tangent: Node) -> Node:
    return where(constant(mask), tangent, ABSENT)


def triangle(size: int, lower: bool = True, strict: bool = False) -> np.ndarray:
    mask = np.tri(size, k=-strict, dtype=bool)
    return mask if lower else mask.T


def mirrored(a: Node, lower: bool = True) -> Node:
    """The symmetric matrix that has one triangle of a."""
    return where(constant(triangle(a.shape[-1], lower)), a, transposed(a))


def folded(cotangent: Node, lower: bool = True) -> Node:
    """The transpose of `mirrored`."""
    size = cotangent.shape[-1]
    across = only(triangle(size, lower, strict=True), transposed(cotangent))
    return only(triangle(size, lower), cotangent) + across


def apart_from(bad: Any, function: Callable[..., Any], a: Any, *others: Any) -> Any:
    """The function's matrices, with NaN for those that are `bad`, which it never sees."""
    bad = bad[..., None, None]
    result = function(np.where(bad, np.eye(*a.shape[-2:], dtype=a.dtype), a), *others)
    return np.where(bad, np.nan, result)


def has_nan(a: Any) -> Any:
    return np.isnan(a).any((-2, -1))


def on_finite(function: Callable[..., Any], a: Any, *others: Any) -> Any:
    bad = ~np.isfinite(a).all((-2, -1))
    return apart_from(bad, function, a, *others) if bad.any() else function(a, *others)

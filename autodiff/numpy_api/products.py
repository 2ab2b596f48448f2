"""Matrix products."""

from __future__ import annotations

from typing import Any

import numpy as np

from autodiff.core.arrays import BOOL, INT64
from autodiff.core.node import Node
from autodiff.numpy_api.convert import as_node, promote
from autodiff.numpy_api.registry import implements
from autodiff.numpy_api.sparse import is_sparse, sparse_product
from autodiff.primitives.contraction import contract, label_stack
from autodiff.primitives.elementwise import common_shape
from autodiff.primitives.logic import cast

_UNSTACKED = {
    (1, 1): ("k", "k", ""),
    (1, 2): ("k", "kj", "j"),
    (2, 1): ("ik", "k", "i"),
    (2, 2): ("ik", "kj", "ij"),
}


def times(a: Node, b: Node) -> Node:
    return a & b if a.dtype == BOOL else a * b


def sum_of_products(a: Node, b: Node, labels: Any) -> Node:
    """`contract`, where for booleans a sum is `or`."""
    if a.dtype == BOOL:
        return contract(cast(a, INT64), cast(b, INT64), labels).differs(0)
    return contract(a, b, labels)


def _check_inner(a: Node, b: Node) -> None:
    inner = b.shape[max(b.ndim - 2, 0)]
    if a.shape[-1] != inner:
        raise ValueError(
            f"Cannot multiply shapes {a.shape} and {b.shape}: an axis of length {a.shape[-1]} "
            f"meets one of length {inner}. Transpose or reshape an operand."
        )


@implements(np.matmul, np.linalg.matmul)
def matmul(x1: Any, x2: Any) -> Node:
    if is_sparse(x1) or is_sparse(x2):
        return sparse_product(x1, x2)
    a, b = promote(x1, x2, borrow=True)
    if not (a.shape and b.shape):
        raise ValueError(
            f"A matrix product needs an axis in each operand, but the shapes are {a.shape} and "
            f"{b.shape}. Use * to multiply by a scalar."
        )
    _check_inner(a, b)
    if labels := _UNSTACKED.get((len(a.shape), len(b.shape))):
        return sum_of_products(a, b, labels)
    rows, columns = ["row"] * (a.ndim > 1), ["column"] * (b.ndim > 1)
    stack = common_shape(a.shape[:-2], b.shape[:-2])
    (a, left), (b, right) = label_stack(a, stack), label_stack(b, stack)
    result = [*range(len(stack)), *rows, *columns]
    return sum_of_products(a, b, ([*left, *rows, "inner"], [*right, "inner", *columns], result))


@implements(np.dot)
def dot(a: Any, b: Any) -> Node:
    a, b = promote(as_node(a), as_node(b))
    if not (a.shape and b.shape):
        return times(a, b)
    _check_inner(a, b)
    left, right = list(range(a.ndim - 1)), list(range(a.ndim, a.ndim + b.ndim - 1))
    labels = [*left, "inner"], [*right[:-1], "inner", *right[-1:]], left + right
    return sum_of_products(a, b, labels)

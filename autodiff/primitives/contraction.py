"""The product of two arrays, summed over shared axes. Every matrix product is one.

`labels` names the axes of the left operand, the right operand and the result, as einsum does.
Each label is in at least two of the three, and at most once in each. `absent` says which operands
are tangents, whose absent entries contribute nothing.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from autodiff.core.forms import Reduction
from autodiff.core.node import Node, Shape
from autodiff.core.primitive import Axes, Primitive
from autodiff.primitives.arithmetic import mul
from autodiff.primitives.elementwise import add, one_at_a_time, scale, scale_both, summed
from autodiff.primitives.structure import reshape
from kernels_numba.absence import ABSENT
from kernels_numba.matrices import matmul

Labels = tuple[tuple[int, ...], ...]


def contract(
    a: Node, b: Node, labels: Sequence[Sequence[Hashable]], absent: Sequence[bool] = (False, False)
) -> Node:
    return contract_p(a, b, labels=_numbered(*map(tuple, labels)), absent=tuple(absent))


def label_stack(x: Node, stack: Shape) -> tuple[Node, list[Any]]:
    """A stack of matrices without the axes that broadcast to `stack`, and labels for the others."""
    own = enumerate(x.shape[:-2], len(stack) - len(x.shape[:-2]))
    kept = [axis for axis, length in own if length == stack[axis]]
    return reshape(x, (*(stack[axis] for axis in kept), *x.shape[-2:])), kept


@functools.lru_cache(maxsize=1024)
def _numbered(*labels: tuple[Hashable, ...]) -> Labels:
    numbers: dict[Hashable, int] = {}
    return tuple(tuple(numbers.setdefault(key, len(numbers)) for key in row) for row in labels)


def _lengths(a: Shape, b: Shape, labels: Labels) -> dict[int, int]:
    lengths = dict(zip(labels[0], a, strict=True))
    for label, length in zip(labels[1], b, strict=True):
        if lengths.setdefault(label, length) != length:
            raise ValueError(
                f"Cannot multiply shapes {a} and {b}: an axis of length "
                f"{lengths[label]} meets one of length {length}. Transpose or reshape an operand."
            )
    return lengths


def _infer(a: Node, b: Node, labels: Labels, absent: Any) -> tuple[Shape, np.dtype]:
    lengths = _lengths(a.shape, b.shape, labels)
    return tuple(lengths[label] for label in labels[2]), a.dtype


@functools.lru_cache(maxsize=1024)
def _groups(labels: Labels) -> tuple[list[int], ...]:
    """The labels of a stack of matrix products: stacked, rows, summed, columns."""
    left, right, result = labels
    return (
        [label for label in result if label in left and label in right],
        [label for label in result if label not in right],
        [label for label in left if label not in result],
        [label for label in result if label not in left],
    )


@functools.lru_cache(maxsize=1024)
def _arrangement(a: Shape, b: Shape, labels: Labels) -> tuple[tuple[list[int], list[int]], ...]:
    """The axes' order and the shape that make each operand a stack, and that restore the result."""
    lengths = _lengths(a, b, labels)
    stacked, rows, summed, columns = _groups(labels)

    def as_matrices(own: Sequence[int], *groups: list[int]) -> tuple[list[int], list[int]]:
        shape = [math.prod([lengths[label] for label in group]) for group in groups]
        return [own.index(label) for group in groups for label in group], shape

    order = stacked + rows + columns
    return (
        as_matrices(labels[0], stacked, rows, summed),
        as_matrices(labels[1], stacked, summed, columns),
        ([order.index(label) for label in labels[2]], [lengths[label] for label in order]),
    )


def _kernel(a: Any, b: Any, labels: Labels, absent: tuple[bool, bool], out: Any = None) -> Any:
    """`out` is contiguous."""
    left, right, (order, shape) = _arrangement(a.shape, b.shape, labels)
    a, b = a.transpose(left[0]).reshape(left[1]), b.transpose(right[0]).reshape(right[1])
    if out is not None and order == sorted(order):
        return matmul(a, b, absent, out.reshape(len(a), a.shape[1], b.shape[2]))
    result = matmul(a, b, absent).reshape(shape).transpose(order)
    return result if out is None else np.copyto(out, result)


def _tangent(node: Node, tangents: Sequence[Node | None]) -> Node:
    (a, b), labels, absent = node.operands, node.params["labels"], node.params["absent"]
    terms = []
    if tangents[0] is not None:
        terms.append(contract_p(tangents[0], b, labels=labels, absent=(True, absent[1])))
    if tangents[1] is not None:
        terms.append(contract_p(a, tangents[1], labels=labels, absent=(absent[0], True)))
    return summed(terms)


def _cotangent(node: Node, cotangent: Node, wanted: Sequence[bool]) -> list[Node | None]:
    (a, b), absent = node.operands, node.params["absent"]
    left, right, result = node.params["labels"]
    return [
        contract(cotangent, b, (result, right, left), (True, absent[1])) if wanted[0] else None,
        contract(a, cotangent, (left, result, right), (absent[0], True)) if wanted[1] else None,
    ]


def _batch(node: Node, operands: Sequence[Node], batched: Sequence[bool]) -> Node:
    rows = zip(node.params["labels"], (*batched, True), strict=True)
    labels = [("batch", *row) if flag else row for row, flag in rows]
    return contract(operands[0], operands[1], labels, node.params["absent"])


def _axes(node: Node) -> Axes:
    *operands, result = node.params["labels"]
    return [[result.index(at) if at in result else -1 - at for at in row] for row in operands]


def _lower(node: Node) -> Reduction:
    labels, absent = node.params["labels"], node.params["absent"]
    lengths = _lengths(node.operands[0].shape, node.operands[1].shape, labels)
    summed = _groups(labels)[2]
    order = [*labels[2], *summed]
    factors = [(x, [*map(order.index, own)]) for x, own in zip(node.operands, labels, strict=False)]
    return Reduction(
        add,
        ABSENT if any(absent) or node.operands[0].size else 0.0,
        tuple(lengths[label] for label in summed),
        factors[:: -1 if absent[1] else 1],
        (mul, scale, scale_both)[sum(absent)],
        () if any(absent) else (("rounded", False),),
    )


contract_p = Primitive(
    name="contract",
    infer=_infer,
    kernel=_kernel,
    batch=_batch,
    tangent=_tangent,
    cotangent=_cotangent,
    reads=lambda operands: [1 - position for position in (0, 1) if operands[position].live],
    linear=one_at_a_time,
    axes=_axes,
    lower=_lower,
)

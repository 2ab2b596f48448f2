"""A function of a symmetric matrix's eigenvalues, whose derivatives need no eigenvector's.

With Z = V^T (A - A0) V for the eigenvectors V of A0, entry (i, j) of V^T f(A) V is the series
f[i] I_ij + f[i, j] Z_ij + sum_k f[i, k, j] Z_ik Z_kj + ..., in divided differences of f. It holds
for changes that are not symmetric too.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from autodiff.control.expansions import Expansion
from autodiff.core.graph import Graph, trace
from autodiff.core.node import Node, Nodes
from autodiff.core.size_limits import require_memory
from autodiff.linalg.differences import divided_differences
from autodiff.primitives.contraction import contract_p
from autodiff.primitives.elementwise import batch_elementwise, scale, scale_both, summed
from autodiff.primitives.identity import displacement
from autodiff.primitives.linalg.spectra import values_of, vectors_of
from autodiff.primitives.linalg.stacks import product, sandwich, transposed
from autodiff.primitives.logic import cast
from autodiff.primitives.structure import (
    broadcast_p,
    flat,
    reshape,
    sum_over,
    transpose_p,
    with_batch_axis,
)
from autodiff.transforms.batching import run_batched

_DEEPEST_PROOF = 8
_LARGEST_WITH_TABLES = 32
_BYTES_PER_DIFFERENCE = 100


def _term(table: Node, change: Node) -> Node:
    """The table times the change along each two neighbouring axes, summed over the inner ones."""
    stack, size = change.shape[:-2], change.shape[-1]
    order = table.ndim - len(stack) - 1
    found = scale(reshape(change, (*stack, *(1,) * (order - 1), size, size)), table)
    for inner in range(order - 1, 0, -1):
        link = reshape(change, (*stack, *(1,) * (inner - 1), size, size, 1))
        found = sum_over(scale_both(link, found), [len(stack) + inner])
    return found


def _closed(function: Graph) -> tuple[Graph, list[Node]]:
    """The graph with inputs for those of its captures that may vary, and those captures."""
    varying = [node for node in function.captured if node.live or node.scope]

    def replay(x: Node, *inputs: Node) -> list[Node]:
        return function.replay([x], dict(zip(varying, inputs, strict=True)))

    return trace(replay, [node.spec for node in (*function.inputs, *varying)], True), varying


def _on_each(function: Graph, parameters: Nodes) -> Callable[[Node], Node]:
    def mapped(x: Node) -> Node:
        flags = [True] + [False] * len(parameters)
        (found,) = run_batched(function, [flat(x), *parameters], flags)
        return reshape(with_batch_axis(*found, x.size), x.shape)

    return mapped


def of_eigenvalues(
    a: Node, packed: Node, function: Graph, general: Callable[[Node], Node] | None = None
) -> Node:
    """f(a), given a's decomposition, and the graph of f from one float64 number to another.

    Divided differences are taken in float64 whatever a's dtype, as they are then exact to float32.
    Those of order k have n^(k + 1) entries, so `general`, the same function of any matrix, takes
    over for the higher derivatives of a large one.
    """
    closed, parameters = _closed(function)

    def build(operands: Nodes, order: int) -> Node:
        a, packed, *parameters = operands
        if general and order > 1 and a.shape[-1] > _LARGEST_WITH_TABLES:
            return general(a)
        size = _BYTES_PER_DIFFERENCE * a.size * a.shape[-1] ** max(order - 1, 0)
        require_memory(size, f"A derivative of order {order} of a function of eigenvalues")
        vectors, points = vectors_of(packed), reshape(values_of(packed), a.shape[:-1])
        found = divided_differences(_on_each(closed, parameters), cast(points, np.float64), order)
        values, *tables = (cast(table, a.dtype) for table in found)
        result = product(vectors * reshape(values, values_of(packed).shape), transposed(vectors))
        if not tables:
            return result
        change = sandwich(transposed(vectors), displacement(a), vectors)
        series = summed(_term(table, change) for table in tables)
        return result + sandwich(vectors, series, transposed(vectors))

    axes: list[Sequence[int | None]] = [[*range(a.ndim - 2), None, None]] * 2
    axes += [[None] * parameter.ndim for parameter in parameters]
    return Expansion(build, a.spec, axes, True, not parameters)(a, packed, *parameters)


def _read(x: Node, labels: Sequence[int]) -> tuple[int, tuple[int, ...]]:
    """Which array x is a transpose of, and the labels of that array's axes."""
    while x.primitive is transpose_p:
        x, labels = x.operands[0], [labels[at] for at in np.argsort(x.params["order"])]
    return x.serial, tuple(labels)


def _are_mirrored(node: Node, labels: Sequence[Sequence[int]]) -> bool:
    """Whether exchanging a node's last two axes only exchanges its two operands."""
    row, column = labels[2][-2:]
    exchanged = [{row: column, column: row}.get(label, label) for label in labels[0]]
    return _read(node.operands[0], exchanged) == _read(node.operands[1], labels[1])


def is_symmetric(a: Node, depth: int = _DEEPEST_PROOF) -> bool:
    """Whether it is known to be, by its values or by how it was made, as f.T @ f is."""
    if all(length == 1 for length in a.shape[-2:]):
        return True
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        return False
    if a.value is not None:
        return bool(np.array_equal(a.value, a.value.mT))
    if a.primitive is contract_p:
        return _are_mirrored(a, a.params["labels"])
    if not (a.primitive and depth):
        return False
    is_sum = a.primitive.name == "add" and all(x.shape == a.shape for x in a.operands)
    if is_sum and _are_mirrored(a, [range(a.ndim)] * 3):
        return True
    is_entrywise = a.primitive.batch is batch_elementwise or a.primitive is broadcast_p
    return is_entrywise and all(is_symmetric(x, depth - 1) for x in a.operands)

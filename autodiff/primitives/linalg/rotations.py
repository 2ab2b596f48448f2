"""Eigenvalues and singular values of small matrices by Jacobi's rotations, for the fused kernel.

These are only evaluated, never differentiated. A column has shape (..., m, 1).
"""

from __future__ import annotations

import itertools

import numpy as np

from autodiff.core.node import Node, constant
from autodiff.primitives.arithmetic import sqrt
from autodiff.primitives.linalg.stacks import column_sums, identity_like, largest_entry, transposed
from autodiff.primitives.logic import where
from autodiff.primitives.slicing import concat, entries_along, entry_along
from autodiff.primitives.structure import broadcast, sum_over

_SWEEPS = {4: 4, 8: 5}
"""By the size of a float. Convergence is quadratic, and the last sweep changes next to nothing."""


def _planes(a: Node) -> list[tuple[int, int]]:
    size = a.shape[-1]
    sweeps = _SWEEPS[a.dtype.itemsize] if size > 2 else 2
    return list(itertools.combinations(range(size), 2)) * sweeps


def _rotation(first: Node, second: Node, coupling: Node) -> tuple[Node, Node, Node]:
    """The tangent, cosine and sine of the least angle that makes a symmetric 2 x 2 diagonal."""
    ratio = (second - first) / (coupling + coupling)
    size = 1 / (abs(ratio) + sqrt(ratio * ratio + 1))
    tangent = where(coupling.equals(0), 0, where(ratio < 0, -size, size))
    cosine = 1 / sqrt(tangent * tangent + 1)
    return tangent, cosine, tangent * cosine


def _turned(x: Node, y: Node, cosine: Node, sine: Node) -> tuple[Node, Node]:
    return cosine * x - sine * y, sine * x + cosine * y


def _sort(keys: list[Node], *companions: list[Node], descending: bool) -> None:
    for last in range(len(keys) - 1, 0, -1):
        for at in range(last):
            swap = keys[at] < keys[at + 1] if descending else keys[at + 1] < keys[at]
            for each in (keys, *companions):
                x, y = each[at : at + 2]
                each[at : at + 2] = where(swap, y, x), where(swap, x, y)


def _packed(a: Node, *rows: list[Node]) -> Node:
    """One array, which is all NaN unless `a` is finite."""
    stack = a.shape[:-2]
    joined = [concat([broadcast(x, stack + x.shape[-2:]) for x in row], -1) for row in rows]
    return concat(joined, -2) + sum_over(a * 0, [a.ndim - 2, a.ndim - 1], keepdims=True)


def eigh(a: Node, lower: bool) -> Node:
    """The vectors above the values, for a symmetric matrix."""
    size, columns, vectors = a.shape[-1], entries_along(a, -1), entries_along(identity_like(a), -1)
    values = [entry_along(column, -2, at) for at, column in enumerate(columns)]
    pairs = itertools.combinations(range(size), 2)
    couplings = {frozenset((i, j)): entry_along(columns[i], -2, j) for i, j in pairs}
    for i, j in _planes(a)[: 1 if size == 2 else None]:
        coupling = couplings[frozenset((i, j))]
        tangent, cosine, sine = _rotation(values[i], values[j], coupling)
        values[i], values[j] = values[i] - tangent * coupling, values[j] + tangent * coupling
        couplings[frozenset((i, j))] = constant(a.dtype.type(0))
        for other in set(range(size)) - {i, j}:
            x, y = frozenset((other, i)), frozenset((other, j))
            couplings[x], couplings[y] = _turned(couplings[x], couplings[y], cosine, sine)
        vectors[i], vectors[j] = _turned(vectors[i], vectors[j], cosine, sine)
    _sort(values, vectors, descending=False)
    return _packed(a, vectors, values)


def _orthonormal(columns: list[Node]) -> list[Node]:
    """Orthogonal columns as unit vectors, by Givens's rotations, which serve where one is 0."""
    across = transposed(concat(columns, -1))
    rows, basis = entries_along(across, -1), entries_along(identity_like(across), -1)
    for i in range(len(columns)):
        for j in range(i + 1, len(rows)):
            x, y = entry_along(rows[i], -2, i), entry_along(rows[j], -2, i)
            length = sqrt(x * x + y * y)
            vanishes = length < float(np.finfo(x.dtype).tiny) ** 0.5
            cosine, sine = where(vanishes, 1, x / length), where(vanishes, 0, -y / length)
            rows[i], rows[j] = _turned(rows[i], rows[j], cosine, sine)
            basis[i], basis[j] = _turned(basis[i], basis[j], cosine, sine)
    return [
        where(entry_along(rows[i], -2, i) < 0, -basis[i], basis[i]) for i in range(len(columns))
    ]


def _decomposition(a: Node) -> tuple[list[Node], list[Node], list[Node]]:
    """The left vectors, right vectors and values of a matrix that is not wide."""
    largest = largest_entry(a)
    unit = where((largest > 0) & ((largest < 2.0**-16) | (largest > 2.0**16)), largest, 1)
    columns, right = entries_along(a / unit, -1), entries_along(identity_like(a), -1)
    for i, j in _planes(a):
        x, y = columns[i], columns[j]
        _, cosine, sine = _rotation(column_sums(x * x), column_sums(y * y), column_sums(x * y))
        columns[i], columns[j] = _turned(x, y, cosine, sine)
        right[i], right[j] = _turned(right[i], right[j], cosine, sine)
    values = [sqrt(column_sums(column * column)) * unit for column in columns]
    _sort(values, columns, right, descending=True)
    return _orthonormal(columns), right, values


def svd(a: Node) -> Node:
    """The left vectors, above the right ones, above the values."""
    if a.shape[-2] >= a.shape[-1]:
        return _packed(a, *_decomposition(a))
    right, left, values = _decomposition(transposed(a))
    return _packed(a, left, right, values)

"""Inner, outer, cross and Kronecker products."""

from __future__ import annotations

import functools
import itertools
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from autodiff.core.node import Node
from autodiff.numpy_api.arguments import as_axes
from autodiff.numpy_api.convert import as_node, promote, stack_nodes
from autodiff.numpy_api.einsum import einsum
from autodiff.numpy_api.products import dot, sum_of_products, times
from autodiff.numpy_api.registry import implements
from autodiff.primitives.slicing import entries_along
from autodiff.primitives.structure import flat, move_axis, reshape


def _pair(a: Any, b: Any) -> list[Node]:
    """Both operands in their common dtype. As in NumPy, a Python number counts as an array here."""
    return promote(as_node(a), as_node(b))


@implements(np.outer)
def outer(a: Any, b: Any) -> Node:
    a, b = _pair(a, b)
    return times(reshape(a, (a.size, 1)), flat(b))


@implements(np.linalg.outer)
def vector_outer(x1: Any, x2: Any) -> Node:
    a, b = _pair(x1, x2)
    if (a.ndim, b.ndim) != (1, 1):
        raise ValueError(f"np.linalg.outer takes vectors, not {a.shape} and {b.shape}. Ravel them.")
    return outer(a, b)


@implements(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Node:
    a, b = _pair(a, b)
    first, second = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    first, second = as_axes(first, a.ndim), as_axes(second, b.ndim)
    if len(first) != len(second):
        raise ValueError(f"tensordot got axes {axes}; give as many for one array as for the other.")
    partners = dict(zip(second, first, strict=True))
    left, right = list(range(a.ndim)), [partners.get(axis, a.ndim + axis) for axis in range(b.ndim)]
    return sum_of_products(a, b, (left, right, [at for at in left + right if at not in first]))


@implements(np.linalg.tensordot)
def linalg_tensordot(x1: Any, x2: Any, *, axes: Any = 2) -> Node:
    return tensordot(x1, x2, axes)


@implements(np.inner)
def inner(a: Any, b: Any) -> Node:
    a, b = _pair(a, b)
    return tensordot(a, b, (-1, -1)) if a.shape and b.shape else times(a, b)


@implements(np.vdot)
def vdot(a: Any, b: Any) -> Node:
    return dot(*(flat(x) for x in _pair(a, b)))


def _stacked_product(subscripts: str, a: Node, b: Node, axis_of_b: int) -> Node:
    if a.shape[-1:] != b.shape[axis_of_b:][:1]:
        raise ValueError(
            f"Cannot multiply shapes {a.shape} and {b.shape}: the summed axes differ in length. "
            "Transpose or reshape an operand."
        )
    return einsum(subscripts, a, b)


@implements(np.vecdot, np.linalg.vecdot)
def vecdot(x1: Any, x2: Any, *, axis: int = -1) -> Node:
    a, b = (move_axis(x, normalize_axis_index(axis, x.ndim), -1) for x in _pair(x1, x2))
    return _stacked_product("...k,...k->...", a, b, -1)


@implements(np.matvec)
def matvec(x1: Any, x2: Any) -> Node:
    a, b = _pair(x1, x2)
    return _stacked_product("...ik,...k->...i", a, b, -1)


@implements(np.vecmat)
def vecmat(x1: Any, x2: Any) -> Node:
    a, b = _pair(x1, x2)
    return _stacked_product("...k,...kj->...j", a, b, -2)


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Any) -> Node:
    if len(arrays) < 2:
        raise ValueError(f"multi_dot got {len(arrays)} arrays; it needs at least two.")
    nodes = list(map(as_node, arrays))
    if nodes[-1].ndim == 1:  # from that end, every product is a vector
        return functools.reduce(lambda right, left: dot(left, right), nodes[::-1])
    return functools.reduce(dot, nodes)


@implements(np.kron)
def kron(a: Any, b: Any) -> Node:
    a, b = _pair(a, b)
    pairs = list(itertools.zip_longest(a.shape[::-1], b.shape[::-1], fillvalue=1))[::-1]
    a = reshape(a, [length for first, _ in pairs for length in (first, 1)])
    b = reshape(b, [length for _, second in pairs for length in (1, second)])
    return reshape(times(a, b), [first * second for first, second in pairs])


def _components(x: Node, axis: int) -> list[Node]:
    x = move_axis(x, normalize_axis_index(axis, x.ndim), -1)
    if x.shape[-1] not in (2, 3):
        raise ValueError(f"A cross product needs vectors of length 2 or 3, not {x.shape[-1]}.")
    return [reshape(entry, x.shape[:-1]) for entry in entries_along(x, -1)]


@implements(np.cross)
def cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Any = None
) -> Node:
    if axis is not None:
        axisa = axisb = axisc = axis
    u, v = map(_components, _pair(a, b), (axisa, axisb))

    def minor(i: int, j: int) -> Node:
        if i >= len(u) or j >= len(v):
            return -(u[j] * v[i])
        return u[i] * v[j] if j >= len(u) or i >= len(v) else u[i] * v[j] - u[j] * v[i]

    if len(u) == len(v) == 2:
        return minor(0, 1)
    parts = [minor(1, 2), minor(2, 0), minor(0, 1)]
    return stack_nodes(parts, normalize_axis_index(axisc, parts[0].ndim + 1))


@implements(np.linalg.cross)
def linalg_cross(x1: Any, x2: Any, *, axis: int = -1) -> Node:
    a, b = _pair(x1, x2)
    if any(x.shape[normalize_axis_index(axis, x.ndim)] != 3 for x in (a, b)):
        raise ValueError(f"np.linalg.cross needs vectors of length 3, not {a.shape} and {b.shape}.")
    return cross(a, b, axis=axis)

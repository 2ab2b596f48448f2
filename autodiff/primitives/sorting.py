"""Sorting and searching along one axis. NaN comes last, as in NumPy."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from autodiff.core.node import Node, constant
from autodiff.core.primitive import Primitive
from autodiff.primitives.elementwise import common_shape, scale
from autodiff.primitives.indexing import gather, positions_along, scatter_add, take
from autodiff.primitives.logic import cast, where
from autodiff.primitives.structure import (
    batch_alike,
    batch_broadcasting,
    insert_axis,
    other_axes,
    reshape,
    sum_over,
)

_INT64 = np.dtype(np.int64)
_LONGEST_SORTED, _LONGEST_SEARCHED = 32, 128
"""Up to these lengths, a fused kernel makes every comparison."""


def _precedes(x: Node, y: Node) -> Node:
    return ~(y <= x) & x.equals(x) if x.dtype.kind == "f" else x < y


def _before(entry: Node, value: Node, right: bool) -> Node:
    return ~_precedes(value, entry) if right else _precedes(entry, value)


def _search(table: np.ndarray, values: np.ndarray, right: bool) -> np.ndarray:
    length, shape = table.shape[-1], np.broadcast_shapes((*table.shape[:-1], 1), values.shape)
    if 0 < length == table.size:
        return np.searchsorted(table.ravel(), values, "right" if right else "left")
    # Bisect every row at once, by settling one bit of the answer at a time.
    found = np.zeros(shape, _INT64)
    for bit in reversed(range(length.bit_length())):
        further = np.minimum(found + (1 << bit), length)
        entries = np.take_along_axis(table, further - 1, -1)
        found = np.where(_before(constant(entries), constant(values), right).value, further, found)
    return found


def _count_before(table: Node, values: Node, right: bool) -> Node | None:
    last = table.ndim - 1
    if table.shape[last] > _LONGEST_SEARCHED:
        return None
    before = _before(insert_axis(table, last), insert_axis(values, last + 1), right)
    return sum_over(cast(before, _INT64), [last + 1])


search: Primitive = Primitive(
    name="search",
    infer=lambda table, values, right: (common_shape((*table.shape[:-1], 1), values.shape), _INT64),
    kernel=_search,
    batch=batch_broadcasting,
    tangent=None,
    axes=lambda node: [[*range(node.ndim - 1), None], range(node.ndim)],
    decompose=_count_before,
    own_kernel=True,
)
"""np.searchsorted along the last axis of two arrays of one rank, whose other axes broadcast."""


def search_sorted(table: Node, values: Node, right: bool) -> Node:
    """np.searchsorted, for a table with one axis."""
    rank = max(values.ndim, 1)
    rows = reshape(table, (1,) * (rank - 1) + table.shape)
    return reshape(search(rows, reshape(values, values.shape or (1,)), right=right), values.shape)


def _bitonic_partners(length: int) -> Iterator[np.ndarray]:
    """For each layer of a sorting network, the position with which each one is compared."""
    positions = np.arange(length)
    for level in range((length - 1).bit_length()):
        for bits in [(2 << level) - 1, *(1 << bit for bit in reversed(range(level)))]:
            yield np.where(positions ^ bits < length, positions ^ bits, positions)


def _sort_by_network(x: Node, axis: int) -> Node | None:
    length = x.shape[axis]
    if length > _LONGEST_SORTED:
        return None
    positions = np.arange(length)
    for partners in _bitonic_partners(length):
        lower, upper = np.minimum(positions, partners), np.maximum(positions, partners)
        swapped = _precedes(take(x, constant(upper), axis), take(x, constant(lower), axis))
        x = where(swapped, take(x, constant(partners), axis), x)
    return x


def _runs(node: Node) -> tuple[Node, Node, Node]:
    """Where each entry's run of equals starts, before and after sorting, and its share of it."""
    start = search(node, node, right=False)
    share = 1 / cast(search(node, node, right=True) - start, node.dtype)
    return search(node, node.operands[0], right=False), start, share


def _pooled(x: Node, source: Node, target: Node) -> Node:
    last = x.ndim - 1
    return gather(scatter_add(x, source, axis=last, shape=x.shape), target, axis=last)


def _sort_tangent(node: Node, tangents: Sequence[Any]) -> Node:
    before, after, share = _runs(node)
    return scale(_pooled(tangents[0], before, after), share)


def _sort_cotangent(node: Node, cotangent: Node, wanted: Sequence[bool]) -> list[Node]:
    before, after, share = _runs(node)
    return [_pooled(scale(cotangent, share), after, before)]


sort_p = Primitive(
    name="sort",
    infer=lambda x, axis: x.spec,
    kernel=lambda x, axis: np.sort(x, axis),
    batch=batch_alike,
    tangent=_sort_tangent,
    cotangent=_sort_cotangent,
    axes=other_axes,
    decompose=_sort_by_network,
    own_kernel=True,
)
"""`axis` must be the last. Each entry of a run of equals gets the mean of their tangents."""


def _order_by_ranks(x: Node, axis: int) -> Node | None:
    if x.shape[axis] > _LONGEST_SORTED:
        return None
    own, other = (positions_along(x.ndim + 1, at, x.shape[axis]) for at in (axis, axis + 1))
    entry, rival = insert_axis(x, axis + 1), insert_axis(x, axis)
    ahead = where(other < own, ~_precedes(entry, rival), _precedes(rival, entry))
    ranks = sum_over(cast(ahead, _INT64), [axis + 1])
    return sum_over(where(insert_axis(ranks, axis).equals(own), other, 0), [axis + 1])


argsort_p = Primitive(
    name="argsort",
    infer=lambda x, axis: (x.shape, _INT64),
    kernel=lambda x, axis: np.argsort(x, axis, kind="stable"),
    batch=batch_alike,
    tangent=None,
    axes=other_axes,
    decompose=_order_by_ranks,
    own_kernel=True,
)


def sort_last(x: Node) -> Node:
    return sort_p(x, axis=x.ndim - 1) if x.shape[-1] > 1 else x

"""The kernel that adds the elements' blocks into a matrix's stored values."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from autodiff.core.caches import ArrayKey
from autodiff.core.graph import Graph
from autodiff.core.node import Node, Scope, Shape, full
from autodiff.primitives.elementwise import add
from autodiff.primitives.indexing import gather, scatter_add
from autodiff.primitives.logic import cast, where
from autodiff.primitives.slicing import concat
from autodiff.primitives.structure import flat, reshape
from autodiff.sparsity.blocks import BlockEntry
from autodiff.sparsity.budget import one_kernel
from autodiff.sparsity.matrices import index_type, places_in, rows_of, scipy_sparse
from kernels_numba.absence import ABSENT

_SPARSEST = 4
"""Values of which fewer than one in so many are kept are picked out first."""
_RARE = 8
"""Values are gathered to their places if fewer than one in so many has to share its place."""


class _Placed(NamedTuple):
    values: Node
    places: np.ndarray
    """Among the stored values. One more place after those takes whatever is not wanted."""


class Assembler:
    """A compiled function from the values of `variables` to the stored values of `pattern`.

    It adds up the `entries`. A symmetric matrix is assembled on and above the diagonal, and copied
    from there.
    """

    def __init__(
        self,
        variables: Sequence[Node],
        one: Node,
        entries: Sequence[BlockEntry],
        pattern: Any,
        symmetric: bool,
    ) -> None:
        assert one.scope is not None
        self._scope: Scope = one.scope
        self._tables: dict[Node, Any] = {one: one.dtype.type(1)}
        """The kernel's other inputs. Constants would be widened, or be built into its code."""
        count = sum(entry.kept.size for entry in entries)
        target = scipy_sparse().triu(pattern, format="csr") if symmetric else pattern
        entries = [self._picked(x) for x in (self._upper(entries) if symmetric else entries)]
        places = places_in(target, [entry[:3] for entry in entries])
        placed = [*map(_Placed, (entry.values for entry in entries), places)]
        varying = {*variables, *Graph(variables, [x.values for x in placed]).nodes}
        start = self._start([x for x in placed if x.values not in varying], target.nnz, one.dtype)
        changing = _side_by_side(x for x in placed if x.values in varying)
        data = self._gathered(changing, start)
        data = self._scattered(changing, start) if data is None else data
        if symmetric:
            ends = rows_of(pattern), pattern.indices
            images = np.minimum(*ends), np.maximum(*ends), np.ones(pattern.nnz, bool)
            data = gather(data, self._index(*places_in(target, [images])), axis=0)
        graph = Graph([*variables, *self._tables], [data])
        self._size, self._run = pattern.nnz, one_kernel(graph, count)

    def __call__(self, values: Sequence[Any]) -> np.ndarray:
        return self._run(*values, *self._tables.values())[0][: self._size]

    def _table(self, array: np.ndarray) -> Node:
        node = self._scope.input(array.shape, array.dtype)
        self._tables[node] = np.ascontiguousarray(array)
        return node

    def _index(self, array: np.ndarray) -> Node:
        return cast(self._table(array.astype(index_type(array.max(initial=0)))), np.int64)

    def _upper(self, entries: Sequence[BlockEntry]) -> list[BlockEntry]:
        """The entries on and above the diagonal, each merged with its mirror image's."""
        waiting: dict[tuple[ArrayKey, ArrayKey], list[BlockEntry]] = {}
        paired = []
        for whole in entries:
            entry = whole._replace(kept=whole.kept & (whole.rows <= whole.columns))
            if entry.kept.any():
                rows, columns = ArrayKey(entry.rows), ArrayKey(entry.columns)
                if images := waiting.get((columns, rows)):
                    paired.append(self._either(entry, images.pop()))
                else:
                    waiting.setdefault((rows, columns), []).append(entry)
        return [entry for group in waiting.values() for entry in group] + paired

    def _either(self, entry: BlockEntry, image: BlockEntry) -> BlockEntry:
        if (entry.kept & image.kept).any():  # an element has one unknown twice
            values = add(*(where(self._table(x.kept), x.values, ABSENT) for x in (entry, image)))
        else:
            values = where(self._table(entry.kept), entry.values, image.values)
        ends = np.minimum(entry.rows, entry.columns), np.maximum(entry.rows, entry.columns)
        return BlockEntry(*ends, entry.kept | image.kept, values)

    def _picked(self, entry: BlockEntry) -> BlockEntry:
        rows, columns, kept, values = entry
        if _SPARSEST * np.count_nonzero(kept) > kept.size:
            return entry
        values = gather(flat(values), self._index(np.flatnonzero(kept)), axis=0)
        return BlockEntry(rows[kept], columns[kept], kept[kept], values)

    def _start(self, fixed: Sequence[_Placed], size: int, dtype: np.dtype) -> Node:
        """The sum of the values that depend on no variable, which is computed now."""
        if not fixed:
            return full((size + 1,), 0, dtype)
        graph = Graph([*self._tables], [each.values for each in fixed])
        values = np.concatenate([np.ravel(x) for x in graph.evaluate(*self._tables.values())])
        places = np.concatenate([each.places.ravel() for each in fixed])
        return self._table(np.bincount(places, values, size + 1).astype(dtype))

    def _gathered(self, placed: Sequence[_Placed], start: Node) -> Node | None:
        """The stored values by a gather, or None unless most of them have just one term.

        Unlike a scatter, this needs no private sums for the threads.
        """
        unwanted = start.size - 1
        places = np.concatenate([np.zeros(0, int), *(each.places.ravel() for each in placed)])
        count = np.count_nonzero(places != unwanted)
        if not unwanted // 2 < count <= unwanted + unwanted // _RARE:
            return None
        sources = np.full(start.size, places.size)
        sources[places] = np.arange(places.size)
        others = np.flatnonzero((sources[places] != np.arange(places.size)) & (places != unwanted))
        if _RARE * others.size > count:
            return None
        values = concat([*(flat(each.values) for each in placed), full((1,), 0, start.dtype)])
        data = add(start, gather(values, self._index(sources), axis=0))
        if not others.size:
            return data
        later = _Placed(gather(values, self._index(others), axis=0), places[others])
        return self._scattered([later], data)

    def _scattered(self, placed: Sequence[_Placed], start: Node) -> Node:
        for values, places in placed:
            shape = (start.size, *[1] * (values.ndim - 1))
            start = add(start, flat(scatter_add(values, self._index(places), axis=0, shape=shape)))
        return start


def _side_by_side(placed: Iterable[_Placed]) -> list[_Placed]:
    """Stack the values that have one shape, so that one loop computes whole blocks."""
    groups: dict[Shape, list[_Placed]] = {}
    for each in placed:
        groups.setdefault(each.values.shape, []).append(each)
    return [
        _Placed(
            concat([reshape(each.values, (*shape, 1)) for each in group], -1),
            np.stack([each.places for each in group], -1),
        )
        for shape, group in groups.items()
    ]

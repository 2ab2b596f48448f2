"""The kernel that adds the elements' blocks into a matrix's stored entries."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.compiler.pipeline import Run, compile_graph
from autodiff.core.graph import Graph
from autodiff.core.node import Node, Scope, Shape, constant
from autodiff.primitives.elementwise import add, fill_absent
from autodiff.primitives.indexing import gather, scatter_add
from autodiff.primitives.logic import cast, where
from autodiff.primitives.slicing import concat
from autodiff.primitives.structure import reshape
from autodiff.sparse.blocks import Entry
from autodiff.sparse.contents import Contents
from autodiff.sparse.matrices import places_in, rows_of, scipy_sparse
from kernels_numba.absence import ABSENT

_SPARSEST = 4
"""Values of which fewer than one in so many are kept are picked out first."""


class Assembly:
    """The stored values of `pattern`, as a function of the values of `variables`.

    A symmetric matrix is assembled on and above the diagonal, and copied from there.
    """

    def __init__(
        self,
        scope: Scope,
        variables: Sequence[Node],
        one: Node,
        entries: Sequence[Entry],
        pattern: Any,
        symmetric: bool,
    ) -> None:
        self._scope, self._tables = scope, {one: one.dtype.type(1)}
        """The kernel's other inputs. As constants, they would be widened, or built into the code."""
        target = scipy_sparse().triu(pattern, format="csr") if symmetric else pattern
        entries = [self._picked(x) for x in (self._upper(entries) if symmetric else entries)]
        places = places_in(target, [(x.rows, x.columns, x.kept) for x in entries])
        varying = set(Graph(variables, [x.values for x in entries]).nodes).union(variables)
        fixed, changing = list[Any](), list[Any]()
        for entry, at in zip(entries, places, strict=True):
            (changing if entry.values in varying else fixed).append((entry.values, at))
        start = np.zeros(target.nnz + 1, one.dtype)
        if fixed:
            found = Graph([*self._tables], [x for x, _ in fixed]).evaluate(*self._tables.values())
            for values, (_, at) in zip(found, fixed, strict=True):
                np.add.at(start, at.ravel(), values.ravel())
        data = self._scattered(changing, self._table(start) if fixed else constant(start))
        if symmetric:
            rows, columns = rows_of(pattern), pattern.indices
            (images,) = places_in(
                target,
                [(np.minimum(rows, columns), np.maximum(rows, columns), np.ones(rows.shape, bool))],
            )
            data = gather(data, self._index(images), axis=0)
        self._size, self._graph = pattern.nnz, Graph([*variables, *self._tables], [data])

    @functools.cached_property
    def _run(self) -> Run:
        return compile_graph(self._graph)

    def __call__(self, values: Sequence[Any]) -> np.ndarray:
        return self._run(*values, *self._tables.values())[0][: self._size]

    def _table(self, array: np.ndarray) -> Node:
        node = self._scope.input(array.shape, array.dtype)
        self._tables[node] = np.ascontiguousarray(array)
        return node

    def _index(self, array: np.ndarray) -> Node:
        return cast(self._table(array), np.int64)

    def _upper(self, entries: Sequence[Entry]) -> list[Entry]:
        """Of an entry of a block and its mirror image, each element keeps the one that is above."""
        waiting: dict[Any, Entry] = {}
        paired = []
        for entry in entries:
            entry = entry._replace(kept=entry.kept & (entry.rows <= entry.columns))
            if not entry.kept.any():
                continue
            rows, columns = Contents(entry.rows), Contents(entry.columns)
            if (image := waiting.pop((columns, rows), None)) is None:
                waiting[rows, columns, *[object()] * ((rows, columns) in waiting)] = entry
                continue
            if (entry.kept & image.kept).any():  # an element has one unknown twice
                values = add(
                    *(where(self._table(x.kept), x.values, ABSENT) for x in (entry, image))
                )
            else:
                values = where(self._table(entry.kept), entry.values, image.values)
            ends = np.minimum(entry.rows, entry.columns), np.maximum(entry.rows, entry.columns)
            paired.append(Entry(*ends, entry.kept | image.kept, values))
        return [*waiting.values(), *paired]

    def _picked(self, entry: Entry) -> Entry:
        if _SPARSEST * np.count_nonzero(entry.kept) > entry.kept.size:
            return entry
        index = self._index(np.flatnonzero(entry.kept))
        values = gather(reshape(entry.values, (entry.kept.size,)), index, axis=0)
        return Entry(*(x[entry.kept] for x in entry[:3]), values)

    def _scattered(self, terms: Sequence[tuple[Node, np.ndarray]], start: Node) -> Node:
        """Entries of one shape go side by side, so that one loop computes and adds them all."""
        groups: dict[Shape, list[tuple[Node, np.ndarray]]] = {}
        for values, places in terms:
            groups.setdefault(values.shape, []).append((values, places))
        for shape, group in groups.items():
            blocks = concat([reshape(values, (*shape, 1)) for values, _ in group], -1)
            index = self._index(np.stack([places for _, places in group], -1))
            sums = scatter_add(blocks, index, axis=0, shape=(start.size, *[1] * len(shape)))
            start = add(start, reshape(sums, start.shape))
        return start

"""A matrix's entries from its compiled products with one seed for each colour."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.compiler.pipeline import compile_graph
from autodiff.core.graph import Graph
from autodiff.core.node import Node, Scope, constant
from autodiff.primitives.logic import where
from autodiff.sparsity.compression import Sweep
from autodiff.transforms.batching import map_graph
from kernels_numba.absence import ABSENT
from kernels_numba.colouring import copy_entries

_ENTRIES_AT_ONCE = 1 << 16
"""Products are taken in groups of about this many entries, which stay in the cache."""


class _Groups:
    """A sweep, as a graph for one group of colours. `first` is the number of its first colour."""

    def __init__(self, linear: Graph, sweep: Sweep, first: Node) -> None:
        (source,), (target,) = linear.inputs, linear.outputs
        most = max(1, _ENTRIES_AT_ONCE // max(source.size, target.size))
        count = -(-sweep.product_count // most)
        size = -(-sweep.product_count // count)
        numbers = first + constant(np.arange(size).reshape(size, 1))
        one = constant(source.dtype.type(1))
        seeds = where(constant(sweep.colours).equals(numbers), one, ABSENT)
        (self.products,) = map_graph(linear, [seeds], size)
        groups, rows = np.divmod(sweep.products, size)
        places = rows * target.size + sweep.positions
        parts = np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1])
        self.parts = [
            (np.int64(at * size), places[part], sweep.entries[part])
            for at, part in enumerate(parts)
        ]


def _partials(variables: Sequence[Node], products: Graph) -> list[Node]:
    """The nodes that the products share and that depend on the variables, to compute once."""
    partials: dict[Node, None] = {}
    for node in products.captured:
        while node.scope and node.operands and node.primitive.view and node.operation != "pick":
            node = node.operands[0]
        if node.scope and node not in variables:
            partials[node] = None
    return list(partials)


class Products:
    """The stored values that `sweeps` find, as a function of the values of `variables`.

    `linear(forward)` gives the graph of the product with the matrix, or else with its transpose.
    """

    def __init__(
        self,
        variables: Sequence[Node],
        linear: Callable[[bool], Graph],
        sweeps: Sequence[Sweep],
        dtype: np.dtype,
    ) -> None:
        self._size, self._dtype = sum(sweep.entries.size for sweep in sweeps), dtype
        graphs = [linear(sweep.forward) for sweep in sweeps]
        with Scope("a sparse derivative") as scope:
            first = scope.input((), np.dtype(np.int64))
            self._groups = [_Groups(*pair, first) for pair in zip(graphs, sweeps, strict=True)]
        products = [each.products for each in self._groups]
        is_repeated = sum(len(each.parts) for each in self._groups) > 1
        partials = _partials(variables, Graph([first], products)) if is_repeated else []
        self._once = compile_graph(Graph(variables, partials)) if partials else None
        self._runs = [compile_graph(Graph([*variables, *partials, first], [x])) for x in products]

    def __call__(self, values: Sequence[Any]) -> np.ndarray:
        data = np.empty(self._size, self._dtype)
        partials = self._once(*values) if self._once else []
        for run, groups in zip(self._runs, self._groups, strict=True):
            for first, places, entries in groups.parts:
                (found,) = run(*values, *partials, first)
                copy_entries(found.astype(data.dtype, copy=False).ravel(), places, data, entries)
        return data

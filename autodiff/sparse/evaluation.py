"""One derivative's pattern, and the compiled products that fill it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.compiler.pipeline import compile_graph
from autodiff.core.graph import Graph
from autodiff.core.node import Node, Scope, constant
from autodiff.primitives.logic import where
from autodiff.sparse.compression import Sweep, compress, compress_symmetric
from autodiff.sparse.linear_maps import linear_map
from autodiff.sparse.matrices import scipy_sparse
from autodiff.sparse.pattern import find_pattern
from autodiff.transforms.batching import map_graph
from autodiff.transforms.path import Path
from kernels_numba.absence import ABSENT
from kernels_numba.colouring import copy_entries

_ENTRIES_AT_ONCE = 1 << 16
"""Products are taken in groups of about this many entries, which stay in the cache."""


class _Products:
    """A sweep, compiled for one group of colours at a time."""

    def __init__(self, variables: Sequence[Node], linear: Graph, sweep: Sweep) -> None:
        (source,), (target,) = linear.inputs, linear.outputs
        most = max(1, _ENTRIES_AT_ONCE // max(source.size, target.size))
        count = -(-sweep.product_count // most)
        size = -(-sweep.product_count // count)
        with Scope("a sparse derivative") as scope:
            first = scope.input((), np.dtype(np.int64))
            numbers = first + constant(np.arange(size).reshape(size, 1))
            one = constant(source.dtype.type(1))
            seeds = where(constant(sweep.colours).equals(numbers), one, ABSENT)
            self._run = compile_graph(Graph([*variables, first], map_graph(linear, [seeds], size)))
        groups, rows = np.divmod(sweep.products, size)
        places = rows * target.size + sweep.positions
        parts = np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1])
        self._groups = [
            (np.int64(at * size), places[part], sweep.entries[part])
            for at, part in enumerate(parts)
        ]

    def fill(self, data: np.ndarray, values: Sequence[Any]) -> None:
        for first, places, entries in self._groups:
            (found,) = self._run(*values, first)
            copy_entries(found.astype(data.dtype, copy=False).ravel(), places, data, entries)


class Matrix:
    """The Jacobian along `path`, as a function of the values of `variables`."""

    def __init__(self, variables: Sequence[Node], path: Path, symmetric: bool) -> None:
        sparse, forward = scipy_sparse(), linear_map(path, forward=True)
        pattern = find_pattern(forward)
        if symmetric:  # each of the two holds every true entry
            pattern = sparse.csr_array(pattern.multiply(pattern.T))
            pattern.sum_duplicates()
        self._shape, self._dtype = pattern.shape, forward.outputs[0].dtype
        index = np.int32 if max(pattern.nnz, *pattern.shape) < 2**31 else np.int64
        self._indices, self._starts = pattern.indices.astype(index), pattern.indptr.astype(index)
        self._products = [
            _Products(variables, forward if each.forward else linear_map(path, False), each)
            for each in (compress_symmetric if symmetric else compress)(pattern)
        ]

    def __call__(self, values: Sequence[Any]) -> Any:
        data = np.empty(self._indices.size, self._dtype)
        for products in self._products:
            products.fill(data, values)
        structure = self._indices.copy(), self._starts.copy()
        return scipy_sparse().csr_array((data, *structure), self._shape)

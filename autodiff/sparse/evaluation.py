"""One derivative's pattern, and the choice of what fills it: assembly, colouring, or both."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.core.graph import Graph
from autodiff.core.node import Node, Scope
from autodiff.sparse.assembly import Assembly
from autodiff.sparse.blocks import Entry, entries_of
from autodiff.sparse.compression import compress, compress_symmetric
from autodiff.sparse.linear_maps import linear_map, transposed
from autodiff.sparse.matrices import pattern_of, rows_of, scipy_sparse
from autodiff.sparse.pattern import find_pattern
from autodiff.sparse.products import Products
from autodiff.sparse.terms import split
from autodiff.transforms.path import Path

Fill = Callable[[Sequence[Any]], np.ndarray]
"""From the values of the variables to the stored values."""


def _with_images(pattern: Any, symmetric: bool) -> Any:
    """Of a symmetric matrix, the pattern and its transpose each hold every true entry."""
    if symmetric:
        pattern = scipy_sparse().csr_array(pattern.multiply(pattern.T))
        pattern.sum_duplicates()
    return pattern


def _by_assembly(
    variables: Sequence[Node], linear: Graph, symmetric: bool
) -> tuple[Any, Fill] | None:
    """None if colouring would do better."""
    (source,), (target,) = linear.inputs, linear.outputs
    shape, dtype = (target.size, source.size), target.dtype
    with Scope("a sparse derivative") as scope:
        one = scope.input((), dtype)
        terms, rest = split(linear, one)
        entries = entries_of(terms, dtype)
        if not entries:
            return None
        coordinates = [entry[:3] for entry in entries]
        if rest is None:
            pattern = _with_images(pattern_of(coordinates, shape), symmetric)
            return pattern, Assembly(scope, variables, one, entries, pattern, symmetric)
        part = find_pattern(rest)
        coordinates.append((rows_of(part), part.indices, np.ones(part.nnz, bool)))
        pattern = _with_images(pattern_of(coordinates, shape), symmetric)
        if 2 * part.nnz > pattern.nnz:
            return None

        def either_way(forward: bool) -> Graph:
            return rest if forward else transposed(lambda x: rest(x)[0], source.spec)

        products = Products(variables, either_way, compress(part), dtype)
        found = scope.input((part.nnz,), dtype)
        entries.append(Entry(*coordinates[-1], found))
        assembly = Assembly(scope, [*variables, found], one, entries, pattern, symmetric)
        return pattern, lambda values: assembly([*values, products(values)])


def _by_colouring(
    variables: Sequence[Node], linear: Graph, path: Path, symmetric: bool
) -> tuple[Any, Fill]:
    def either_way(forward: bool) -> Graph:
        return linear if forward else linear_map(path, forward=False)

    pattern = _with_images(find_pattern(linear), symmetric)
    sweeps = (compress_symmetric if symmetric else compress)(pattern)
    return pattern, Products(variables, either_way, sweeps, linear.outputs[0].dtype)


class Matrix:
    """The Jacobian along `path`, as a function of the values of `variables`."""

    def __init__(self, variables: Sequence[Node], path: Path, symmetric: bool) -> None:
        linear = linear_map(path, forward=True)
        pattern, self._fill = _by_assembly(variables, linear, symmetric) or _by_colouring(
            variables, linear, path, symmetric
        )
        index = np.int32 if max(pattern.nnz, *pattern.shape) < 2**31 else np.int64
        self._indices, self._starts = pattern.indices.astype(index), pattern.indptr.astype(index)
        self._shape = pattern.shape

    def _holding(self, data: np.ndarray) -> Any:
        structure = self._indices.copy(), self._starts.copy()
        return scipy_sparse().csr_array((data, *structure), self._shape)

    def pattern(self) -> Any:
        return self._holding(np.ones(self._indices.size, bool))

    def __call__(self, values: Sequence[Any]) -> Any:
        return self._holding(self._fill(values))

"""One derivative's pattern, and the choice of what fills it: assembly, colouring, or both."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from autodiff.core.graph import Graph
from autodiff.core.node import Node, Scope
from autodiff.core.shapes import spans
from autodiff.sparsity.assembly import Assembler
from autodiff.sparsity.blocks import BlockEntry, entries_of
from autodiff.sparsity.budget import MOST_OPERATIONS, Budget, OverBudgetError
from autodiff.sparsity.compression import compress, compress_symmetric
from autodiff.sparsity.linear_maps import linear_map, transposed, with_sparse_constants
from autodiff.sparsity.matrices import index_type, pattern_of, rows_of, scipy_sparse
from autodiff.sparsity.pattern import find_pattern
from autodiff.sparsity.products import Products
from autodiff.sparsity.terms import split
from autodiff.transforms.path import Path

Blocks = tuple[tuple[Any, ...], ...]
Plan = tuple[Any, Callable[[Sequence[Any]], np.ndarray]]
"""A pattern, and a function from the values of the variables to its stored values."""

_LARGEST_FOLDED = 256
"""The compiler folds the zeros of a small matrix. In a mesh's geometry, it would test for each."""


def _with_images(pattern: Any, symmetric: bool) -> Any:
    """The pattern, for a symmetric matrix without the entries whose mirror image is missing."""
    if symmetric:
        pattern = scipy_sparse().csr_array(pattern.multiply(pattern.T))
        pattern.sum_duplicates()
    return pattern


def _by_assembly(variables: Sequence[Node], linear: Graph, symmetric: bool) -> Plan | None:
    """The plan that adds up the elements' blocks, or None if colouring would do better."""
    if len(linear.nodes) > MOST_OPERATIONS:
        return None
    linear = with_sparse_constants(linear, _LARGEST_FOLDED)
    try:
        with Budget("a sparse derivative") as scope:
            return _assembled(scope, variables, linear, symmetric)
    except OverBudgetError:
        return None


def _assembled(
    scope: Scope, variables: Sequence[Node], linear: Graph, symmetric: bool
) -> Plan | None:
    (source,), (target,) = linear.inputs, linear.outputs
    shape, one = (target.size, source.size), scope.input((), target.dtype)
    terms, remainder = split(linear, one)
    if not (entries := entries_of(terms, one.dtype)):
        return None
    coordinates = [entry[:3] for entry in entries]
    rest = remainder and with_sparse_constants(remainder)
    if rest is None or not (part := find_pattern(rest)).nnz:
        pattern = _with_images(pattern_of(coordinates, shape), symmetric)
        return pattern, Assembler(variables, one, entries, pattern, symmetric)
    coordinates.append((rows_of(part), part.indices, np.ones(part.nnz, bool)))
    pattern = _with_images(pattern_of(coordinates, shape), symmetric)
    if 2 * part.nnz > pattern.nnz:
        return None

    def either_way(forward: bool) -> Graph:
        return rest if forward else transposed(lambda seed: rest(seed)[0], source.spec)

    coloured = scope.input((part.nnz,), one.dtype)
    entries.append(BlockEntry(*coordinates[-1], coloured))
    assembly = Assembler([*variables, coloured], one, entries, pattern, symmetric)
    products = Products(variables, either_way, compress(part), one.dtype)
    return pattern, lambda values: assembly([*values, products(values)])


def _by_colouring(variables: Sequence[Node], linear: Graph, path: Path, symmetric: bool) -> Plan:
    linear = with_sparse_constants(linear)

    def either_way(forward: bool) -> Graph:
        return linear if forward else with_sparse_constants(linear_map(path, forward=False))

    pattern = _with_images(find_pattern(linear), symmetric)
    sweeps = (compress_symmetric if symmetric else compress)(pattern)
    return pattern, Products(variables, either_way, sweeps, linear.outputs[0].dtype)


class _Block(NamedTuple):
    shape: tuple[int, int]
    indices: np.ndarray
    starts: np.ndarray
    places: np.ndarray | None
    """Where the whole matrix stores the block's values, unless the block is the whole."""

    def holding(self, data: np.ndarray) -> Any:
        own = data if self.places is None else data.take(self.places)
        return scipy_sparse().csr_array((own, self.indices.copy(), self.starts.copy()), self.shape)


def _block(pattern: Any, rows: tuple[int, int], columns: tuple[int, int]) -> _Block:
    places = None
    if (rows[1] - rows[0], columns[1] - columns[0]) != pattern.shape:
        parts = np.arange(pattern.nnz), pattern.indices, pattern.indptr
        pattern = scipy_sparse().csr_array(parts, pattern.shape)[slice(*rows), slice(*columns)]
        places = pattern.data
    index = index_type(max(pattern.nnz, *pattern.shape))
    return _Block(
        pattern.shape, pattern.indices.astype(index), pattern.indptr.astype(index), places
    )


class Matrix:
    """The Jacobian along `path`, as a function of the values of `variables`.

    It comes in rows of blocks: a column for each input, and if it is symmetric, a row for each too.
    """

    def __init__(self, variables: Sequence[Node], path: Path, symmetric: bool) -> None:
        linear = linear_map(path, forward=True)
        with np.errstate(all="ignore"):  # a fixed unknown's partials need not be finite
            plan = _by_assembly(variables, linear, symmetric)
            pattern, self._fill = plan or _by_colouring(variables, linear, path, symmetric)
        widths = list(spans(node.size for node in path.inputs))
        heights = widths if symmetric else [(0, pattern.shape[0])]
        self._blocks = [[_block(pattern, rows, columns) for columns in widths] for rows in heights]
        self._size = pattern.nnz

    def _holding(self, data: np.ndarray) -> Blocks:
        return tuple(tuple(block.holding(data) for block in row) for row in self._blocks)

    def pattern(self) -> Blocks:
        return self._holding(np.ones(self._size, bool))

    def __call__(self, values: Sequence[Any]) -> Blocks:
        return self._holding(self._fill(values))

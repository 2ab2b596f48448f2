"""Greedy colourings of a sparse matrix's columns, and reading its entries back from products."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from kernels_numba import jit

UNCOLOURED = -1
_MOST_VISITS = 1e8
_FEWEST_COMPILED = 2000
"""Smaller jobs are done before Numba would have started."""


def _apart(
    column_starts: Any, rows: Any, row_starts: Any, columns: Any, colours: Any, taken: Any
) -> None:
    """Give each column the least colour that no column with a row in common has."""
    for column in range(colours.size):
        for row in rows[column_starts[column] : column_starts[column + 1]]:
            for other in columns[row_starts[row] : row_starts[row + 1]]:
                if colours[other] >= 0:
                    taken[colours[other]] = column
        colour = 0
        while taken[colour] == column:
            colour += 1
        colours[column] = colour


def _stars(starts: Any, neighbours: Any, colours: Any, taken: Any) -> None:
    for vertex in range(colours.size):
        for near in neighbours[starts[vertex] : starts[vertex + 1]]:
            if near == vertex:
                continue
            if colours[near] >= 0:
                taken[colours[near]] = vertex
            for far in neighbours[starts[near] : starts[near + 1]]:
                # Two steps away, a colour may repeat only around a centre with a lower one.
                if colours[far] >= 0 and (colours[near] < 0 or colours[far] < colours[near]):
                    taken[colours[far]] = vertex
        colour = 0
        while taken[colour] == vertex:
            colour += 1
        colours[vertex] = colour


@functools.cache
def _compiled(function: Callable[..., None], inputs: int) -> Any:
    written = jit.Array("int64", written=True)
    return jit.compile_function(function, [*[jit.Array("int64")] * inputs, written, written])


def _colour(function: Callable[..., None], count: int, *indices: np.ndarray) -> np.ndarray:
    colours, taken = np.full(count, UNCOLOURED), np.full(count + 1, UNCOLOURED)
    kernel = function if indices[1].size < _FEWEST_COMPILED else _compiled(function, len(indices))
    kernel(*(np.ascontiguousarray(each, np.int64) for each in indices), colours, taken)
    return colours


def _is_nearly_full(by_rows: Any) -> bool:
    """Whether colouring would take cubic time, to save fewer than half of the products."""
    counts = np.diff(by_rows.indptr).astype(float)
    return bool(counts @ counts > _MOST_VISITS and 2 * counts.max() > by_rows.shape[1])


def colour_columns(by_columns: Any, by_rows: Any) -> np.ndarray:
    """No two columns of one colour have a row in common. It takes one matrix in both forms."""
    if _is_nearly_full(by_rows):
        return np.arange(by_rows.shape[1])
    indices = by_columns.indptr, by_columns.indices, by_rows.indptr, by_rows.indices
    return _colour(_apart, by_rows.shape[1], *indices)


def colour_stars(symmetric: Any) -> np.ndarray:
    """Neighbours differ in colour, and every path of four vertices has at least three colours."""
    if _is_nearly_full(symmetric):
        return np.arange(symmetric.shape[0])
    return _colour(_stars, symmetric.shape[0], symmetric.indptr, symmetric.indices)


def _copy(source: Any, places: Any, target: Any, entries: Any) -> None:
    for at in range(places.size):
        target[np.uint64(entries[at])] = source[np.uint64(places[at])]


@functools.cache
def _compiled_copy(dtype: np.dtype) -> Any:
    index = jit.Array("int64")
    return jit.compile_function(
        _copy, [jit.Array(dtype), index, jit.Array(dtype, written=True), index]
    )


def copy_entries(
    source: np.ndarray, places: np.ndarray, target: np.ndarray, entries: np.ndarray
) -> None:
    """`target[entries] = source[places]`, for indices that are known to be in range."""
    if places.size < _FEWEST_COMPILED:
        target[entries] = source[places]
    else:
        _compiled_copy(target.dtype)(source, places, target, entries)

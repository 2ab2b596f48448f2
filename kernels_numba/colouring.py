"""Greedy colourings of the columns of a sparse matrix that is given by its compressed indices."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from kernels_numba import jit

UNCOLOURED = -1


def _apart(
    column_starts: Any, rows: Any, row_starts: Any, columns: Any, colours: Any, taken: Any
) -> None:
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
    # Small jobs are done before Numba would have started.
    kernel = function if indices[1].size < 2000 else _compiled(function, len(indices))
    kernel(*(np.ascontiguousarray(each, np.int64) for each in indices), colours, taken)
    return colours


def colour_columns(by_columns: Any, by_rows: Any) -> np.ndarray:
    """No two columns of one colour have a row in common. It takes one matrix in both forms."""
    indices = by_columns.indptr, by_columns.indices, by_rows.indptr, by_rows.indices
    return _colour(_apart, by_rows.shape[1], *indices)


def colour_stars(symmetric: Any) -> np.ndarray:
    """Neighbours differ in colour, and every path of four vertices has at least three colours."""
    return _colour(_stars, symmetric.shape[0], symmetric.indptr, symmetric.indices)

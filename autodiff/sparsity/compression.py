"""Colouring: chooses a few products with a sparse matrix from which all its entries can be read.

Columns that share no row get one colour, and one product with their sum gives them all.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from autodiff.sparsity.matrices import rows_of
from kernels_numba.colouring import UNCOLOURED, colour_columns, colour_stars


class Sweep(NamedTuple):
    """One product for each colour, with a seed of ones on the columns, or rows, of that colour."""

    forward: bool
    colours: np.ndarray
    entries: np.ndarray
    """The stored entries that it finds. Each is in product `products[k]`, at `positions[k]`."""
    products: np.ndarray
    positions: np.ndarray

    @property
    def product_count(self) -> int:
        return int(self.products.max(initial=-1)) + 1


def _with_only(pattern: Any, kept: np.ndarray) -> Any:
    part = type(pattern)(
        (kept.copy(), pattern.indices.copy(), pattern.indptr.copy()), pattern.shape
    )
    part.eliminate_zeros()
    return part


def _dense_rows(pattern: Any) -> tuple[np.ndarray, int]:
    """The rows that are worth a product each, and the fewest products that are then possible."""
    counts = np.diff(pattern.indptr)
    order = np.argsort(-counts, kind="stable")
    # A product in the other mode needs its own pass, so a few colours do not pay for one.
    bounds = 2 * np.arange(counts.size + 1) + np.append(counts[order], 0)
    best = int(bounds.argmin()) if 2 * bounds.min() < bounds[0] else 0
    dense = np.zeros(counts.size, bool)
    dense[order[:best]] = True
    return dense, int(bounds[best])


def _sweep(pattern: Any, chosen: np.ndarray, forward: bool) -> Sweep:
    """A sweep for the `chosen` entries, which must be whole rows.

    In reverse, rows that share a column with them are left out of the seeds.
    """
    part, entries = _with_only(pattern, chosen), np.flatnonzero(chosen)
    rows, columns = rows_of(pattern)[entries], pattern.indices[entries]
    if forward:
        colours = colour_columns(part.tocsc(), part)
        return Sweep(True, colours, entries, colours[columns], rows)
    colours = np.where(np.diff(part.indptr), colour_columns(part.T, part.T.tocsr()), UNCOLOURED)
    return Sweep(False, colours, entries, colours[rows], columns)


def compress(pattern: Any) -> list[Sweep]:
    """The fewest sweeps that reveal the pattern: by columns, by rows, or dense rows apart."""
    dense, forward_bound = _dense_rows(pattern)
    in_dense = dense[rows_of(pattern)]
    reverse_bound = int(np.bincount(pattern.indices).max(initial=0))
    plans = [
        (forward_bound, [(~in_dense, True), (in_dense, False)]),
        (reverse_bound, [(np.ones_like(in_dense), False)]),
    ]
    best: list[Sweep] = []
    for bound, parts in sorted(plans, key=lambda plan: plan[0]):
        if not best or bound < sum(sweep.product_count for sweep in best):
            sweeps = [_sweep(pattern, *part) for part in parts if part[0].any()]
            best = min(best or sweeps, sweeps, key=lambda each: sum(x.product_count for x in each))
    return best


def compress_symmetric(pattern: Any) -> list[Sweep]:
    """Star colouring: each entry is read from its own row, or else from its mirror image's."""
    dense, _ = _dense_rows(pattern)
    rows, columns = rows_of(pattern), pattern.indices.astype(np.int64)
    colours = colour_stars(_with_only(pattern, ~dense[rows] & ~dense[columns]))
    colours[dense] = colours.max(initial=0) + 1 + np.arange(dense.sum())
    keys = rows * (colours.max(initial=0) + 1) + colours[columns]
    _, places, counts = np.unique(keys, return_inverse=True, return_counts=True)
    alone = counts[places] == 1
    # Both images come from one place, so that the result is exactly symmetric.
    mirrored = np.lexsort((rows, columns))
    direct = np.where(rows <= columns, alone, ~alone[mirrored])
    products, positions = colours[np.where(direct, columns, rows)], np.where(direct, rows, columns)
    return [Sweep(True, colours, np.arange(rows.size), products, positions)] if rows.size else []

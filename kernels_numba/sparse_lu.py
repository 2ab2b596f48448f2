"""Sparse systems by SciPy's SuperLU. While a factorisation is kept, equal matrices share it."""

from __future__ import annotations

import math
import weakref
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

MOST_KEPT_ENTRIES = 1 << 26
"""Of the factors of a stack of matrices. Those beyond it are factorised again when needed."""

_EPSILON = np.finfo(float).eps
_SUSPECT, _SINGULAR, _STABLE = 1e8, 0.1 / _EPSILON, 64 * _EPSILON
_STRONG_DIAGONAL = 0.25
_ON_THE_DIAGONAL = {
    "permc_spec": "MMD_AT_PLUS_A",
    "diag_pivot_thresh": 0.0,
    "options": {"SymmetricMode": True},
}
"""These halve the fill of a mesh's matrix. With any pivoting, they can multiply it instead."""


def _suits_diagonal_pivots(sizes: Any) -> bool:
    # Their ordering takes quadratic time if a column is dense.
    if np.diff(sizes.indptr).max() > 10 * math.sqrt(sizes.shape[0]):
        return False
    largest = np.maximum.reduceat(sizes.data, sizes.indptr[:-1])
    is_strong = np.all(sizes.diagonal() >= _STRONG_DIAGONAL * largest)
    return bool(is_strong) and np.array_equal(sizes.tocsr().indices, sizes.indices)


def _superlu(matrix: Any, **options: Any) -> Any:
    from scipy.sparse.linalg import splu

    try:
        return splu(matrix, **options)
    except RuntimeError as error:
        if "singular" not in str(error):
            raise
        return None


def _factorise(matrix: Any) -> Any:
    """SuperLU's factors of a finite matrix, or None if it is singular."""
    from scipy.sparse.csgraph import structural_rank

    # SuperLU may read out of bounds if the pattern itself is singular.
    if not matrix.diagonal().all() and structural_rank(matrix.T) < matrix.shape[0]:
        return None
    sizes = abs(matrix)
    probe = np.random.default_rng(0).uniform(0.5, 1.5, matrix.shape[0])
    b = sizes @ probe * probe
    factors = _superlu(matrix, **_ON_THE_DIAGONAL) if _suits_diagonal_pivots(sizes) else None
    if factors is not None:
        x = factors.solve(b)
    if factors is None or not np.all(abs(matrix @ x - b) <= _STABLE * (sizes @ abs(x) + b)):
        if (factors := _superlu(matrix)) is None:
            return None
        x = factors.solve(b)
    # A pivot is seldom exactly 0. Rounding the entries could make A singular if the spectral radius
    # of |A^-1| |A| nears 1 / eps, whatever the scales of its rows and columns. x is the first step
    # of the power method for that, and clears most matrices.
    if (growth := abs(x).max()) < _SUSPECT:
        return factors
    signs = np.sign(factors.solve(probe, "T"))
    radius = abs(factors.solve(signs * (sizes @ abs(x / growth)))).max()
    return factors if radius < _SINGULAR else None


class Factorisation:
    """Of one matrix, in float64. Solutions are NaN if it is singular or not finite."""

    def __init__(self, triplets: list[np.ndarray], size: int) -> None:
        from scipy.sparse import csc_array

        self._triplets = values, rows, columns = [np.array(each) for each in triplets]
        places = rows.astype(np.intc), columns.astype(np.intc)
        matrix = csc_array((values.astype(float, copy=False), places), (size, size))
        is_finite = bool(np.isfinite(matrix.data).all())
        self._factors = _factorise(matrix) if is_finite else None
        self.is_singular = is_finite and self._factors is None
        self.entries = 2 * values.size + getattr(self._factors, "nnz", 0)

    def is_of(self, triplets: list[np.ndarray]) -> bool:
        return all(map(np.array_equal, self._triplets, triplets))

    def solve(self, columns: np.ndarray, transposed: bool) -> np.ndarray:
        if self._factors is None or not columns.size:
            return np.full(columns.shape, np.nan)
        return self._factors.solve(columns.astype(float, copy=False), "T" if transposed else "N")


_alive: weakref.WeakValueDictionary[Any, Factorisation] = weakref.WeakValueDictionary()


def _find(triplets: list[np.ndarray], size: int) -> Factorisation:
    key = size, zlib.crc32(np.ascontiguousarray(triplets[0]).data)
    found = _alive.get(key)
    if found is None or not found.is_of(triplets):
        found = _alive[key] = Factorisation(triplets, size)
    return found


class Keeper:
    """Holds the factorisations that it last gave out, for the solves that follow.

    It decides no result, so all keepers are equal.
    """

    def __init__(self, values: np.ndarray | None = None) -> None:
        """If the matrix's `values` are given, nothing is held for longer than they live."""
        kept: dict[int, Factorisation] = {}
        self._kept = kept
        while values is not None and isinstance(values.base, np.ndarray):
            values = values.base
        self._watch = None if values is None else weakref.ref(values, lambda _: kept.clear())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Keeper)

    def __hash__(self) -> int:
        return 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Keeper, ()

    def __repr__(self) -> str:
        return "SuperLU"

    def factorise(self, *triplets: np.ndarray, size: int) -> Iterator[tuple[Any, Factorisation]]:
        """Each matrix's index and factorisation, for triplets of one shape (..., count)."""
        room = MOST_KEPT_ENTRIES
        for number, index in enumerate(np.ndindex(triplets[0].shape[:-1])):
            found = _find([each[index] for each in triplets], size)
            if room > 0:
                self._kept[number] = found
            room -= found.entries
            yield index, found

"""SciPy, which only this package needs, and the structure of its CSR matrices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.core.shapes import spans

Coordinates = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Rows, columns, and which of them are kept. The three have one shape."""


def scipy_sparse() -> Any:
    try:
        import scipy.sparse
    except ImportError as error:
        raise ImportError(
            "autodiff.sparse needs SciPy. Run `pip install scipy`, or in a clone of this library, "
            "`pip install '.[sparse]'`."
        ) from error
    return scipy.sparse


def index_type(largest: int) -> type[np.integer]:
    return np.int32 if largest < 2**31 else np.int64


def rows_of(pattern: Any) -> np.ndarray:
    """The row of each stored entry."""
    return np.repeat(np.arange(pattern.shape[0]), np.diff(pattern.indptr))


def _joined(parts: Sequence[Coordinates]) -> tuple[np.ndarray, ...]:
    none = np.zeros(0, np.int32)
    return tuple(np.concatenate([none, *(x[side][x[2]] for x in parts)]) for side in (0, 1))


def pattern_of(parts: Sequence[Coordinates], shape: tuple[int, int]) -> Any:
    """A boolean matrix in canonical form."""
    rows, columns = _joined(parts)
    return scipy_sparse().csr_array((np.ones(rows.size, bool), (rows, columns)), shape)


def places_in(pattern: Any, parts: Sequence[Coordinates]) -> list[np.ndarray]:
    """Where each entry is stored. One that is not stored, or not kept, goes after the last."""
    size, (rows, columns) = pattern.nnz, _joined(parts)
    countdown = np.arange(size, 0, -1, dtype=index_type(size))
    numbered = scipy_sparse().csr_array((countdown, pattern.indices, pattern.indptr), pattern.shape)
    # In one call, since SciPy searches a row from its start if it is asked for few entries.
    found = size - np.asarray(numbered[rows, columns]).ravel() if rows.size else rows
    places = [np.full(kept.shape, size, countdown.dtype) for _, _, kept in parts]
    bounds = spans(int(kept.sum()) for _, _, kept in parts)
    for each, (_, _, kept), (start, stop) in zip(places, parts, bounds, strict=True):
        each[kept] = found[start:stop]
    return places

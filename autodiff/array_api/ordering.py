"""Sorting in either direction, and sets."""

from __future__ import annotations

from typing import Any

import numpy as np

from autodiff.array_api.creation import asarray
from autodiff.numpy_api.arguments import known


def sort(x: Any, /, axis: int = -1, *, descending: bool = False, **options: Any) -> Any:
    ascending = np.sort(asarray(x), axis, **options)
    return np.flip(ascending, axis) if descending else ascending


def argsort(x: Any, /, axis: int = -1, *, descending: bool = False, **options: Any) -> Any:
    """Always stable: equal entries keep their order in both directions."""
    x = asarray(x)
    if not descending:
        return np.argsort(x, axis, **options)
    return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, **options), axis)


def isin(x1: Any, x2: Any, /, *, invert: bool = False) -> Any:
    values, table = asarray(x1), np.ravel(asarray(x2))
    if not table.size or "c" in (values.dtype.kind, table.dtype.kind):
        found = np.any(values[..., None] == table, axis=-1)
    else:
        table = np.sort(table)
        found = np.take(table, np.searchsorted(table, values), mode="clip") == values
    return ~found if invert else found


def unique_all(x: Any, /) -> Any:
    """The distinct entries, which needs values. Each has the mean derivative of its equals."""
    x = asarray(x)
    plain = known(x.real, "Finding the distinct entries")
    if x.dtype.kind == "c":
        plain = plain.astype(x.dtype)
        plain.imag = known(x.imag, "Finding the distinct entries")
    found = np.unique_all(plain)
    values = np.ravel(x)[found.indices]
    if x.dtype.kind in "fc" and values.size < x.size:
        groups, offsets = found.inverse_indices.ravel(), np.zeros_like(values)
        # Each offset is 0, and carries the difference of two derivatives.
        finite = np.where(np.isfinite(plain), x, 0).ravel()
        np.add.at(offsets, groups, finite - finite[found.indices[groups]])
        values = values + offsets / found.counts.astype(x.real.dtype)
    return type(found)(values, *map(asarray, found[1:]))


def unique_values(x: Any, /) -> Any:
    return unique_all(x).values


def unique_counts(x: Any, /) -> Any:
    found = unique_all(x)
    return np.unique_counts(())._replace(values=found.values, counts=found.counts)


def unique_inverse(x: Any, /) -> Any:
    values, _, inverse, _ = unique_all(x)
    return np.unique_inverse(())._replace(values=values, inverse_indices=inverse)

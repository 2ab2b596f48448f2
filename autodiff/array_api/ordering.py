"""The maximum, sorting in either direction, and sets."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from autodiff.array_api.creation import asarray
from autodiff.core.errors import module_of
from autodiff.numpy_api.arguments import known


def max(x: Any, /, axis: Any = None, **options: Any) -> Any:
    """As `np.max`. SciPy's `logsumexp` gets the same value, with the derivatives that it needs.

    That takes sum(b) * exp(max(a)) for the sum of b * exp(a) over the entries that tie.
    """
    found, caller = np.max(x, axis, **options), sys._getframe(1)
    if module_of(caller) != "scipy.special._logsumexp" or caller.f_locals.get("a") is not x:
        return found
    weights = caller.f_back.f_locals.get("b") if caller.f_back else None
    tied = x == found
    weights = np.where(tied, np.ones_like(x) if weights is None else weights, 0)
    total = np.sum(weights * np.exp(np.where(tied, x - found, 0)), axis, **options)
    return found + np.log(total / np.sum(weights, axis, **options))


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

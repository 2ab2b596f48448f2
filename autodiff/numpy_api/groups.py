"""Reductions over groups of entries: `bincount`, `reduceat`, and the sums of `ufunc.at`."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from autodiff.core.arrays import BOOL, FLOAT64, INT64
from autodiff.core.node import Node, constant, full
from autodiff.core.primitive import stop
from autodiff.core.shapes import with_entry
from autodiff.numpy_api.arguments import known
from autodiff.numpy_api.convert import as_node, astype
from autodiff.numpy_api.registry import find, implements
from autodiff.primitives.checks import check
from autodiff.primitives.indexing import scatter_add, take
from autodiff.primitives.logic import cast, isfinite, isnan, where
from autodiff.primitives.slicing import concat, take_range
from autodiff.primitives.sorting import argsort_p, search_sorted
from autodiff.primitives.structure import move_axis, reshape
from kernels_numba.absence import ABSENT

_EXTREMA = (np.maximum, np.minimum, np.fmax, np.fmin)
ASSOCIATIVE = (
    *_EXTREMA, np.multiply, np.logaddexp, np.logaddexp2, np.logical_and, np.logical_or,
    np.logical_xor, np.bitwise_and, np.bitwise_or, np.bitwise_xor,
)  # fmt: skip
"""The ufuncs, other than `add`, that can take a group's entries in pairs."""


def _as_column(groups: Node, like: Node) -> Node:
    return reshape(groups, with_entry((1,) * like.ndim, 0, groups.size))


def _sums(values: Node, groups: Node, count: int) -> Node:
    shape = with_entry(values.shape, 0, count)
    if not values.size:
        return full(shape, 0, values.dtype)
    return scatter_add(values, _as_column(groups, values), axis=0, shape=shape)


def _by_doubling(ufunc: np.ufunc, values: Node, groups: Node, count: int) -> Node:
    """`reduce_groups` in log n passes, each of which doubles how many entries are combined."""
    length, order = groups.size, argsort_p(groups, axis=0)
    longest = length - count + 1 if groups.value is None else np.bincount(groups.value).max()
    values, groups = take(values, order, 0), take(groups, order, 0)
    for distance in (1 << bit for bit in range(int(longest - 1).bit_length())):
        earlier, later = (take_range(values, 0, at, at + length - distance) for at in (0, distance))
        same = take_range(groups, 0, 0, length - distance).equals(
            take_range(groups, 0, distance, length)
        )
        joined = astype(find(ufunc).function(earlier, later), values.dtype)
        joined = where(_as_column(same, values), joined, later)
        values = concat([take_range(values, 0, 0, distance), joined], 0)
    return take(values, search_sorted(groups, constant(np.arange(count)), True) - 1, 0)


def reduce_groups(ufunc: np.ufunc, values: Node, groups: Node, count: int) -> Node:
    """Row `g` combines the rows of `values` whose entry of `groups` is `g`. No group is empty."""
    if ufunc is np.add or not values.size:
        return _sums(values, groups, count)
    if ufunc not in _EXTREMA or values.dtype.kind != "f":
        return _by_doubling(ufunc, values, groups, count)
    best = _by_doubling(ufunc, stop(values), groups, count)
    rival = take(best, groups, 0)
    wins = values.equals(rival) | (isnan(values) & isnan(rival))
    ties = take(_sums(cast(wins, values.dtype), groups, count), groups, 0)
    # The winners' mean splits a tie evenly, but its value may be rounded.
    mean = _sums(where(wins, values / ties, ABSENT), groups, count)
    finite = where(isfinite(mean), mean, 0)
    return where(isfinite(mean), best - (stop(finite) - finite), mean)


@implements(np.bincount)
def bincount(x: Any, weights: Any = None, minlength: Any = 0) -> Node:
    bins, count = as_node(x), operator.index(minlength)
    if bins.ndim != 1 or count < 0:
        raise ValueError(
            f"np.bincount needs one axis and minlength >= 0, but got {bins.shape} and {count}."
        )
    bins = astype(bins, INT64, "safe" if bins.size else "unsafe")
    terms = full(bins.shape, 1, INT64) if weights is None else astype(weights, FLOAT64)
    if terms.shape != bins.shape:
        raise ValueError(f"np.bincount needs weights of shape {bins.shape}, not {terms.shape}.")
    if bins.value is not None or not count:
        remedy = "Pass minlength=, with a bin for every value."
        count = max(count, int(bins.require_value("np.bincount", remedy).max(initial=-1)) + 1)
    message = f"np.bincount got a value outside 0 to {count - 1}. Raise minlength, or clip it."
    bins = check((bins >= 0) & (bins < count), bins, error=ValueError, message=message)
    return _sums(terms, bins, count) + full((count,), 0, terms.dtype)  # an empty bin holds +0


def _register_reduceat(ufunc: np.ufunc) -> None:
    @implements(ufunc.reduceat)
    def reduceat(array: Any, indices: Any, axis: int = 0, dtype: Any = None) -> Node:
        x = as_node(array) if dtype is None else astype(array, dtype)
        axis, starts = normalize_axis_index(axis, x.ndim), known(indices, "indices")
        length = x.shape[axis]
        np.add.reduceat(np.zeros(length, bool), starts if starts.size else [])  # NumPy's checks
        starts = starts.astype(INT64)
        sizes = np.maximum(np.diff(starts, append=length), 1)
        groups = np.repeat(np.arange(starts.size), sizes)
        entries = np.arange(groups.size) + (starts + sizes - np.cumsum(sizes))[groups]
        rows = take(move_axis(x, axis, 0), constant(entries), 0)
        rows = cast(rows, INT64) if x.dtype == BOOL and ufunc not in _EXTREMA else rows
        result = move_axis(reduce_groups(ufunc, rows, constant(groups), starts.size), 0, axis)
        return result if dtype is None else astype(result, dtype)


for _ufunc in (np.add, np.multiply, np.maximum, np.minimum):
    _register_reduceat(_ufunc)

"""Quantiles by each of NumPy's methods, and the bin into which a value falls."""

from __future__ import annotations

from typing import Any

import numpy as np

from autodiff.core.arrays import FLOAT64, INT64
from autodiff.core.node import Node, full
from autodiff.numpy_api.arguments import as_axes
from autodiff.numpy_api.convert import as_floating, as_node, as_numeric, astype, is_weak, promote
from autodiff.numpy_api.registry import implements
from autodiff.numpy_api.sorting import unless_nan
from autodiff.primitives.checks import check
from autodiff.primitives.indexing import gather
from autodiff.primitives.logic import cast, isnan, where
from autodiff.primitives.reductions import all_over, merge_last
from autodiff.primitives.rounding import ceil, floor, rint
from autodiff.primitives.slicing import but_first, but_last, flipped
from autodiff.primitives.sorting import search_sorted, sort_last
from autodiff.primitives.structure import move_axis, reduced_shape, reshape, sum_over

_PLOTTING_POSITIONS = {
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (1 / 2, 1 / 2),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
"""Hyndman and Fan's alpha and beta."""
_PICKING = ("lower", "higher", "nearest", "inverted_cdf", "closest_observation")
_METHODS = ("linear", "midpoint", "averaged_inverted_cdf", *_PLOTTING_POSITIONS, *_PICKING)


def _position(method: str, q: Node, count: Node) -> Node:
    """Where among `count` sorted entries the quantile lies, counted from 0."""
    if method in _PLOTTING_POSITIONS:
        alpha, beta = _PLOTTING_POSITIONS[method]
        return count * q + (alpha + q * (1 - alpha - beta)) - 1
    if method == "inverted_cdf":
        return ceil(count * q - 1)
    if method == "averaged_inverted_cdf":
        return (ceil(count * q - 1) + floor(count * q)) / 2
    if method == "closest_observation":
        return rint(count * q) - 1
    linear = (count - 1) * q
    if method == "midpoint":
        return (floor(linear) + ceil(linear)) / 2
    rounding = {"lower": floor, "higher": ceil, "nearest": rint}.get(method)
    return linear if rounding is None else rounding(linear)


def _limited(position: Node, last: Node) -> Node:
    """The position clipped to 0 and `last`. Unlike `np.clip`, it keeps its slope at the ends."""
    position = where(position <= last, position, last)
    return where(position >= 0, position, 0)


def _entries(rows: Node, position: Node) -> Node:
    return gather(rows, cast(position, INT64), axis=rows.ndim - 1)


def _between(rows: Node, position: Node, last: Node, dtype: np.dtype) -> Node:
    """Interpolated from the nearer entry, so that an entry's own position gives it exactly."""
    below = _limited(floor(position), last - 1)
    low, high = (as_floating(_entries(rows, _limited(at, last))) for at in (below, below + 1))
    share = position - below
    is_low = share < 0.5
    near, offset = where(is_low, low, high), cast(where(is_low, share, share - 1), dtype)
    with np.errstate(invalid="ignore"):
        near, gap = cast(near, dtype), cast(high - low, dtype)
        return where(offset.equals(0) & ~(gap < np.inf), near, near + gap * offset)


def _quantiles(whole: int, skips_nan: bool) -> Any:
    def quantile(
        a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False
    ) -> Node:
        if method not in _METHODS:
            raise ValueError(f"{method!r} is no method. Use one of {', '.join(_METHODS)}.")
        x, levels = as_node(a), astype(q, FLOAT64) / whole
        floats = as_floating(x).dtype
        dtype = floats if is_weak(q) else np.result_type(floats, as_floating(q).dtype)
        message = f"q must lie between 0 and {whole}."
        levels = check((levels >= 0) & (levels <= 1), levels, error=ValueError, message=message)
        axes = as_axes(axis, x.ndim)
        shape = levels.shape + reduced_shape(x.shape, axes, keepdims)
        rows = sort_last(merge_last(as_numeric(x), axes))
        length, along = rows.shape[-1], rows.ndim - 1
        if not rows.size:
            return full(shape, np.nan, dtype)
        count = full((1,) * rows.ndim, length, FLOAT64)
        if skips_nan:
            count = sum_over(cast(~isnan(rows), FLOAT64), [along], keepdims=True)
        position = _position(method, reshape(levels, (1,) * along + (levels.size,)), count)
        position = _limited(position, count - 1)
        if method in _PICKING:
            result = astype(_entries(rows, position), x.dtype)
        else:
            result = _between(rows, position, count - 1, dtype)
        if not skips_nan and x.dtype.kind == "f":
            result = unless_nan(result, rows)
        return reshape(move_axis(result, along, 0), shape)

    return quantile


implements(np.quantile)(_quantiles(1, skips_nan=False))
implements(np.percentile)(_quantiles(100, skips_nan=False))
implements(np.nanpercentile)(_quantiles(100, skips_nan=True))
_nanquantile = implements(np.nanquantile)(_quantiles(1, skips_nan=True))


@implements(np.nanmedian)
def nanmedian(a: Any, axis: Any = None, *, keepdims: bool = False) -> Node:
    return _nanquantile(a, 0.5, axis, keepdims=keepdims)


@implements(np.digitize)
def digitize(x: Any, bins: Any, right: bool = False) -> Node:
    values, edges = map(as_numeric, promote(as_node(x), as_node(bins)))
    if edges.ndim != 1:
        raise ValueError(f"np.digitize needs bins with one axis, not shape {edges.shape}.")
    if edges.size < 2:
        return search_sorted(edges, values, not right)
    earlier, later = but_last(edges, 0), but_first(edges, 0)
    rises, falls = (all_over(~wrong, [0], False) for wrong in (later < earlier, later > earlier))
    message = "The bins of np.digitize must rise or fall monotonically. Sort them."
    rises = check(rises | falls, rises, error=ValueError, message=message)
    found = search_sorted(where(rises, edges, flipped(edges, 0)), values, not right)
    return where(rises, found, edges.size - found)

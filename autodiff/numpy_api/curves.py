"""Interpolation, polynomials and convolution."""

from __future__ import annotations

from typing import Any

import numpy as np

from autodiff.core.arrays import BOOL, FLOAT64, INT64
from autodiff.core.node import Node, full
from autodiff.numpy_api.calculus import steps
from autodiff.numpy_api.convert import as_node, astype, promote
from autodiff.numpy_api.registry import implements
from autodiff.primitives import correlation
from autodiff.primitives.elementwise import common_shape, fill_absent
from autodiff.primitives.indexing import take
from autodiff.primitives.logic import where
from autodiff.primitives.slicing import (
    but_first,
    but_last,
    concat,
    entries_along,
    entry_along,
    flipped,
)
from autodiff.primitives.sorting import search_sorted
from autodiff.primitives.structure import broadcast, flat, reshape


def _entry(table: Node, at: int) -> Node:
    return reshape(entry_along(table, 0, at), ())


def _along_segments(x: Node, knots: Node, heights: Node) -> Node:
    """The piecewise linear function at x. Beyond the last knot, its segment goes on."""
    slopes = steps(heights, 0) / steps(knots, 0)
    slopes = concat([slopes, entry_along(slopes, 0, -1)])
    index = search_sorted(but_first(knots, 0), x, right=True)
    offset, height = x - take(knots, index, 0), take(heights, index, 0)
    result = take(slopes, index, 0) * offset + height
    if slopes.value is not None and np.isfinite(slopes.value).all():
        return result
    # As in NumPy, a knot keeps its height beside an infinite slope, and an infinite height lasts.
    sums = concat([but_last(heights, 0) + but_first(heights, 0), full((1,), np.nan, FLOAT64)])
    lasts = take(abs(heights).equals(np.inf) & sums.equals(sums), index, 0)
    return where(result.differs(result) & (offset.equals(0) | lasts), height, result)


@implements(np.interp)
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Node:
    points, knots, heights = (astype(each, FLOAT64) for each in (x, xp, fp))
    if knots.ndim != 1 or knots.shape != heights.shape or not knots.size:
        raise ValueError(
            "np.interp needs xp and fp to have one axis, of the same positive length, but their "
            f"shapes are {knots.shape} and {heights.shape}."
        )
    last = knots.size - 1
    below = _entry(heights, 0) if left is None else astype(left, FLOAT64)
    above = _entry(heights, last) if right is None else astype(right, FLOAT64)
    if below.shape or above.shape:
        raise TypeError("np.interp needs scalars for left and right. Use np.where for arrays.")
    with np.errstate(all="ignore"):
        inside = _along_segments(points, knots, heights) if last else _entry(heights, 0)
    inside = where(points > _entry(knots, last), above, inside)
    return where(points < _entry(knots, 0), below, inside)


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Node:
    coefficients, points = promote(as_node(p.coeffs if isinstance(p, np.poly1d) else p), as_node(x))
    if not coefficients.shape:
        raise TypeError("np.polyval needs a sequence of coefficients, highest power first.")
    terms = [reshape(term, term.shape[1:]) for term in entries_along(coefficients, 0)]
    result = terms[0] if terms else full((), 0, points.dtype)
    for term in terms[1:]:
        result = (result & points) | term if points.dtype == BOOL else result * points + term
    return broadcast(result, common_shape(result.shape, points.shape))


def _sequences(a: Any, v: Any) -> list[Node]:
    nodes = promote(as_node(a), as_node(v))
    if any(x.ndim > 1 or not x.size for x in nodes):
        raise ValueError(
            "A convolution or correlation needs operands with one axis and at least one entry, "
            f"but the shapes are {nodes[0].shape} and {nodes[1].shape}. Use vmap for a batch."
        )
    return [flat(x) for x in nodes]


def _correlate(signal: Node, taps: Node, mode: Any) -> Node:
    """`signal` is at least as long as `taps`."""
    spare, dtype = taps.size - 1, taps.dtype
    margins = {"valid": (0, 0), "same": (spare - spare // 2, spare // 2), "full": (spare, spare)}
    if mode not in margins:
        raise ValueError(f"mode must be 'valid', 'same' or 'full', not {mode!r}.")
    # A -0.0 in the data is a number, and must not count as absent.
    signal, taps = (
        fill_absent(x) if dtype.kind == "f" else astype(x, INT64) for x in (signal, taps)
    )
    return astype(correlation.correlate(correlation.padded(signal, *margins[mode]), taps), dtype)


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: str = "valid") -> Node:
    x, y = _sequences(a, v)
    return _correlate(x, y, mode) if x.size >= y.size else flipped(_correlate(y, x, mode), 0)


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: str = "full") -> Node:
    long, short = sorted(_sequences(a, v), key=lambda x: -x.size)
    return _correlate(long, flipped(short, 0), mode)

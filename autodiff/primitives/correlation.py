"""Sliding dot products, in memory proportional to the operands."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from autodiff.core.node import Node, constant, full
from autodiff.core.primitive import Primitive
from autodiff.primitives.arithmetic import mul
from autodiff.primitives.elementwise import one_at_a_time, scale_both, summed
from autodiff.primitives.indexing import take
from autodiff.primitives.slicing import concat, flipped
from autodiff.primitives.structure import batch_alike, reshape, same_axes, sum_over
from kernels_numba import absence
from kernels_numba.absence import ABSENT

_MOST_FUSED_PRODUCTS = 1024


def _slide(signal: np.ndarray, taps: np.ndarray) -> np.ndarray:
    if signal.ndim == 1:
        return np.correlate(signal, taps)
    return np.einsum("...ik,...k->...i", sliding_window_view(signal, taps.shape[-1], -1), taps)


def _correlate(signal: np.ndarray, taps: np.ndarray) -> np.ndarray:
    if signal.dtype.kind != "f":
        return _slide(signal, taps)
    if np.isfinite(signal).all() and np.isfinite(taps).all():
        result = _slide(signal, taps) + 0.0
        if not result.all():
            present = [(~absence.is_absent(x)).astype(np.float32) for x in (signal, taps)]
            result[_slide(*present) == 0] = ABSENT
        return result
    length = signal.shape[-1] - taps.shape[-1] + 1
    terms = (
        absence.scale_both(signal[..., at : at + length], taps[..., at : at + 1])
        for at in range(taps.shape[-1])
    )
    with np.errstate(all="ignore"):
        return functools.reduce(np.add, terms)


def _by_windows(signal: Node, taps: Node) -> Node | None:
    last, width = taps.ndim - 1, taps.shape[-1]
    positions = sliding_window_view(np.arange(signal.shape[-1]), width)
    if positions.size > _MOST_FUSED_PRODUCTS:
        return None
    multiply = scale_both if taps.dtype.kind == "f" else mul
    windows = take(signal, constant(positions.copy()), last)
    return sum_over(multiply(windows, reshape(taps, (*taps.shape[:-1], 1, width))), [last + 1])


def padded(x: Node, before: int, after: int) -> Node:
    """x between absent entries, along its last axis."""
    left, right = (full((*x.shape[:-1], length), ABSENT, x.dtype) for length in (before, after))
    return concat([left, x, right], -1) if before or after else x


def _tangent(node: Node, tangents: Sequence[Node | None]) -> Node:
    (signal, taps), (of_signal, of_taps) = node.operands, tangents
    pairs = [(of_signal, taps), (signal, of_taps)]
    return summed(correlate(x, y) for x, y in pairs if x is not None and y is not None)


def _convolve(x: Node, y: Node) -> Node:
    short, long = sorted((x, y), key=lambda each: each.shape[-1])
    margin = short.shape[-1] - 1
    return correlate(padded(long, margin, margin), flipped(short, short.ndim - 1))


correlate: Primitive = Primitive(
    name="correlate",
    infer=lambda x, y: ((*x.shape[:-1], x.shape[-1] - y.shape[-1] + 1), x.dtype),
    kernel=_correlate,
    batch=batch_alike,
    tangent=_tangent,
    cotangent=lambda node, cotangent, wanted: [
        _convolve(cotangent, node.operands[1]) if wanted[0] else None,
        correlate(node.operands[0], cotangent) if wanted[1] else None,
    ],
    linear=one_at_a_time,
    axes=lambda node: same_axes(node, [node.ndim - 1]),
    decompose=_by_windows,
    own_kernel=True,
)
"""y[i] = sum(signal[i + k] * taps[k]) along the last axis, less the terms with an absent factor."""

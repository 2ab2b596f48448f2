"""The discrete Fourier transform, without a normalising factor, by NumPy's own FFT.

A complex array has a last axis of length 2, for its parts.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.core.node import Node, Shape, constant
from autodiff.core.primitive import Axes, Primitive
from autodiff.core.shapes import with_entry
from autodiff.primitives.elementwise import scale
from autodiff.primitives.structure import batch_alike, linear
from kernels_numba.absence import ABSENT, is_absent

FORWARD, BACKWARD, FROM_REAL, TO_REAL = "forward", "backward", "from real", "to real"
"""The last two act along one axis, whose real side has `length` entries."""

_TRANSPOSES = {FORWARD: BACKWARD, BACKWARD: FORWARD, FROM_REAL: TO_REAL, TO_REAL: FROM_REAL}


def _shape(x: Node, kind: str, axes: Shape, length: int, absent: bool) -> Shape:
    if kind == FROM_REAL:
        return *with_entry(x.shape, axes[0], length // 2 + 1), 2
    return with_entry(x.shape[:-1], axes[0], length) if kind == TO_REAL else x.shape


def _transform(x: Any, kind: str, axes: Shape, length: int, absent: bool) -> Any:
    z = x if kind == FROM_REAL else np.ascontiguousarray(x).view(np.result_type(x, 1j))[..., 0]
    found: Any
    with np.errstate(all="ignore"):
        if kind == TO_REAL:
            found = np.fft.irfft(z, length, axes[0], "forward")
        elif kind == FROM_REAL:
            found = np.fft.rfft(z, axis=axes[0])
        else:
            function = np.fft.fftn if kind == FORWARD else np.fft.ifftn
            found = function(z, axes=axes, norm="backward" if kind == FORWARD else "forward")
    found = found if kind == TO_REAL else np.ascontiguousarray(found)[..., None].view(x.dtype)
    if absent:
        found += 0.0
        lines = is_absent(x if kind == FROM_REAL else x[..., 0]).all(axes, keepdims=True)
        if lines.any():
            lines &= kind == FROM_REAL or is_absent(x[..., 1]).all(axes, keepdims=True)
            np.copyto(found, ABSENT, where=lines if kind == TO_REAL else lines[..., None])
    return found


def _transpose(node: Node, cotangent: Node, wanted: Sequence[bool]) -> list[Node]:
    """A real transform's bins stand for their mirror images too, apart from those at the ends."""
    kind, (axis, *_), length = (node.params[name] for name in ("kind", "axes", "length"))
    params = node.params | {"kind": _TRANSPOSES[kind], "absent": True}
    if kind in (FORWARD, BACKWARD):
        return [fourier(cotangent, **params)]
    bins = np.arange(length // 2 + 1)
    counts = np.where((bins == 0) | (2 * bins == length), 1, 2).astype(node.dtype)
    counts = counts.reshape(-1, *[1] * (node.ndim - axis - (kind == FROM_REAL)))
    if kind == FROM_REAL:
        return [fourier(scale(cotangent, constant(1 / counts)), **params)]
    return [scale(fourier(cotangent, **params), constant(counts))]


def _axes(node: Node) -> Axes:
    rank = node.ndim - (node.params["kind"] != TO_REAL)
    kept = (*range(rank), None)[: node.operands[0].ndim]
    return [[None if axis in node.params["axes"] else axis for axis in kept]]


fourier: Primitive = linear(
    "fourier",
    _transform,
    shape=_shape,
    transpose=_transpose,
    tangent=lambda node, tangents: fourier(tangents[0], **node.params | {"absent": True}),
    batch=batch_alike,
    axes=_axes,
    own_kernel=True,
)
"""(x, kind=, axes=, length=, absent=), where `absent` says that x is a tangent."""

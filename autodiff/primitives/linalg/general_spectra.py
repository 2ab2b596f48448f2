"""Eigenvalues of any square matrix, with all that their derivatives need.

One real matrix holds the result. Its rows are the real and then the imaginary parts of the values,
of the vectors and of the vectors' inverse, and then 1 for each pair of values that tie.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from autodiff.core.complex_parts import plain_complex
from autodiff.core.node import Node
from autodiff.core.primitive import stop
from autodiff.core.shapes import spans
from autodiff.primitives.linalg.solving import guarded
from autodiff.primitives.linalg.stacks import on_finite, on_matrices
from autodiff.primitives.slicing import take_range
from autodiff.primitives.structure import reshape

_TIE_ROUNDINGS = 16


def _decompose(a: Any) -> Any:
    rounding, (values, vectors) = np.finfo(a.dtype).eps, np.linalg.eig(a)
    left, row = guarded(np.linalg.inv, vectors, checked=False), values[..., None, :]
    # Entry by entry, so that no scaling of rows and columns makes the values seem less certain.
    slack = abs(a @ vectors - vectors * row) + rounding * (abs(a) @ abs(vectors))
    errors = (abs(left.mT) * slack).sum(-2, keepdims=True)
    tied = ~(abs(row - row.mT) > _TIE_ROUNDINGS * (errors + errors.mT))
    # A tie with too few vectors has no derivative, and can spoil the other rows of the inverse.
    length = np.linalg.norm(left, axis=-1, keepdims=True)
    is_defective = (tied.sum(-1, keepdims=True) > 1) & (length > rounding**-0.25)
    misfit = abs(left @ a - row.mT * left).max(-1, keepdims=True, initial=0)
    is_spoilt = misfit > rounding**0.5 * length * abs(a).max((-2, -1), keepdims=True, initial=0)
    left = np.where(is_defective | is_spoilt, np.nan, left)
    parts = [part for z in (row, vectors, left) for part in (z.real, z.imag)]
    return np.concatenate([*parts, tied], -2, dtype=a.real.dtype)


eig_p = on_matrices(
    "eig",
    lambda *parts: on_finite(
        _decompose, plain_complex(*np.broadcast_arrays(*parts)) if parts[1:] else parts[0]
    ),
    shape=lambda rows, columns: (5 * rows + 2, columns),
    tangent=None,
)
"""(real part, and perhaps imaginary part). Its derivative is a rule on complex tensors."""


def eigensystem(*parts: Node) -> list[Node]:
    """The seven blocks, with no derivative."""
    packed, size = eig_p(*map(stop, parts)), parts[0].shape[-1]
    blocks = [take_range(packed, -2, *bounds) for bounds in spans([1, 1, *[size] * 5])]
    return [reshape(row, parts[0].shape[:-1]) for row in blocks[:2]] + blocks[2:]

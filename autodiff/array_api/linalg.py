"""The standard's `linalg` extension. A name that is not defined here is `np.linalg`'s."""

from __future__ import annotations

from typing import Any

import numpy as np

from autodiff.array_api.creation import asarray
from autodiff.complex_api.tensors import as_complex


def _tolerance(x: Any, rtol: Any) -> Any:
    return max(x.shape[-2:]) * np.finfo(np.result_type(x, 1.0)).eps if rtol is None else rtol


def eig(x: Any, /) -> Any:
    """Unlike NumPy's, always complex."""
    found: Any = np.linalg.eig(x)
    return found._make(map(as_complex, found))


def eigvals(x: Any, /) -> Any:
    return as_complex(np.linalg.eigvals(x))


def matrix_rank(x: Any, /, *, rtol: Any = None) -> Any:
    values = np.linalg.svdvals(x)
    return np.count_nonzero(values > values[..., :1] * asarray(_tolerance(x, rtol))[..., None], -1)


def pinv(x: Any, /, rcond: Any = None, *, rtol: Any = None) -> Any:
    """Unlike NumPy's, its default cutoff grows with the size and the rounding of `x`."""
    cutoff = np.asarray(_tolerance(x, rtol) if rcond is None else rcond)
    if not cutoff.ndim:
        return np.linalg.pinv(x, float(cutoff))
    cutoff = np.broadcast_to(cutoff, x.shape[:-2])
    return np.stack([pinv(each, rtol=own) for each, own in zip(x, cutoff, strict=True)])


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    return getattr(np.linalg, name)

"""Reductions of complex arrays that are not linear."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from autodiff.complex_api.tensors import as_complex, implements_complex, joined, parts_of
from autodiff.core.complex_parts import holds_complex
from autodiff.numpy_api.arguments import as_axes
from autodiff.numpy_api.registry import complex_refusal
from autodiff.primitives.structure import with_ones, without


def along_one(a: Any, axis: Any) -> tuple[Any, tuple[int, ...]]:
    """a with the axes to reduce joined into axis 0, and the result's shape under keepdims."""
    axes = as_axes(axis, a.ndim)
    shape = math.prod(a.shape[at] for at in axes), *without(a.shape, axes)
    return np.moveaxis(a, axes, range(len(axes))).reshape(shape), with_ones(a.shape, axes)


@implements_complex(np.prod)
def prod(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    rows, kept = along_one(as_complex(a).astype(dtype or as_complex(a).dtype), axis)
    rows = rows if len(rows) else np.ones_like(rows, shape=(1, *rows.shape[1:]))
    while (half := len(rows) // 2) > 0:
        # Neighbours meet first, so that large and small factors in turn stay in range.
        rows = np.concatenate([rows[:-1:2] * rows[1::2], rows[2 * half :]])
    return rows[0].reshape(kept) if keepdims else rows[0].copy()[()]


@implements_complex(np.cumprod)
def cumprod(a: Any, axis: int | None = None) -> Any:
    """By doubling, in log n passes."""
    z = as_complex(a)
    rows = np.moveaxis(z.ravel() if axis is None else z, axis or 0, 0).copy()
    for power in range((len(rows) - 1).bit_length()):
        rows = np.concatenate([rows[: 2**power], rows[2**power :] * rows[: -(2**power)]])
    return np.moveaxis(rows, 0, axis or 0)


@implements_complex(np.cumulative_prod)
def cumulative_prod(
    x: Any, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Any:
    z = np.atleast_1d(as_complex(x).astype(dtype or as_complex(x).dtype))
    if axis is None and z.ndim > 1:
        raise ValueError(f"np.cumulative_prod needs axis= for an array of shape {z.shape}.")
    return cumprod(np.insert(z, 0, 1, axis or 0) if include_initial else z, axis)


@implements_complex(np.var)
def var(a: Any, *arguments: Any, **keywords: Any) -> Any:
    if "mean" in keywords:
        raise complex_refusal(np.var, "mean=")
    return np.var(a.real, *arguments, **keywords) + np.var(a.imag, *arguments, **keywords)


@implements_complex(np.average)
def average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: Any = False) -> Any:
    if holds_complex(weights):
        raise complex_refusal(np.average, "complex weights")
    return joined(*(np.average(part, axis, weights, keepdims=keepdims) for part in parts_of(a)))


@implements_complex(np.std)
def std(*arguments: Any, **keywords: Any) -> Any:
    return np.sqrt(var(*arguments, **keywords))


def _of_truths(original: Any, a: Any, *arguments: Any, **keywords: Any) -> Any:
    return original(as_complex(a) != 0, *arguments, **keywords)


for _original in (np.all, np.any, np.argwhere, np.count_nonzero, np.flatnonzero, np.nonzero):
    implements_complex(_original)(functools.partial(_of_truths, _original))


@implements_complex(np.linalg.vector_norm)
def vector_norm(x: Any, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    if ord != 2:
        return np.linalg.vector_norm(abs(x), axis=axis, keepdims=keepdims, ord=ord)
    # Through abs, each entry that is 0 would be a kink.
    rows, kept = along_one(x, axis)
    found = np.linalg.vector_norm(np.concatenate([rows.real, rows.imag]), axis=0)
    return found.reshape(kept) if keepdims else found


@implements_complex(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    axes = as_axes(axis, x.ndim)
    if ord is None or (len(axes), ord) in ((1, 2), (2, "fro")):
        return vector_norm(x, axis=axes, keepdims=keepdims)
    if len(axes) != 2 or ord not in (2, -2, "nuc"):
        return np.linalg.norm(abs(x), ord, axis, keepdims)
    values = np.linalg.svdvals(np.moveaxis(x, axes, (-2, -1)))
    found = np.sum(values, -1) if ord == "nuc" else values[..., 0 if ord == 2 else -1][()]
    return np.expand_dims(found, axes) if keepdims else found


@implements_complex(np.linalg.matrix_norm)
def matrix_norm(x: Any, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return norm(x, ord, (-2, -1), keepdims)

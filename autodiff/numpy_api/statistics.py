"""Means, variances and covariances."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.core.arrays import FLOAT64, clean_dtype
from autodiff.core.errors import UnsupportedError
from autodiff.core.node import Node, full
from autodiff.core.primitive import stop
from autodiff.numpy_api.convert import as_floating, as_node, astype, promote
from autodiff.numpy_api.reductions import axes_of, included, masked
from autodiff.numpy_api.registry import implements
from autodiff.primitives.arithmetic import sqrt
from autodiff.primitives.checks import check
from autodiff.primitives.contraction import contract
from autodiff.primitives.logic import cast
from autodiff.primitives.logic import where as select
from autodiff.primitives.norm_roots import root
from autodiff.primitives.slicing import concat
from autodiff.primitives.structure import broadcast, reshape, sum_over, transpose, with_ones


def _floats(a: Any, dtype: Any) -> Node:
    if dtype is not None and clean_dtype(dtype).kind != "f":
        raise UnsupportedError(
            f"A mean or variance does not support dtype={np.dtype(dtype)} on tensors. Convert "
            "the result with .astype."
        )
    return as_floating(a) if dtype is None else astype(a, dtype)


def _count(x: Node, mask: Node | None, axes: Sequence[int], keepdims: bool) -> Node:
    if mask is None:
        return full((), math.prod(x.shape[axis] for axis in axes), x.dtype)
    return sum_over(cast(mask, x.dtype), axes, keepdims)


def _mean(x: Node, mask: Node | None, axes: Sequence[int], keepdims: bool) -> Node:
    return sum_over(masked(x, mask, 0), axes, keepdims) / _count(x, mask, axes, keepdims)


def _centred(x: Node, mask: Node | None, axes: Sequence[int]) -> Node:
    """x less its mean. A second pass removes rounding, so constant data gives exact zeros."""
    x = x - _mean(stop(x), mask, axes, True)
    return x - _mean(x, mask, axes, True)


def _means(skips_nan: bool) -> Any:
    def mean(
        a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True
    ) -> Node:
        x = _floats(a, dtype)
        return _mean(x, included(x, where, skips_nan), axes_of(x, axis), keepdims)

    return mean


def _spreads(rooted: bool, skips_nan: bool) -> Any:
    def spread(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        *,
        ddof: Any = 0,
        keepdims: bool = False,
        where: Any = True,
        mean: Any = None,
        correction: Any = None,
    ) -> Node:
        if correction is not None and ddof != 0:
            raise ValueError("ddof= and correction= mean the same. Give only one.")
        x = _floats(a, dtype)
        axes, mask = axes_of(x, axis), included(x, where, skips_nan)
        if mean is None:
            offsets = _centred(x, mask, axes)
        else:
            offsets = x - broadcast(astype(mean, x.dtype), x.shape)
        offsets = masked(offsets, mask, 0)
        lost = astype(ddof if correction is None else correction, x.dtype)
        freedom = _count(x, mask, axes, keepdims) - lost
        freedom = select(freedom > 0, freedom, np.nan if skips_nan else 0)
        variance = sum_over(offsets * offsets, axes, keepdims) / freedom
        if not rooted:
            return variance
        kept = with_ones(x.shape, axes)
        entries = offsets / sqrt(reshape(broadcast(freedom, variance.shape), kept))
        return reshape(root(reshape(variance, kept), entries), variance.shape)

    return spread


implements(np.mean)(_means(skips_nan=False))
implements(np.nanmean)(_means(skips_nan=True))
implements(np.var)(_spreads(rooted=False, skips_nan=False))
implements(np.nanvar)(_spreads(rooted=False, skips_nan=True))
implements(np.std)(_spreads(rooted=True, skips_nan=False))
implements(np.nanstd)(_spreads(rooted=True, skips_nan=True))


def _spread_weights(weights: Node, x: Node, axes: Sequence[int] | None) -> Node:
    if weights.shape == x.shape:
        return weights
    if axes is None or weights.shape != tuple(x.shape[axis] for axis in axes):
        raise (TypeError if axes is None else ValueError)(
            f"The weights have shape {weights.shape}, and the data {x.shape}. Give them the "
            "data's shape, or give axis= and the lengths of those axes."
        )
    ordered = transpose(weights, np.argsort(axes).tolist())
    return reshape(ordered, [length if at in axes else 1 for at, length in enumerate(x.shape)])


@implements(np.average)
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    x = as_node(a)
    axes = axes_of(x, axis)
    if weights is None:
        x = as_floating(x)
        weight = _count(x, None, axes, keepdims)
    else:
        x, weights = promote(x, as_node(weights), floating=True)
        weights = _spread_weights(weights, x, None if axis is None else axes)
        x, weight = x * weights, sum_over(weights, axes, keepdims)
        message = "The weights of np.average sum to zero, so they cannot be normalized."
        weight = check(weight.differs(0), weight, error=ZeroDivisionError, message=message)
    result = sum_over(x, axes, keepdims) / weight
    return (result, broadcast(weight, result.shape)) if returned else result


def _variables(data: Any, rowvar: bool, dtype: Any) -> Node:
    x = _floats(data, FLOAT64 if dtype is None else dtype)
    if x.ndim > 2:
        raise ValueError(f"A covariance needs one or two axes, but the shape is {x.shape}.")
    return reshape(x, (1, x.size)) if x.ndim < 2 else x if rowvar else transpose(x, (1, 0))


@implements(np.cov)
def covariance(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    *,
    dtype: Any = None,
) -> Node:
    if ddof is not None and ddof != int(ddof):
        raise ValueError(f"np.cov needs an integer ddof, not {ddof}.")
    rows = [_variables(each, rowvar, dtype) for each in (m, y) if each is not None]
    x = _centred(concat(rows), None, [1])
    freedom = max(x.shape[1] - (int(not bias) if ddof is None else ddof), 0)
    result = contract(x, x, ("ik", "jk", "ij")) / freedom
    return reshape(result, ()) if result.size == 1 else result

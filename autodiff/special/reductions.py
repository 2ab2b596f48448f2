"""The functions that normalise or reduce along axes. As in SciPy, the default is all axes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from autodiff.core.node import Node, full
from autodiff.numpy_api import softmax as composed
from autodiff.numpy_api.arguments import as_axes
from autodiff.numpy_api.convert import promote
from autodiff.primitives.elementwise import common_shape
from autodiff.primitives.logic import cast, where
from autodiff.primitives.structure import broadcast, reshape, without
from autodiff.special.results import result

# Like SciPy's, these never warn. NaN also arises in branches that are not selected.
_quietly = np.errstate(all="ignore")


@_quietly
def softmax(x: Any, axis: Any = None) -> Any:
    """exp(x) / sum(exp(x)). It is NaN where the maximum is infinite."""
    (node,) = promote(x, floating=True, borrow=True)
    return result(composed.softmax(node, as_axes(axis, node.ndim)), [x])


@_quietly
def log_softmax(x: Any, axis: Any = None) -> Any:
    """x - logsumexp(x). It is NaN where the maximum is infinite."""
    (node,) = promote(x, floating=True, borrow=True)
    return result(composed.log_softmax(node, as_axes(axis, node.ndim)), [x])


@_quietly
def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    """log(sum(b * exp(a))), which is NaN for a negative sum.

    With `return_sign`, the logarithm of the sum's size, and its sign.
    """
    operands = [a] if b is None else [a, b]
    nodes = promote(*operands, floating=True, borrow=True)
    shape = common_shape(*(node.shape for node in nodes)) or (1,)
    x, *weights = (broadcast(node, shape) for node in nodes)
    axes = as_axes(axis, len(shape))

    def finish(node: Node) -> Any:
        return result(node if keepdims else reshape(node, without(shape, axes)), operands)

    if not weights and not return_sign:
        return finish(composed.logsumexp(x, axes))
    if not weights:
        found = composed.logsumexp(x, axes)
        ones = cast(found > -math.inf, found.dtype)
        return finish(found), finish(where(found.equals(found), ones, math.nan))
    found, sign = composed.weighted_logsumexp(x, weights[0], axes)
    if return_sign:
        return finish(found), finish(sign)
    return finish(found * where(sign < 0, math.nan, full((), 1, x.dtype)))

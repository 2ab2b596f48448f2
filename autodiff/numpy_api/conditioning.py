"""The condition number of a matrix."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from autodiff.core.node import Node
from autodiff.numpy_api.convert import as_floating
from autodiff.numpy_api.linalg import square, svdvals
from autodiff.numpy_api.norms import norm
from autodiff.numpy_api.registry import implements
from autodiff.primitives.linalg.solving import inverse_p
from autodiff.primitives.logic import isnan, where
from autodiff.primitives.slicing import take_range
from autodiff.primitives.structure import reshape, sum_over


@implements(np.linalg.cond)
def cond(x: Any, p: Any = None) -> Node:
    a = as_floating(x)
    if a.ndim < 2 or 0 in a.shape[-2:]:
        raise LinAlgError(f"cond needs a matrix with entries, but the shape is {a.shape}.")
    with np.errstate(all="ignore"):
        if p in (None, 2, -2):
            values, count = svdvals(a), min(a.shape[-2:])
            largest, smallest = (take_range(values, -1, at, at + 1) for at in (0, count - 1))
            result = reshape(smallest / largest if p == -2 else largest / smallest, a.shape[:-2])
        else:
            inverse = inverse_p(square(a, f"cond with p={p!r}"), checked=False)
            result = norm(a, p, (-2, -1)) * norm(inverse, p, (-2, -1))
        # A singular matrix gives infinity, and must not get the derivative of a constant.
        infinity = (sum_over(a * a, [a.ndim - 2, a.ndim - 1]) + 1) * np.inf
        return where(isnan(result), infinity, result)

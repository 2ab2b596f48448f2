"""Functions that select by a condition, and tests of closeness and of kind."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.core.arrays import BOOL
from autodiff.core.complex_parts import is_complex
from autodiff.core.handle import Handle
from autodiff.core.node import Node, full
from autodiff.core.primitive import stop
from autodiff.numpy_api.convert import as_node, promote
from autodiff.numpy_api.registry import find, implements
from autodiff.numpy_api.ufuncs import ufunc
from autodiff.primitives.logic import cast, isfinite, isinf, isnan, where
from autodiff.primitives.reductions import all_over
from autodiff.primitives.structure import flat


def _heaviside(x: Node, at_zero: Node) -> Node:
    return where(x.equals(0), at_zero, where(isnan(x), np.nan, cast(x > 0, x.dtype)))


ufunc(np.heaviside, _heaviside, floating=True)


@implements(np.clip)
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Node:
    if (a_min is not None and min is not None) or (a_max is not None and max is not None):
        raise ValueError("np.clip got a bound twice. Pass a_min and a_max, or min and max.")
    bounds = {
        np.maximum: a_min if min is None else min,
        np.minimum: a_max if max is None else max,
    }
    given = {limit: bound for limit, bound in bounds.items() if bound is not None}
    x, *nodes = promote(a, *given.values())
    for limit, bound in zip(given, nodes, strict=True):
        x = find(limit).function(x, bound)
    return x


@implements(np.select)
def select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Node:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError(
            f"np.select got {len(condlist)} conditions and {len(choicelist)} choices. Give it as "
            "many of each, and at least one."
        )
    *choices, result = promote(*choicelist, default)
    for condition, choice in reversed(list(zip(map(as_node, condlist), choices, strict=True))):
        if condition.dtype != BOOL:
            raise TypeError(
                f"np.select needs boolean conditions, not {condition.dtype}. Write a comparison."
            )
        result = where(condition, choice, result)
    return result


@implements(np.nan_to_num)
def nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    result = node = as_node(x)
    if node.dtype.kind == "f":
        limits = np.finfo(node.dtype)
        for condition, replacement in (
            (isnan(node), nan),
            (isposinf(node), limits.max if posinf is None else posinf),
            (isneginf(node), limits.min if neginf is None else neginf),
        ):
            result = where(condition, cast(as_node(replacement), node.dtype), result)
    if copy or not (isinstance(x, Handle) and node.shape):
        return result
    target: Any = x
    target[...] = result
    return target


@implements(np.isposinf)
def isposinf(x: Any) -> Node:
    node = as_node(x)
    return isinf(node) & (node > 0)


@implements(np.isneginf)
def isneginf(x: Any) -> Node:
    node = as_node(x)
    return isinf(node) & (node < 0)


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Node:
    x, y, relative, absolute = map(stop, promote(a, b, rtol, atol, floating=True))
    with np.errstate(invalid="ignore"):
        close = ((abs(x - y) <= absolute + relative * abs(y)) & isfinite(y)) | x.equals(y)
    return close | (isnan(x) & isnan(y)) if equal_nan else close


@implements(np.allclose)
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Node:
    return all_over(flat(isclose(a, b, rtol, atol, equal_nan)), [0])


@implements(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Node:
    x, y = promote(a1, a2)
    if x.shape != y.shape:
        return full((), False, BOOL)
    return all_over(flat(x.equals(y) | (isnan(x) & isnan(y)) if equal_nan else x.equals(y)), [0])


@implements(np.real, view=True)
def real(val: Any) -> Node:
    return as_node(val)


@implements(np.imag)
def imag(val: Any) -> Node:
    node = as_node(val)
    return full(node.shape, 0, node.dtype)


implements(np.isreal)(lambda x: full(as_node(x).shape, True, BOOL))
implements(np.iscomplex)(lambda x: full(as_node(x).shape, False, BOOL))
implements(np.isrealobj)(lambda x: not is_complex(x))
implements(np.iscomplexobj)(lambda x: is_complex(x))

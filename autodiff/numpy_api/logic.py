"""Comparisons, boolean and bitwise operations, and selection."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.core.node import Node, constant
from autodiff.core.state import state
from autodiff.numpy_api.convert import as_boolean, promote
from autodiff.numpy_api.registry import implements
from autodiff.numpy_api.ufuncs import ufunc
from autodiff.primitives.extrema import maximum, minimum
from autodiff.primitives.logic import (
    both,
    either,
    equal,
    invert,
    isfinite,
    isinf,
    isnan,
    less,
    less_equal,
    not_equal,
    where_p,
)


def _noted(compare: Callable[[Node, Node], Node]) -> Callable[[Node, Node], Node]:
    def noted(x: Node, y: Node) -> Node:
        result = compare(x, y)
        if state.comparisons is not None:
            state.comparisons.note((x, y), result)
        return result

    return noted


ufunc(np.equal, equal)
ufunc(np.not_equal, not_equal)
ufunc(np.less, _noted(less), boolean=lambda x, y: ~x & y, fast=True)
ufunc(np.less_equal, _noted(less_equal), boolean=lambda x, y: ~x | y, fast=True)
ufunc(np.greater, _noted(lambda x, y: y < x), boolean=lambda x, y: x & ~y)
ufunc(np.greater_equal, _noted(lambda x, y: y <= x), boolean=lambda x, y: x | ~y)
ufunc(np.isnan, isnan)
ufunc(np.isinf, isinf)
ufunc(np.isfinite, isfinite)
ufunc(np.maximum, maximum, boolean=either)
ufunc(np.minimum, minimum, boolean=both)


def _without_nan(x: Node, y: Node) -> tuple[Node, Node]:
    return where_p(isnan(x), y, x), where_p(isnan(y), x, y)


ufunc(np.fmax, lambda x, y: maximum(*_without_nan(x, y)), boolean=either)
ufunc(np.fmin, lambda x, y: minimum(*_without_nan(x, y)), boolean=both)


def _bitwise(original: np.ufunc, operation: Callable[..., Node]) -> None:
    def checked(*operands: Node) -> Node:
        if operands[0].dtype.kind == "f":
            raise TypeError(
                f"np.{original.__name__} needs booleans or integers, not {operands[0].dtype}. "
                "Put each comparison in parentheses, as in (x > 0) & (x < 1)."
            )
        return operation(*operands)

    ufunc(original, checked)


def _logical(original: np.ufunc, operation: Callable[..., Node]) -> None:
    implements(original)(lambda *operands: operation(*map(as_boolean, operands)))


_bitwise(np.bitwise_and, both)
_bitwise(np.bitwise_or, either)
_bitwise(np.bitwise_xor, lambda x, y: (x | y) & ~(x & y))
_bitwise(np.invert, invert)
_logical(np.logical_and, both)
_logical(np.logical_or, either)
_logical(np.logical_xor, not_equal)
_logical(np.logical_not, invert)


@implements(np.nonzero)
def nonzero(a: Any) -> tuple[Node, ...]:
    mask = as_boolean(a).require_value(
        "Finding the true entries", "Use np.where(mask, x, y), whose shape is fixed."
    )
    return tuple(map(constant, np.nonzero(mask)))


@implements(np.where)
def where(condition: Any, x: Any = None, y: Any = None) -> Any:
    if x is None and y is None:
        return nonzero(condition)
    if x is None or y is None:
        raise ValueError("np.where needs both branches, as in np.where(condition, x, y).")
    return where_p(as_boolean(condition), *promote(x, y))

"""Comparisons, boolean operations, selection and conversion."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from autodiff.core.node import Node, constant
from autodiff.core.primitive import Primitive, reads_nothing
from autodiff.primitives.elementwise import always, elementwise, unchanged
from kernels_numba.absence import ABSENT, narrow

less = elementwise(
    "less",
    np.less,
    operator.lt,
    dtype=bool,
    prebuilt=False,
    fold=lambda algebra, x, y: algebra.is_apart(x, y, 1),
)
less_equal = elementwise(
    "less_equal",
    np.less_equal,
    operator.le,
    dtype=bool,
    prebuilt=False,
    fold=lambda algebra, x, y: algebra.is_apart(x, y, 0),
)
equal = elementwise("equal", np.equal, operator.eq, dtype=bool, prebuilt=False)
not_equal = elementwise("not_equal", np.not_equal, operator.ne, dtype=bool, prebuilt=False)
both = elementwise(
    "and",
    np.bitwise_and,
    operator.and_,
    prebuilt=False,
    fold=lambda algebra, x, y: algebra.both(x, y),
    cost=1,
)
either = elementwise("or", np.bitwise_or, operator.or_, prebuilt=False, cost=1)
invert = elementwise(
    "not",
    np.invert,
    operator.invert,
    prebuilt=False,
    fold=lambda algebra, x: algebra.invert(x),
    cost=1,
)

where_p = elementwise(
    "where",
    np.where,
    lambda condition, x, y: condition.select(x, y),
    partials=[
        None,
        lambda tangent, x: where(x, tangent, ABSENT),
        lambda tangent, x: where(x, ABSENT, tangent),
    ],
    linear=always,
    fold=lambda algebra, condition, x, y: algebra.where(condition, x, y),
    cost=1,
)


def where(condition: Node, chosen: Any, otherwise: Any) -> Node:
    """Either branch may be a number, which takes the other's dtype."""
    if not isinstance(chosen, Node):
        chosen = constant(otherwise.dtype.type(chosen))
    if not isinstance(otherwise, Node):
        otherwise = constant(chosen.dtype.type(otherwise))
    return where_p(condition, chosen, otherwise)


def _convert(x: Any, dtype: np.dtype) -> Any:
    return x.astype(dtype)


def _conversion(name: str, convert: Any, **rules: Any) -> Primitive:
    return elementwise(
        name,
        convert,
        convert,
        partials=[unchanged],
        tangent=lambda node, tangents: cast_tangent(tangents[0], node.dtype),
        cotangent=lambda node, cotangent, wanted: [cast_tangent(cotangent, node.operands[0].dtype)],
        bare_products=None,
        reads=reads_nothing,
        linear=always,
        prebuilt=False,
        **rules,
    )


cast_p = _conversion(
    "cast", _convert, fold=lambda algebra, x, dtype: algebra.cast(x, dtype), cost=1
)
narrow_p = _conversion(
    "narrow", narrow, fold=lambda algebra, x, dtype: algebra.narrow(x, dtype), cost=4
)
truncate_p = elementwise("truncate", _convert, _convert, prebuilt=False, cost=1)


def cast(x: Node, dtype: Any) -> Node:
    dtype = np.dtype(dtype)
    if x.dtype == dtype:
        return x
    return (cast_p if dtype.kind == "f" else truncate_p)(x, dtype=dtype)


def cast_tangent(tangent: Node, dtype: np.dtype) -> Node:
    """As `cast`, but an entry that underflows does not become absent."""
    if dtype.itemsize < tangent.dtype.itemsize:
        return narrow_p(tangent, dtype=dtype)
    return cast(tangent, dtype)


def isnan(x: Node) -> Node:
    return x.differs(x)


def isinf(x: Node) -> Node:
    return abs(x).equals(np.inf) if x.dtype.kind == "f" else x.differs(x)


def isfinite(x: Node) -> Node:
    return abs(x) < np.inf if x.dtype.kind == "f" else x.equals(x)

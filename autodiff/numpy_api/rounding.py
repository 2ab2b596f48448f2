"""Rounding, remainders, and functions of how a number is stored."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.core.arrays import INT64
from autodiff.core.node import Node, full
from autodiff.core.primitive import Primitive, stop
from autodiff.numpy_api.convert import as_floating, as_node, as_numeric, astype, promote
from autodiff.numpy_api.registry import implements
from autodiff.numpy_api.ufuncs import ufunc
from autodiff.primitives import representation
from autodiff.primitives.logic import cast, isinf, where
from autodiff.primitives.representation import copysign, nextafter, times_power_of_two
from autodiff.primitives.rounding import (
    ceil,
    floor,
    floor_divide,
    fmod,
    gcd,
    remainder,
    rint,
    trunc,
)


def _keeping_integers(rounding: Primitive) -> Callable[[Any], Node]:
    def rounded(x: Any) -> Node:
        node = as_node(x)
        return rounding(node) if node.dtype.kind == "f" else node

    return rounded


def _on_integers(operation: Callable[..., Node]) -> Callable[..., Node]:
    return lambda *operands: operation(*map(as_numeric, operands))


def _require_integers(original: np.ufunc, node: Node, role: str = "operands") -> Node:
    if node.dtype.kind == "f":
        raise TypeError(
            f"np.{original.__name__} needs integer {role}, not {node.dtype}. Convert with "
            ".astype(int)."
        )
    return cast(node, INT64)


def _integer_ufunc(original: np.ufunc, operation: Callable[..., Node]) -> None:
    ufunc(original, lambda *nodes: operation(*(_require_integers(original, x) for x in nodes)))


implements(np.floor)(_keeping_integers(floor))
implements(np.ceil)(_keeping_integers(ceil))
implements(np.trunc, np.fix)(_keeping_integers(trunc))
ufunc(np.rint, rint, floating=True)
ufunc(np.floor_divide, floor_divide, boolean=_on_integers(floor_divide))
ufunc(np.remainder, remainder, boolean=_on_integers(remainder))
ufunc(np.fmod, fmod, boolean=_on_integers(fmod))
ufunc(np.copysign, copysign, floating=True)
ufunc(np.nextafter, nextafter, floating=True)
ufunc(np.signbit, lambda x: copysign(full((), 1, x.dtype), x) < 0, floating=True)
_integer_ufunc(np.left_shift, representation.left_shift)
_integer_ufunc(np.right_shift, representation.right_shift)
_integer_ufunc(np.bitwise_count, representation.bitwise_count)
_integer_ufunc(np.gcd, gcd)
_integer_ufunc(np.lcm, lambda x, y: floor_divide(abs(x), where(x.equals(0), 1, gcd(x, y))) * abs(y))


@implements(np.divmod)
def divide_with_remainder(x1: Any, x2: Any) -> tuple[Node, Node]:
    x, y = map(as_numeric, promote(x1, x2))
    return floor_divide(x, y), remainder(x, y)


@implements(np.modf)
def modf(x: Any) -> tuple[Node, Node]:
    node = as_floating(x)
    finite = where(isinf(node), copysign(full((), 0, node.dtype), node), node)
    return fmod(finite, full((), 1, node.dtype)), trunc(node)


@implements(np.frexp)
def frexp(x: Any) -> tuple[Node, Node]:
    node = as_floating(x)
    exponent = representation.exponent(node)
    return times_power_of_two(-exponent, node), exponent


@implements(np.ldexp)
def ldexp(x1: Any, x2: Any) -> Node:
    count = _require_integers(np.ldexp, as_node(x2), "exponents")
    return times_power_of_two(count, as_floating(x1))


@implements(np.spacing)
def spacing(x: Any) -> Node:
    node = stop(as_floating(x))
    outwards = where(node < 0, -np.inf, full((), np.inf, node.dtype))
    return nextafter(node, outwards) - node


@implements(np.round, np.around)
def round_to(a: Any, decimals: int = 0) -> Node:
    node, decimals = as_node(a), operator.index(decimals)
    if node.dtype.kind != "f" and decimals >= 0:
        return node
    x, unit = as_floating(node), np.float64(10) ** abs(decimals)
    if decimals < 0:
        return astype(rint(x / unit) * unit, node.dtype)
    return rint(x * unit) / unit if decimals else rint(x)

"""Running sums, products and extremes along an axis, and the product of all entries.

No rule divides by an entry, so zeros are ordinary points at every order.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.core.node import Node, constant, full
from autodiff.core.primitive import Primitive
from autodiff.primitives.arithmetic import mul
from autodiff.primitives.elementwise import add, fill_absent, scale, scale_both, summed
from autodiff.primitives.extrema import maximum, minimum
from autodiff.primitives.logic import cast, where
from autodiff.primitives.reductions import attains, merge_last
from autodiff.primitives.slicing import but_first, but_last, concat, entries_along, flipped
from autodiff.primitives.structure import (
    batch_alike,
    linear,
    other_axes,
    reduced_axes,
    reduced_shape,
    reduction,
    reshape,
    sum_over,
    with_ones,
)
from kernels_numba import absence
from kernels_numba.absence import ABSENT

_LONGEST_UNROLLED = 128


def _preceded(x: Node, number: float, axis: int) -> Node:
    return concat([full(with_ones(x.shape, [axis]), number, x.dtype), x], axis)


def _solve(links: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """The kernel of `recurrence`, on axis 0. The odd entries obey one of half the length."""
    result = terms.copy("K")
    if len(terms) > 1:
        inside, between, odd = links[::2], links[1::2], terms[1::2]
        paired = absence.scale_both(terms[:-1:2], inside) + odd
        result[1::2] = _solve(absence.scale_both(between[: len(odd) - 1], inside[1:]), paired)
        result[2::2] += absence.scale_both(result[1:-1:2], between)
    return result


def _recur_in_turn(links: Node, terms: Node, axis: int) -> Node | None:
    if terms.shape[axis] > _LONGEST_UNROLLED:
        return None
    results = entries_along(terms, axis)
    for at, link in enumerate(entries_along(links, axis)):
        results[at + 1] = scale_both(results[at], link) + results[at + 1]
    return concat(results, axis)


def _recur_backwards(links: Node, terms: Node, axis: int) -> Node:
    return flipped(recurrence(flipped(links, axis), flipped(terms, axis), axis=axis), axis)


def _recurrence_tangent(node: Node, tangents: Sequence[Any]) -> Node:
    (of_links, total), axis = tangents, node.params["axis"]
    if of_links is not None:
        total = summed([total, _preceded(scale_both(of_links, but_last(node, axis)), ABSENT, axis)])
    return recurrence(node.operands[0], total, axis=axis)


def _recurrence_cotangent(node: Node, given: Node, wanted: Sequence[bool]) -> list[Node | None]:
    axis = node.params["axis"]
    back = _recur_backwards(node.operands[0], given, axis)
    return [
        scale_both(but_first(back, axis), but_last(node, axis)) if wanted[0] else None,
        back if wanted[1] else None,
    ]


recurrence: Primitive = Primitive(
    name="recurrence",
    infer=lambda links, terms, axis: terms.spec,
    kernel=lambda *arrays, axis: _solve(*(x.swapaxes(0, axis) for x in arrays)).swapaxes(0, axis),
    batch=batch_alike,
    tangent=_recurrence_tangent,
    cotangent=_recurrence_cotangent,
    linear=lambda flags: not flags[0],
    axes=other_axes,
    decompose=_recur_in_turn,
    own_kernel=True,
)
"""y[0] = terms[0], and y[i + 1] = y[i] * links[i] + terms[i + 1]. An absent link starts afresh."""


def _running_rules(ufunc: np.ufunc, combine: Primitive) -> dict[str, Any]:
    def in_turn(x: Node, axis: int) -> Node | None:
        if x.shape[axis] > _LONGEST_UNROLLED:
            return None
        return concat(list(itertools.accumulate(entries_along(x, axis), combine)), axis)

    return {
        "kernel": lambda x, axis: ufunc.accumulate(x, axis),
        "batch": batch_alike,
        "axes": other_axes,
        "decompose": in_turn,
        "own_kernel": True,
    }


def _transpose_cumsum(node: Node, cotangent: Node, wanted: Sequence[bool]) -> list[Node]:
    axis = node.params["axis"]
    return [flipped(cumsum_p(flipped(cotangent, axis), axis=axis), axis)]


cumsum_p: Primitive = linear(
    "cumsum",
    shape=lambda x, axis: x.shape,
    transpose=_transpose_cumsum,
    **_running_rules(np.add, add),
)

_Map = Callable[[Node], Node]


def _running(
    name: str, ufunc: np.ufunc, combine: Primitive, factors: Callable[..., tuple[_Map, Node, _Map]]
) -> Primitive:
    """Declare a running product or extreme. `factors` gives its tangent's three steps.

    They are a diagonal map, the links of a `recurrence`, and another diagonal map.
    """

    def tangent(node: Node, tangents: Sequence[Any]) -> Node:
        before, links, after = factors(*node.operands, node, **node.params)
        return after(recurrence(links, before(tangents[0]), **node.params))

    def cotangent(node: Node, given: Node, wanted: Sequence[bool]) -> list[Node]:
        before, links, after = factors(*node.operands, node, **node.params)
        return [before(_recur_backwards(links, after(given), **node.params))]

    return Primitive(
        name=name,
        infer=lambda x, axis: x.spec,
        tangent=tangent,
        cotangent=cotangent,
        **_running_rules(ufunc, combine),
    )


def _product_factors(x: Node, result: Node, axis: int) -> tuple[_Map, Node, _Map]:
    earlier = _preceded(but_last(result, axis), 1, axis)
    return lambda given: scale(given, earlier), fill_absent(but_first(x, axis)), lambda given: given


def _extreme_factors(x: Node, result: Node, axis: int) -> tuple[_Map, Node, _Map]:
    """The mean over the entries that have attained the present record."""
    chosen, stands = attains(x, result), attains(but_last(result, axis), but_first(result, axis))
    links = where(stands, constant(x.dtype.type(1)), ABSENT)
    share = 1 / recurrence(links, cast(chosen, x.dtype), axis=axis)
    return lambda given: where(chosen, given, ABSENT), links, lambda given: scale(given, share)


cumprod_p = _running("cumprod", np.multiply, mul, _product_factors)
cummax_p = _running("cummax", np.maximum, maximum, _extreme_factors)
cummin_p = _running("cummin", np.minimum, minimum, _extreme_factors)


def accumulate(primitive: Primitive, x: Node, axis: int) -> Node:
    return primitive(x, axis=axis) if x.shape[axis] > 1 else x


def _all_others(x: Node) -> Node:
    """For each entry, the product of the other entries along the last axis."""
    axis = x.ndim - 1

    def earlier(x: Node) -> Node:
        return _preceded(accumulate(cumprod_p, but_last(x, axis), axis), 1, axis)

    return earlier(x) * flipped(earlier(flipped(x, axis)), axis)


prod_p: Primitive = Primitive(
    name="prod",
    infer=lambda x, axes: (x.shape[:-1], x.dtype),
    kernel=lambda x, axes: np.multiply.reduce(x, axes),
    batch=batch_alike,
    tangent=lambda node, given: sum_over(scale(*given, _all_others(*node.operands)), [node.ndim]),
    cotangent=lambda node, given, wanted: [
        scale(reshape(given, (*node.shape, 1)), _all_others(*node.operands))
    ],
    axes=lambda node: reduced_axes(node, summed=False),
    lower=lambda node: reduction(node, mul, 1),
)
"""The product along the last axis, which is the one entry of `axes`."""


def prod_over(x: Node, axes: Sequence[int], keepdims: bool = False) -> Node:
    shape, rows = reduced_shape(x.shape, axes, keepdims), merge_last(x, axes)
    if not rows.shape[-1]:
        return sum_over(x, axes, keepdims) + 1
    return reshape(prod_p(rows, axes=(rows.ndim - 1,)) if rows.shape[-1] > 1 else rows, shape)

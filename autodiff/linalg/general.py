"""The exponential and the logarithm of any matrix, composed of operations that have derivatives.

Both bring the matrix to where an approximation is exact, in as many steps as it needs. Where its
values are unknown, all steps up to a limit are taken, and a matrix keeps the results that it needs.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from autodiff.control.expansions import Expansion
from autodiff.control.steps import scan
from autodiff.core.node import Node, Nodes, full
from autodiff.core.primitive import stop
from autodiff.primitives.arithmetic import sqrt
from autodiff.primitives.checks import check
from autodiff.primitives.elementwise import summed
from autodiff.primitives.extrema import maximum
from autodiff.primitives.linalg.solving import solve_p
from autodiff.primitives.linalg.square_roots import square_root_p
from autodiff.primitives.linalg.stacks import (
    column_sums,
    identity_like,
    is_small,
    largest_entry,
    product,
)
from autodiff.primitives.logic import where
from autodiff.primitives.powers import cbrt
from autodiff.primitives.quotients import nowhere
from autodiff.primitives.rounding import ceil
from autodiff.primitives.transcendental import exp2, log, log2

_PADE = [math.comb(13, k) / math.perm(26, k) for k in range(14)]
_PADE_RADIUS = 3.0
"""Within it the approximant's first two derivatives are exact too, as its values are within 5.4."""
_MOST_SQUARINGS = 28
_SERIES_TERMS, _SERIES_RADIUS = 13, 0.25
_MOST_ROOTS, _MOST_FUSED_ROOTS = 16, 6


def _put_off(function: Callable[[Node], Node]) -> Callable[[Node], Node]:
    """The function as an `Expansion`, which waits for values unless it is small and compiled."""

    def apply(a: Node) -> Node:
        if a.value is not None:
            return function(a)
        axes = [[*range(a.ndim - 2), None, None]]
        return Expansion(lambda given, _: function(given[0]), a.spec, axes, is_small(a), True)(a)

    return apply


def _norm(a: Node) -> Node:
    return largest_entry(column_sums(abs(stop(a))))


def _radius(a: Node) -> Node:
    """The rate at which powers of `a` grow, which may be far less than its norm."""
    norm = _norm(a)
    unit = stop(a) / where(norm > 0, norm, 1)
    second = product(unit, unit)
    fourth = product(second, second)
    return norm * sqrt(maximum(sqrt(_norm(fourth)), cbrt(_norm(product(fourth, second)))))


def _polynomial(coefficients: Sequence[float], powers: Sequence[Node]) -> Node:
    """The polynomial in x, given its powers from 0 to s, by Horner's rule in x^s."""
    step = len(powers) - 1
    own = coefficients if len(coefficients) <= len(powers) else coefficients[:step]
    terms = [power * coefficient for power, coefficient in zip(powers, own, strict=False)]
    if len(own) < len(coefficients):
        terms.append(product(powers[-1], _polynomial(coefficients[step:], powers)))
    return summed(terms)


def _powers(x: Node, highest: int) -> list[Node]:
    powers = [identity_like(x), x]
    while len(powers) <= highest:
        powers.append(product(powers[-1], x))
    return powers


def _divided(divisor: Node, x: Node) -> Node:
    return solve_p(divisor, x, absent=False, checked=False)


def _repeated(
    step: Callable[[Node], Node], is_wanted: Callable[[Node, Node], Node], x: Node, most: int
) -> tuple[Node, Node]:
    """x after up to `most` steps, and their number. `is_wanted` takes x and the number so far."""

    def taken(x: Node, count: Node, wanted: Node) -> list[Node]:
        return [where(wanted, step(x), x), where(wanted, count + 1, count)]

    def masked(carries: Nodes, *_: Nodes) -> tuple[Nodes, Nodes]:
        x, count = carries
        return taken(x, count, is_wanted(x, count)), []

    count = full((*x.shape[:-2], 1, 1), 0, x.dtype)
    if x.value is None:
        (x, count), _ = scan(masked, [x, count], [], [], most, reverse=False)
        return x, count
    for _ in range(most):
        if nowhere(wanted := is_wanted(x, count)):
            break
        x, count = taken(x, count, wanted)
    return x, count


@_put_off
def exponential(a: Node) -> Node:
    """By scaling and squaring, around Padé's approximant of degree 13."""
    radius = _radius(a)
    count = where((radius > _PADE_RADIUS) & (radius < np.inf), ceil(log2(radius / _PADE_RADIUS)), 0)
    most = _MOST_SQUARINGS if count.value is None else int(count.value.max(initial=0))
    message = (
        f"This expm needs a norm below {_PADE_RADIUS * 2**_MOST_SQUARINGS:.0e}. Call it without "
        "jit or vmap, or raise the expm of a fraction of the matrix to a power."
    )
    a = a * exp2(-check(count <= most, count, error=OverflowError, message=message))
    powers = _powers(product(a, a), 3)
    even, odd = _polynomial(_PADE[::2], powers), product(a, _polynomial(_PADE[1::2], powers))
    found = powers[0] + _divided(even - odd, odd + odd)
    return _repeated(lambda x: product(x, x), lambda x, done: done < count, found, most)[0]


def _ratio(a: Node) -> Node:
    return _divided(a + identity_like(a), a - identity_like(a))


def _is_far(a: Node, *_: Node) -> Node:
    return ~(_radius(_ratio(stop(a))) <= _SERIES_RADIUS) & (largest_entry(a) < np.inf)


@_put_off
def logarithm(a: Node) -> Node:
    """By square roots, and then the series of log(a) = 2 artanh((a - I) / (a + I))."""
    size = largest_entry(a)
    unit = where((size < 0.25) | (size > 4), size, 1)
    most = _MOST_FUSED_ROOTS if a.value is None and is_small(a) else _MOST_ROOTS
    root, count = _repeated(square_root_p, _is_far, a / unit, most)
    ratio, series = _ratio(root), [2 / (2 * term + 1) for term in range(_SERIES_TERMS)]
    found = product(ratio, _polynomial(series, _powers(product(ratio, ratio), 4)))
    return found * where(_is_far(root), np.nan, exp2(stop(count))) + log(unit) * identity_like(a)

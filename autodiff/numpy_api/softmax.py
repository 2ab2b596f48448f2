"""softmax, log_softmax and logsumexp, with derivatives that survive one dominant entry.

Each is unchanged by a shift of its entries, so any shift gives the right derivatives. Usually it
is the maximum, as a constant. But if one entry has most of the weight p, derivatives would then
hold 1 - p, which cancels. There the shift is that entry itself, with its derivative: its own term
is exactly 1, and only the small terms are left to differentiate.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from autodiff.core.node import Node, full
from autodiff.core.primitive import stop
from autodiff.primitives.arithmetic import sign
from autodiff.primitives.logic import cast, where
from autodiff.primitives.reductions import max_over
from autodiff.primitives.structure import sum_over, with_ones
from autodiff.primitives.transcendental import exp, log, log1p
from autodiff.primitives.weighted import weighted_exp

Axes = Sequence[int]


def _total(x: Node, axes: Axes) -> Node:
    return sum_over(x, axes, keepdims=True)


def _peak(scores: Node, axes: Axes) -> tuple[Node, Node]:
    """The maximum, and whether it has over 2/3 of the weight, which rules out a tie."""
    scores = stop(scores)
    if not scores.size:
        peak = full(with_ones(scores.shape, axes), -math.inf, scores.dtype)
        return peak, peak > 0
    peak = max_over(scores, axes, keepdims=True)
    return peak, _total(exp(scores - peak), axes) < 1.5


def _shifted(x: Node, axes: Axes) -> tuple[Node, Node, Node]:
    """x less the shift, the exponential of that, and by how much the sum of those exceeds 1."""
    peak, dominated = _peak(x, axes)
    leading = x.equals(peak) & dominated
    shifted = where(leading, 0, x - where(dominated, _total(where(leading, x, 0), axes), peak))
    terms = exp(shifted)
    return shifted, terms, _total(where(leading, 0, terms), axes) - cast(~dominated, x.dtype)


def softmax(x: Node, axes: Axes) -> Node:
    _, terms, excess = _shifted(x, axes)
    return terms / (excess + 1)


def log_softmax(x: Node, axes: Axes) -> Node:
    shifted, _, excess = _shifted(x, axes)
    return shifted - log1p(excess)


def _mean_of(chosen: Node, x: Node, axes: Axes) -> Node:
    count = _total(cast(chosen, x.dtype), axes)
    return _total(where(chosen, x, 0), axes) / where(count > 0, count, 1)


def logsumexp(x: Node, axes: Axes) -> Node:
    """The axes are kept. If the maximum is infinite, the entries at it share the slope evenly."""
    peak, dominated = _peak(x, axes)
    if not x.size:
        return peak
    led = dominated | abs(peak).equals(math.inf)
    leading = x.equals(peak) & led
    shift = where(led, _mean_of(leading, x, axes), peak)
    rest = _total(where(leading, 0, exp(x - shift)), axes)
    return shift + log1p(rest - cast(~led, x.dtype))


def weighted_logsumexp(x: Node, weights: Node, axes: Axes) -> tuple[Node, Node]:
    """log|sum(weights * exp(x))| and the sign of that sum, for operands of one shape."""
    counted = weights.differs(0)
    scores = where(counted, stop(x) + log(abs(stop(weights))), -math.inf)
    peak, dominated = _peak(scores, axes)
    if not x.size:
        return peak, full(peak.shape, 0, x.dtype)
    infinite = abs(peak).equals(math.inf)
    leading = scores.equals(peak) & counted & (dominated | infinite)
    led = _total(cast(leading, x.dtype), axes) > 0
    # Without a leader, the largest exponent keeps every exponential in range, and 1 exact.
    largest = _peak(where(counted, x, -math.inf), axes)[0]
    shift = where(led, _mean_of(leading, x, axes), where(infinite, 0, largest))
    rest = _total(where(leading, 0, weighted_exp(weights, x - shift)), axes)
    size = where(led, _mean_of(leading, abs(weights), axes), abs(rest))
    direction = where(led, _mean_of(leading, sign(weights), axes), sign(rest))
    signed = where(dominated, size * direction, 1)
    found = shift + log(size) + log1p(where(dominated, rest, 0) / signed)
    undefined = peak.equals(math.inf) & (abs(direction) < 1)  # inf - inf
    direction = where(undefined, math.nan, where(peak.equals(-math.inf), 0, direction))
    return where(undefined, math.nan, found), direction

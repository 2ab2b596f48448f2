"""Divided differences of a function, to full accuracy however close the points are.

A difference quotient loses digits as its points meet, and a series in the function's derivatives
loses them as they part. The series is taken wherever the two agree to within the quotient's
rounding error, so nothing needs to be known about the scale on which the function varies.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from autodiff.core.node import Node, constant, full
from autodiff.core.primitive import stop
from autodiff.primitives.elementwise import summed
from autodiff.primitives.identity import stand_in
from autodiff.primitives.indexing import take
from autodiff.primitives.logic import where
from autodiff.transforms.forward import push_forward
from autodiff.transforms.jacobians import settle
from autodiff.transforms.path import Path

_ROUNDING = float(np.finfo(np.float64).eps)
_DOUBTFUL = 1e-9
"""A quotient that may be further off than this gives way to the series more readily."""


@functools.lru_cache(maxsize=16)
def _choices(size: int, order: int) -> tuple[np.ndarray, np.ndarray]:
    """The sorted choices of order + 1 points as columns, and for every choice, its column."""
    grid = np.sort(np.indices((size,) * (order + 1)).reshape(order + 1, -1), 0)
    codes = np.ravel_multi_index(tuple(grid), (size,) * (order + 1))
    _, firsts, columns = np.unique(codes, return_index=True, return_inverse=True)
    return grid[:, firsts], columns.reshape((size,) * (order + 1))


def _at(x: Node, positions: np.ndarray) -> Node:
    return take(x, constant(np.ascontiguousarray(positions)), x.ndim - 1)


def _derivatives(function: Callable[[Node], Node], points: Node, highest: int) -> list[Node]:
    x, ones = stand_in(points), full(points.shape, 1, points.dtype)
    found = [function(x)]
    for _ in range(highest):
        found.append(settle(push_forward(Path(found[-1:], [x]), [ones])[0], x))
    return found


def _noise(points: Node, derivatives: Sequence[Node]) -> Node:
    """The rounding error of the function's values, also where it cancels, as exp(x) - 1 does."""
    sizes = [abs(stop(each)) for each in derivatives[:4]]
    lengths = [where(low < high, low / high, 1) for low, high in itertools.pairwise(sizes[1:])]
    terms = [sizes[1] * (abs(points) + lengths[0]), sizes[2] * lengths[1] * lengths[1]]
    return _ROUNDING * (sizes[0] + summed([where(x < np.inf, x, 0) for x in terms]))


def _series(points: Sequence[Node], derivatives: Sequence[Sequence[Node]]) -> Node:
    """A divided difference, from three consecutive derivatives at each of the points.

    The mean of the first is off by terms in the second and third moments of the points. With those
    corrected, the error is of order spread^4, or less.
    """
    count, (lowest, middle, highest) = len(points), derivatives
    offsets = [summed([x - other for other in points]) * (1 / count) for x in points]
    second = summed([x * (each - middle[0]) for x, each in zip(offsets, middle, strict=True)])
    if count == 2:  # Hermite's rule for the integral of the first
        correction = second * 0.2 - offsets[0] * offsets[0] * summed(highest) * (1 / 30)
    else:
        mean = summed(highest) * (1 / count)
        third = summed([x * x * (each - mean) for x, each in zip(offsets, highest, strict=True)])
        share = 1 / (3 * count * (count + 1) * (count + 2)) - 1 / (6 * count) + 1 / (4 * count + 4)
        correction = second * (1 / (2 * count + 2)) - share * third
    is_tied = points[0].equals(points[-1])  # the higher derivatives may be infinite there
    found = summed(lowest) * (1 / count) - where(is_tied, 0, correction)
    return found * (1 / math.factorial(count - 1))


def divided_differences(function: Callable[[Node], Node], points: Node, order: int) -> list[Node]:
    """f[x_i], f[x_i, x_j], ... up to `order`, for float64 points that rise along the last axis."""
    if not order:
        return [function(points)]
    size, derivatives = points.shape[-1], _derivatives(function, points, order + 2)
    values, errors = derivatives[0], _noise(points, derivatives)
    tables = [values]
    for level in range(1, order + 1):
        (chosen, columns), earlier = _choices(size, level), _choices(size, level - 1)[1]
        low, high = earlier[tuple(chosen[:-1])], earlier[tuple(chosen[1:])]
        members = [_at(points, row) for row in chosen]
        series = _series(
            members, [[_at(x, row) for row in chosen] for x in derivatives[level:][:3]]
        )
        spread = members[-1] - members[0]
        inverse = 1 / spread
        quotient = (_at(values, high) - _at(values, low)) * inverse
        bound = (_at(errors, high) + _at(errors, low)) * inverse
        miss, magnitude = abs(stop(series) - stop(quotient)), abs(stop(series))
        is_series = spread.equals(0) | (
            miss <= where(bound > _DOUBTFUL * magnitude, 16 * bound, bound)
        )
        values = where(is_series, series, quotient)
        if level < order:
            noise = _at(_noise(points, derivatives[level:]), chosen[0])
            errors = where(is_series, noise, bound + _ROUNDING * abs(stop(values)))
        tables.append(_at(values, columns))
    return tables

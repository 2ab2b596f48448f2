"""Division, and the rules for slopes that grow like 1 / x.

Where x and its tangents are all near 1e-200, the derivatives of log(x) are near 1, but 1 / x**2
is out of range. So a rule never forms the slope of a quotient by itself: the tangent first meets
the quotient, and is then divided. Each intermediate has the scale of an operand or of the result.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.core.node import Node, constant
from autodiff.core.primitive import Primitive
from autodiff.primitives.elementwise import elementwise, negated, scale, scale_both
from autodiff.primitives.logic import where
from autodiff.primitives.structure import broadcast


def over(tangent: Node, divisor: Node, factor: float = 1.0) -> Node:
    """factor * tangent / divisor, and absent wherever the tangent is."""
    return over_p(tangent, divisor, factor=factor)


def _tangent_of_quotient(node: Node, tangents: Sequence[Any]) -> Node:
    (x, y), (of_x, of_y) = node.operands, tangents
    if of_y is None:
        return broadcast(over(of_x, y), node.shape)
    if of_x is None:
        return through_divisor(of_y, x, y)
    return over(of_x + negated(scale(of_y, x / y)), y)


div = elementwise(
    "div",
    np.divide,
    operator.truediv,
    partials=[
        lambda tangent, y: over(tangent, y),
        lambda tangent, x, y: through_divisor(tangent, x, y),
    ],
    tangent=_tangent_of_quotient,
    cost=6,
    linear=lambda flags: not flags[1],
)


def _over_on_arrays(x: Any, y: Any, factor: float) -> Any:
    return scale.kernel(x, div.kernel(y.dtype.type(factor), y))


def _over_in_kernels(x: Node, y: Node, factor: float) -> Node:
    """All tangents, whatever their factors, share the one division."""
    return scale(x, 1 / y if factor == 1 else (1 / y) * factor)


over_p: Primitive = elementwise(
    "over",
    _over_on_arrays,
    formula=_over_in_kernels,
    partials=[
        lambda tangent, y, factor: over(tangent, y, factor),
        lambda tangent, y, result: over(scale_both(tangent, result), y, -1.0),
    ],
    linear=lambda flags: not flags[1],
)
through_divisor: Primitive = elementwise(
    "through_divisor",
    lambda x, y, z: _over_on_arrays(scale.kernel(x, div.kernel(y, z)), z, -1.0),
    formula=lambda x, y, z: _over_in_kernels(scale(x, y / z), z, -1.0),
    partials=[
        lambda tangent, y, z: through_divisor(tangent, y, z),
        lambda tangent, x, z: scale_both(over(tangent, z, -1.0), over(x, z)),
        lambda tangent, z, result: over(scale_both(tangent, result), z, -2.0),
    ],
    linear=lambda flags: not flags[2] and sum(flags) == 1,
)
"""-x * y / z**2, for a tangent x. As one step, it gives y / z no cotangent to overflow."""


def nowhere(condition: Node) -> bool:
    """Whether the condition is known to be false for every entry."""
    return condition.value is not None and not condition.value.any()


def scale_steeply(
    tangent: Node, slope: Node, steep: Node, size: Node, times_size: Callable[[], Node]
) -> Node:
    """tangent * slope. Where `steep`, the slope may be out of range, and is times_size() / size."""
    if nowhere(steep):
        return scale(tangent, slope)
    return over(scale(tangent, where(steep, times_size(), slope)), where(steep, size, 1))


def is_outside(size: Node, least: float, most: float) -> Node:
    """Where a size is outside those limits, and is neither 0 nor infinite."""
    known = size.value
    if known is not None and known.size and least <= known.min() and known.max() <= most:
        return constant(np.False_)
    return ((size < least) & (size > 0)) | ((size > most) & (size < np.inf))

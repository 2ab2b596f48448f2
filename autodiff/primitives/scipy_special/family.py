"""The family of elementwise primitives that are computed on arrays, with SciPy's help.

A derivative that would cancel or divide by zero as a formula is the same primitive with a higher
`order`, so that each order has one method that suits it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.core.node import Node
from autodiff.core.primitive import Primitive
from autodiff.primitives.elementwise import elementwise, negated, scale

try:
    from scipy import special as scipy  # noqa: F401 (the family imports it from here)
except ImportError as error:
    raise ImportError(
        "This special function takes its values from SciPy. Run `pip install scipy`."
    ) from error


def on_arrays(
    name: str, function: Callable[..., Any], partials: Sequence[Callable[..., Any] | None]
) -> Primitive:
    """`function` gets float64 vectors of one length, and its result is rounded to their dtype."""

    def kernel(*values: Any, **params: Any) -> Any:
        arrays = np.broadcast_arrays(*values)
        with np.errstate(all="ignore"):
            found = function(*(np.asarray(x, np.float64).ravel() for x in arrays), **params)
            return found.astype(values[-1].dtype, copy=False).reshape(arrays[0].shape)[()]

    return elementwise(name, kernel, partials=partials, own_kernel=True)


def by_cases(
    condition: np.ndarray,
    chosen: Callable[..., Any],
    otherwise: Callable[..., Any],
    *vectors: np.ndarray,
) -> np.ndarray:
    """`chosen(*vectors)` where the condition holds and `otherwise` elsewhere, on the last axis.

    Each function sees only its own entries.
    """
    if condition.all():
        return chosen(*vectors)
    rest = otherwise(*(x[~condition] for x in vectors))
    if not condition.any():
        return rest
    found = np.empty((*rest.shape[:-1], condition.size), rest.dtype)
    found[..., ~condition], found[..., condition] = rest, chosen(*(x[condition] for x in vectors))
    return found


def is_absent(tangent: Node) -> bool:
    """Whether it is known to be absent in every entry."""
    value = tangent.value
    return not (tangent.live or tangent.scope) and bool(np.all((value == 0) & np.signbit(value)))


def analytic(name: str, derivative: Callable[..., Any]) -> Primitive:
    """(x, y, order=, imaginary=, options=): one part of `derivative(x + iy, order, *options)`."""

    def part(x: Any, y: Any, order: int, imaginary: bool, options: tuple[Any, ...]) -> Any:
        z = x.astype(complex)
        z.imag = y  # adding would lose the sign of a zero, which picks the side of a cut
        found = derivative(z, order, *options)
        return np.ascontiguousarray(found.imag if imaginary else found.real)

    def in_x(x: Node, y: Node, order: int, imaginary: bool, options: Any) -> Node:
        return primitive(x, y, order=order + 1, imaginary=imaginary, options=options)

    def in_y(tangent: Node, x: Node, y: Node, order: int, imaginary: bool, options: Any) -> Node:
        product = scale(tangent, in_x(x, y, order, not imaginary, options))
        return product if imaginary else negated(product)

    primitive = on_arrays(name, part, [in_x, in_y])
    return primitive

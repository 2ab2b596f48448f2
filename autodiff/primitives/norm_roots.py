"""The square root inside a norm, whose slope at zero is taken to be zero."""

from __future__ import annotations

from collections.abc import Sequence

from autodiff.core.node import Node
from autodiff.core.primitive import RESULT, Axes, Primitive
from autodiff.primitives.arithmetic import sqrt
from autodiff.primitives.elementwise import elementwise, scale
from autodiff.primitives.kinks import bent
from autodiff.primitives.logic import where
from autodiff.primitives.quotients import over
from autodiff.primitives.structure import absent_like, batch_alike

root_slope: Primitive = elementwise(
    "root_slope",
    formula=lambda x: where(x.equals(0), 0, 0.5 * (1 / sqrt(x))),
    partials=[
        lambda tangent, x, result: over(scale(tangent, result), where(x.equals(0), 1, x), -0.5)
    ],
)


def _tangent(node: Node, tangents: Sequence[Node | None]) -> Node:
    (total, entries), (of_total, of_entries) = node.operands, tangents
    found = absent_like(node) if of_total is None else scale(of_total, root_slope(total))
    return found if of_entries is None else bent(found, of_entries, entries, node, "length", False)


def _cotangent(node: Node, cotangent: Node, wanted: Sequence[bool]) -> list[Node | None]:
    total, entries = node.operands
    nothing = absent_like(entries)
    mark = bent(nothing, cotangent, entries, node, "length", True) if wanted[1] else nothing
    slope = scale(cotangent, root_slope(total)) if wanted[0] else None
    return [slope, None if mark is nothing else mark]


def _axes(node: Node) -> Axes:
    pairs = enumerate(zip(node.shape, node.operands[1].shape, strict=True))
    return [range(node.ndim), [axis if ours == theirs else None for axis, (ours, theirs) in pairs]]


root: Primitive = Primitive(
    name="root",
    infer=lambda total, entries: total.spec,
    kernel=lambda total, entries: sqrt.kernel(total),
    batch=batch_alike,
    tangent=_tangent,
    cotangent=_cotangent,
    reads=lambda operands: (RESULT, 0, 1),
    axes=_axes,
    decompose=lambda total, entries: sqrt(total),
)
"""(total, entries): sqrt(total), where `total` sums the squares of `entries` with keepdims."""

"""Primitives that compute nothing, but shape the graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from autodiff.core.forms import Pick, View
from autodiff.core.node import Node, constant
from autodiff.core.primitive import Primitive, reads_nothing, stop
from autodiff.core.state import state
from autodiff.primitives.elementwise import always, elementwise, unchanged
from autodiff.primitives.structure import absent_like, batch_size, with_batch_axis


def _same(x: Any) -> Any:
    return x


identity = elementwise("identity", _same, formula=_same, partials=[unchanged], linear=always)
stop_p = elementwise("stop", _same, formula=_same)
displacement = elementwise("displacement", formula=lambda x: absent_like(x), partials=[unchanged])
"""x - stop(x), as a tangent: it is absent, so that products with it cost nothing in a kernel."""


def stand_in(node: Node) -> Node:
    """A fresh live node with `node`'s value, through which derivatives still reach `node`."""
    if node.live and not state.recording:
        node = stop_p(node)
    if node.scope is None and not node.live:
        return constant(node.value, live=True)
    fresh = identity(node)
    fresh.live = True
    return fresh


def _batch_after(node: Node, operands: Sequence[Node], batched: Sequence[bool]) -> Node:
    return with_batch_axis(after_p(*operands), batched[0], batch_size(operands, batched))


after_p = Primitive(
    name="after",
    infer=lambda x, other: x.spec,
    kernel=lambda x, other: x,
    batch=_batch_after,
    tangent=lambda node, tangents: tangents[0],
    cotangent=lambda node, cotangent, wanted: [cotangent if wanted[0] else None, None],
    reads=reads_nothing,
    linear=lambda flags: not flags[1],
    axes=lambda node: [range(node.ndim), [None] * node.operands[1].ndim],
    lower=lambda node: View(_same),
    view=True,
)


def after(x: Node, other: Node) -> Node:
    """A copy of x that has no value until `other` has one, so it is not merged with x."""
    return after_p(x, stop(other))


pick = Primitive(
    name="pick",
    infer=lambda source, index: source.shape[index],
    kernel=lambda values, index: values[index],
    batch=lambda node, operands, batched: operands[0][node.params["index"]],
    tangent=lambda node, tangents: tangents[0][node.params["index"]],
    cotangent=lambda node, cotangent, wanted: [{node.params["index"]: cotangent}],
    reads=reads_nothing,
    linear=always,
    lower=lambda node: Pick(node.params["index"]),
    view=True,
)
"""One of a node's several results. Applying such a primitive makes the picks."""

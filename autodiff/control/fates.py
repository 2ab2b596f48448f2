"""What a step does with a carry: adds to it, replaces it, or something else.

Each entry of the carry gets a label, from 1 on, which follows it through sums and rearrangements.
A label of 0 means no part of the carry, and NaN any other use of it.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from autodiff.control.steps import is_loop
from autodiff.core.graph import Graph
from autodiff.core.node import Node

_PASSING = {"add", "broadcast", "identity", "reshape", "transpose"}
_PARTIAL = {"concat", "embed", "gather", "put", "slice", "slice_assign"}


class Fate(NamedTuple):
    """What one step does with one carry."""

    is_sum: bool
    """The next value is the old one, plus terms that do not depend on it."""
    is_replaced: bool
    """The next value does not depend on the old one."""
    is_read: bool
    """Another result of the step depends on the old value."""
    is_piecemeal: bool
    """The old value goes through a loop, or is taken apart."""


def _moved(node: Node, labels: list[Any]) -> Any:
    """The labels after an operation that only adds or places its operands' entries."""
    is_indexed = node.primitive.name in ("gather", "put")
    index = [node.operands[-1].value] * is_indexed
    if is_indexed and (index[0] is None or labels[-1] is not None):
        return np.nan
    pairs = list(zip(node.operands, labels, strict=True))[: len(labels) - is_indexed]
    arrays = [np.zeros(x.shape) if own is None else own for x, own in pairs]
    found, counts = (
        node.primitive.kernel(*each, *index, **node.params)
        for each in (arrays, [np.sign(x) for x in arrays])
    )
    return np.where(counts > 1, np.nan, found)


def _through_loop(node: Node, labels: list[Any]) -> list[Any]:
    body, count = node.params["body"], node.params["steps"].carries
    for position, own in enumerate(labels):
        if own is not None:
            fate = position < count and fate_of(body, body.inputs[position], position)
            if not fate or not fate.is_sum or fate.is_read:
                return [np.full(spec.shape, np.nan) for spec in node.shape]
    return labels[:count] + [None] * (len(node.shape) - count)


def _labels(node: Node, labels: list[Any]) -> Any:
    name = node.primitive.name
    found: Any = np.nan
    if name == "pick":
        return labels[0][node.params["index"]]
    if is_loop(node):
        return _through_loop(node, labels)
    if node.dtype is None:
        return [np.full(spec.shape, np.nan) for spec in node.shape]
    if name in _PASSING or name in _PARTIAL:
        found = _moved(node, labels)
    elif name == "sub" and labels[1] is None:
        found = labels[0]
    elif name == "where" and labels[0] is None:
        first, second = (0.0 if own is None else own for own in labels[1:])
        found = np.where(first == second, first, np.nan)
    return np.broadcast_to(found, node.shape) if np.any(found) else None


def fate_of(body: Graph, carry: Node, position: int) -> Fate:
    """The fate of `carry`, an input of the body whose next value is the output at `position`."""
    first = np.arange(1.0, carry.size + 1).reshape(carry.shape)
    known: dict[Node, Any] = {carry: first}
    for node in body.nodes:
        labels = [known.get(operand) for operand in node.operands]
        if any(own is not None for own in labels) and (found := _labels(node, labels)) is not None:
            known[node] = found
    last = known.get(body.outputs[position])
    return Fate(
        last is not None and np.array_equal(last, first),
        last is None,
        any(y in known for at, y in enumerate(body.outputs) if at != position),
        any(x.primitive and (x.primitive.name in _PARTIAL or is_loop(x)) for x in known),
    )

"""Kinks beyond the third derivative, where a limit is NaN and need not be worked out.

`limits.py` adds several copies of the graph at each order, which later orders would copy again.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.core.node import Node, constant
from autodiff.primitives.elementwise import scale, scale_both
from autodiff.primitives.kinks import bend, limit_term, settled, unknown_beyond
from autodiff.primitives.logic import where
from autodiff.transforms.path import Path
from kernels_numba.absence import ABSENT


def spent_nodes(path: Path) -> set[int]:
    """The serials of the nodes that need `spent_tangent`. If there are any, no limit is taken."""
    bends = [node for node in path.nodes if node.primitive is bend]
    is_late = any(x.primitive is unknown_beyond and x.params["order"] <= 0 for x in path.nodes)
    kinds = {(node.params["kind"], node.params["reverse"]) for node in bends}
    if not (is_late and kinds <= {("abs", False), ("length", False)}):
        return set()
    lengths = [node for node in bends if node.params["kind"] == "length"]
    terms = [node for node in path.nodes if node.primitive is limit_term]
    return {node.serial for node in lengths + terms} | _with_limits(path, bends)


def _with_limits(path: Path, bends: Sequence[Node]) -> set[int]:
    """The bends that are multiplied by a function of a kink. Other ones of abs have no limit."""
    opened = {node.operands[2].serial for node in bends}
    carried = {node.serial: {node.serial} for node in bends}
    found: set[int] = set()
    for node in path.nodes:
        serials = [x.serial for x in node.operands[: 1 if node.primitive is bend else None]]
        arrived = set().union(*(carried.get(serial, ()) for serial in serials))
        carried[node.serial] = arrived.union(carried.get(node.serial, ()))
        if node.primitive is not settled and not opened.isdisjoint(serials):
            opened.add(node.serial)
            moving = [serial in opened or bool(carried.get(serial)) for serial in serials]
            if not (node.primitive.linear and node.primitive.linear(moving)):
                found |= arrived
    return found


def spent_tangent(node: Node, tangents: Sequence[Any]) -> Node | None:
    """The tangent of an earlier limit or of a bend, with NaN in place of the limit."""
    if node.primitive is limit_term:
        return limit_term(scale(node, constant(node.dtype.type(np.nan))))
    found = node.primitive.tangent(node, tangents)
    if tangents[1] is None:
        return found
    seed, offset, _, inverse = node.operands
    at_kinks = where(inverse.differs(0), scale_both(seed, tangents[1]), ABSENT)
    unknown = scale(at_kinks, unknown_beyond(offset, order=-1))
    return unknown if found is None else found + unknown

"""The forward walk of one of many nested derivatives, whose size is polynomial in their number.

Every order goes forwards, so that each repeats the steps of the one before and `sharing.py` can
merge them. With one number for an input, that serves reverse mode too.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from autodiff.core.node import Node, full
from autodiff.core.shapes import total_size
from autodiff.core.state import setting, state
from autodiff.primitives.elementwise import add, scale_both
from autodiff.primitives.logic import cast_tangent
from autodiff.primitives.structure import reshape, sum_over
from autodiff.transforms import limits
from autodiff.transforms.path import Path
from autodiff.transforms.sharing import Sharing, is_plain
from autodiff.transforms.spent_kinks import spent_nodes, spent_tangent

Terms = Sequence[Node | None]


def suits(path: Path, reverse: bool) -> bool:
    """Whether the walks below are to take this path."""
    return (
        path.inputs is state.high_order_inputs
        and (total_size(path.inputs) == len(path.inputs) == 1 or not reverse)
        and all(map(is_plain, path.nodes))
    )


def push_forward(path: Path, seeds: Terms) -> list[Node | None]:
    """As `forward.push_forward`."""
    # Like terms are found among a node's operands, which it has only if it is recorded.
    with setting(recording=True), np.errstate(all="ignore"):
        if (spent := spent_nodes(path)) or not limits.has_bends(path):
            return walk_shared(path, path.outputs, seeds, spent)
        return limits.forward(path, lambda outputs: walk_shared(path, outputs, seeds))


def pull_back(path: Path, seeds: Terms) -> list[Node | None]:
    """As `reverse.pull_back`, for an input that is one number."""
    (x,), total = path.inputs, None
    for seed, slope in zip(seeds, push_forward(path, [full(x.shape, 1, x.dtype)]), strict=True):
        if seed is not None and slope is not None:
            term = sum_over(scale_both(seed, slope), range(slope.ndim))
            term = reshape(cast_tangent(term, x.dtype), x.shape)
            total = term if total is None else add(total, term)
    return [total]


def walk_shared(
    path: Path, outputs: Sequence[Node], seeds: Terms, spent: Collection[int] = ()
) -> list[Node | None]:
    """The tangents of any nodes of the path, without the limits at kinks."""
    sharing = Sharing(path, seeds)
    tangents: dict[int, Any] = {x.serial: seed for x, seed in zip(path.inputs, seeds, strict=True)}
    for node in path.nodes:
        incoming = [tangents.get(operand.serial) for operand in node.operands]
        if any(each is not None for each in incoming):
            rule = spent_tangent if node.serial in spent else None
            tangents[node.serial] = sharing.tangent(node, incoming, rule)
    return [tangents.get(output.serial) for output in outputs]

"""A call of Python code on plain arrays, as an operation that has no derivative."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.core.node import Node, Nodes, Spec
from autodiff.core.primitive import Primitive
from autodiff.primitives.structure import batch_size


def _batch_callback(node: Node, operands: Nodes, batched: Sequence[bool]) -> list[Node]:
    function, size = node.params["function"], batch_size(operands, batched)
    specs = tuple(Spec((size, *shape), dtype) for shape, dtype in node.params["specs"])

    def each_sample(*values: Any) -> list[np.ndarray]:
        stacks = [np.empty(*spec) for spec in specs]
        for row in range(size):
            sample = [x[row] if flag else x for x, flag in zip(values, batched, strict=True)]
            for stack, result in zip(stacks, function(*sample), strict=True):
                stack[row] = result
        return stacks

    return callback(*operands, function=each_sample, specs=specs)


def callback_where(taken: Node, operands: Nodes, function: Any, specs: Sequence[Spec]) -> Any:
    """A callback that is not made where `taken` is false, and gives zeros there."""

    def if_taken(is_taken: Any, *values: Any) -> list[Any]:
        return function(*values) if is_taken else [np.zeros(*spec)[()] for spec in specs]

    return callback(taken, *operands, function=if_taken, specs=specs)


callback = Primitive(
    name="callback",
    infer=lambda *operands, function, specs: (list(specs), None),
    kernel=lambda *values, function, specs: tuple(function(*values)),
    batch=_batch_callback,
    tangent=None,
    own_kernel=True,
)
"""(*operands, function=, specs=): Python on plain arrays, one sample at a time. It has no slope."""

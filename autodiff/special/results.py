"""What the special functions share: how they return results, and arrays of integer parameters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.core.node import Node, full
from autodiff.numpy_api.convert import as_node, holds_tensors
from autodiff.primitives.logic import where
from autodiff.tensor import wrap


def result(node: Node, operands: Sequence[Any]) -> Any:
    """The node as a tensor if any operand is one, and otherwise as a writable array."""
    if holds_tensors(operands):
        return wrap(node)
    return np.require(node.value, requirements="W") if node.shape else node.value[()]


def for_each_integer(integers: np.ndarray, function: Callable[[int], Node], like: Node) -> Node:
    """`function(n)` entry by entry, for an array of n that broadcasts against `like`."""
    if not integers.ndim:
        return function(int(integers))
    found = full(np.broadcast_shapes(integers.shape, like.shape), 0, like.dtype)
    for integer in np.unique(integers).tolist():
        found = where(as_node(integers == integer), function(int(integer)), found)
    return found

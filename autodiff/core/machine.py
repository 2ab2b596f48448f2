"""What a lowering rule may ask of the compiler, and which nodes can be lowered."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from autodiff.core.graph import Graph, history
from autodiff.core.node import Node, Scope, Shape
from autodiff.core.primitive import Primitive


class Machine(Protocol):
    """Builds the program for one sample. Its arrays are opaque, but have a shape and a dtype."""

    def constant(self, value: Any) -> Any: ...

    def move(self, rearrange: Callable[..., Any], *arrays: Any) -> Any:
        """Apply a NumPy function that only copies entries from place to place."""

    def elementwise(
        self, primitive: Primitive, arrays: Sequence[Any], dtype: np.dtype, params: dict[str, Any]
    ) -> Any: ...

    def reduce(self, combine: Primitive, array: Any, axes: Sequence[int], start: Any) -> Any:
        """Fold `axes` away with an elementwise primitive, of which `start` is the identity."""

    def scatter(self, array: Any, positions: np.ndarray, shape: Shape) -> Any:
        """Sum each entry into its flat position of an array that starts absent."""

    def require(self, condition: Any, error: type[Exception], message: str) -> None:
        """Make the kernel's caller raise `error(message)` if any entry of `condition` is false."""

    def loop(self, arrays: Sequence[Any], body: Graph, steps: Any) -> Sequence[Any]:
        """The results of a `scan`."""


def has_lowering(node: Node) -> bool:
    rules = node.primitive
    return rules.lower is not None and (rules.fusable is None or rules.fusable(node))


def is_fusable(node: Node) -> bool:
    """Whether the node, or else all that it decomposes into, can be part of a kernel."""
    if has_lowering(node):
        return True
    decompose = node.primitive.decompose
    with Scope("the compiler") as scope:
        operands = [scope.input(*each.spec) if each.scope else each for each in node.operands]
        result = decompose and decompose(*operands, **node.params)
    if result is None:
        return False
    parts = history(
        [result] if isinstance(result, Node) else result,
        lambda part: part.scope is scope and part.primitive is not None,
    )
    return all(map(is_fusable, parts))

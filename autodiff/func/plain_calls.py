"""Calling a user's function on plain arrays, from within a transform."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.core import trees
from autodiff.core.errors import TraceError
from autodiff.core.node import Node, Spec
from autodiff.core.state import setting
from autodiff.func.boundary import Function, result_nodes
from autodiff.numpy_api.convert import as_node, is_weak
from autodiff.tensor import Tensor, wrap
from autodiff.transforms.custom import callback


class Arguments:
    """Nested arguments, of which the arrays and floats are nodes and the rest stays as it is."""

    def __init__(self, tree: Any) -> None:
        self._leaves, self._nesting = trees.flatten(tree)
        self._places = [
            place
            for place, leaf in enumerate(self._leaves)
            if isinstance(leaf, Tensor | float)
            or getattr(getattr(leaf, "dtype", None), "kind", "") == "f"
        ]
        self.nodes = [as_node(self._leaves[place]) for place in self._places]
        self._weak = [is_weak(self._leaves[place]) for place in self._places]
        for place in self._places:
            self._leaves[place] = None

    def _rebuild(self, entries: Sequence[Any]) -> Any:
        replaced = dict(zip(self._places, entries, strict=True))
        return trees.unflatten(
            self._nesting, (replaced.get(*each) for each in enumerate(self._leaves))
        )

    def as_tensors(self, nodes: Sequence[Node]) -> Any:
        return self._rebuild(list(map(wrap, nodes, self._weak)))

    def as_arrays(self, values: Sequence[Any]) -> Any:
        """Copies, which the function may change."""
        pairs = zip(values, self._weak, strict=True)
        return self._rebuild([x.item() if weak else np.array(x)[()] for x, weak in pairs])

    def as_tangents(self, nodes: Sequence[Node]) -> Any:
        """An integer argument has a tangent too, which is zero."""
        replaced = dict(zip(self._places, map(wrap, nodes, self._weak), strict=True))
        zeros = [
            np.zeros(np.shape(leaf))[()]
            if isinstance(leaf, int | np.ndarray | np.generic)
            else leaf
            for leaf in self._leaves
        ]
        return trees.unflatten(self._nesting, (replaced.get(*each) for each in enumerate(zeros)))


def closure_error(what: str) -> TraceError:
    return TraceError(
        f"{what} closes over a tensor that is being differentiated, whose derivative would be "
        "lost. Pass that tensor as an argument."
    )


def call_plain(function: Function, args: Sequence[Any], what: str) -> tuple[list[Node], Any]:
    """The results, as if no transform were active."""
    with setting(depth=0, recording=True, compiling=False):
        nodes, nesting = result_nodes(function(*args), what)
    if any(node.live or node.scope for node in nodes):
        raise closure_error(f"The function given to {what}")
    return nodes, nesting


def call_later(
    function: Callable[..., Any], arguments: Arguments, specs: Sequence[Spec], what: str
) -> list[Node]:
    """Nodes for results that are known to fit `specs`, computed whenever the values are known."""

    def on_values(*values: Any) -> list[Any]:
        nodes, _ = call_plain(function, arguments_of(values), what)
        found, expected = ([each.shape for each in group] for group in (nodes, specs))
        if found != expected:
            raise ValueError(
                f"The function given to {what} returned shapes {found}, not {expected}."
            )
        return [node.value.astype(spec.dtype) for node, spec in zip(nodes, specs, strict=True)]

    arguments_of = arguments.as_arrays
    return callback(*arguments.nodes, function=on_values, specs=tuple(specs))

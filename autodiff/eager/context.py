"""What a `PyLayer`'s forward leaves for its backward."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

from autodiff.core.errors import check_flag
from autodiff.core.node import Node
from autodiff.numpy_api.convert import as_node
from autodiff.tensor import Tensor, wrap


class Context:
    """The `ctx` of a `PyLayer`. It also takes attributes of the user's own."""

    def __init__(self) -> None:
        self._saved: list[Node | None] = []
        self._stopped: list[Tensor] = []
        self._materialize = True

    def save_for_backward(self, *tensors: Any) -> None:
        """Keep the tensors as they are now. Arguments and results stay in the graph."""
        self._saved = [None if each is None else as_node(each) for each in tensors]

    def saved_tensor(self) -> tuple[Any, ...]:
        return tuple(None if node is None else wrap(node) for node in self._saved)

    def mark_non_differentiable(self, *outputs: Tensor) -> None:
        for output in outputs:
            if not isinstance(output, Tensor):
                raise TypeError(
                    f"mark_non_differentiable takes tensors, not {type(output).__name__}. Pass "
                    "each result as an argument of its own."
                )
        self._stopped += outputs

    def set_materialize_grads(self, value: bool) -> None:
        """With False, backward gets None instead of zeros for a result that got no gradient."""
        self._materialize = check_flag(value, "The argument of set_materialize_grads")


def with_nodes(context: Context, change: Callable[[Node], Node]) -> Context:
    """A copy whose tensors, saved or set as attributes, are new handles on changed nodes."""
    twin = copy.copy(context)
    twin._stopped = []
    twin._saved = [None if node is None else change(node) for node in context._saved]
    for name, value in vars(context).items():
        if isinstance(value, Tensor):
            setattr(twin, name, wrap(change(value.node), value.weak))
    return twin

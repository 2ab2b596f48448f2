"""A tensor's side of the tape: `backward`, `.grad` and hooks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.core.errors import check_flag
from autodiff.core.handle import wrap
from autodiff.core.node import Node, full, next_serial
from autodiff.core.state import setting
from autodiff.primitives.elementwise import fill_absent
from autodiff.tensor.backward_pass import read_gradient, run_backward
from autodiff.tensor.contents import Contents
from autodiff.tensor.storage import StorageView
from autodiff.transforms.opaque import REMEDY
from autodiff.transforms.path import is_leaf


class HookHandle:
    """What `register_hook` returns."""

    def __init__(self, hooks: dict[int, Any], key: int) -> None:
        self._hooks, self._key = hooks, key

    def remove(self) -> bool:
        """Stop calling the hook. False if it was removed before."""
        return self._hooks.pop(self._key, None) is not None


def _on_nodes(hook: Callable[[Any], Any]) -> Callable[[Node], Node | None]:
    def run(cotangent: Node) -> Node | None:
        shown = fill_absent(cotangent)
        shown.require_value("A hook", REMEDY)
        answer = hook(wrap(shown))
        if answer is None or (isinstance(answer, Contents) and answer.node is shown):
            return None  # the original keeps its absent entries
        return read_gradient(answer, cotangent, "A hook's result")

    return run


def source_node(tensor: Contents) -> Node:
    """The node whose cotangent is the tensor's whole gradient."""
    node, link = tensor.node, tensor._link
    if node.live and link is not None and link.storage.bypassed == link.storage.version:
        raise RuntimeError(
            "This tensor was read in pieces between many small assignments, and the reads "
            "were traced to what was assigned and not to the tensor. To get its own gradient, "
            "write `t = t.copy()` after the last assignment."
        )
    return node


class Differentiable(Contents):
    """The part of `Tensor` that has `.grad`, `backward` and hooks."""

    __slots__ = ()

    @property
    def is_leaf(self) -> bool:
        """Whether it has no history: it is stopped, or derivatives start at it."""
        node = self.node
        return not node.live or is_leaf(node)

    @property
    def grad(self) -> Any:
        """A leaf's sum over calls of `backward`, or what `retain_grads` kept, or None."""
        return self._cell.tensor if hasattr(self, "_cell") else None

    @grad.setter
    def grad(self, value: Any) -> None:
        if value is not None:
            with setting(recording=False):
                value = wrap(read_gradient(value, self, "The value for .grad"))
        self._own_cell().tensor = value

    def gradient(self) -> np.ndarray | None:
        """`.grad` as a fresh array, or None."""
        return None if self.grad is None else self.grad.numpy()

    def clear_gradient(self, set_to_zero: bool = True) -> None:
        """Replace `.grad`, if there is one, with zeros or else with None."""
        zero, old = check_flag(set_to_zero, "set_to_zero"), self.grad
        if old is not None:
            self._cell.tensor = wrap(full(old.shape, 0, old.dtype)) if zero else None

    clear_grad = clear_gradient

    def backward(self, grad_tensor: Any = None, retain_graph: bool = False) -> None:
        """Add this tensor's gradient to `.grad` of each live leaf. The default seed is ones."""
        run_backward([self.node], [grad_tensor], retain_graph)

    def retain_grads(self) -> None:
        """Keep in `.grad` what the latest pass through this tensor brought, after all hooks."""
        node = source_node(self)
        if node.live:
            node.require_value("retain_grads", f"Use autodiff.grad for its gradient. {REMEDY}")
            if isinstance(self._link, StorageView):
                self._link.storage.watched = True
            self._receive_gradients(node)
            node.own_notes().retains = not is_leaf(node)

    def register_hook(self, hook: Callable[[Any], Any]) -> HookHandle:
        """Call `hook(gradient)` once in each pass. A result other than None replaces it."""
        if not callable(hook):
            raise TypeError(f"register_hook takes a function, but got {type(hook).__name__}.")
        node = source_node(self)
        node.require_value("register_hook", REMEDY)
        if not node.live:
            raise RuntimeError(
                "A tensor with stop_gradient=True gets no gradient, so its hook would never run. "
                "Set stop_gradient=False first."
            )
        hooks, key = node.own_notes().hooks, next_serial()
        hooks[key] = _on_nodes(hook)
        return HookHandle(hooks, key)

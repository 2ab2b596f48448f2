"""The base class of `Tensor`, and `wrap`, for the layers that may not import `tensor/`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.core.node import Node


class Handle:
    """A user's reference to a node. Assignment may point it at another."""

    __slots__ = ("weak",)

    weak: bool
    """Whether it stands for a Python number, and so promotes as one."""

    @property
    def node(self) -> Node:
        raise NotImplementedError

    @property
    def dtype(self) -> np.dtype:
        raise NotImplementedError

    def _layout(self) -> np.ndarray:
        """An array with the strides that NumPy would have given it, and no meaningful entries."""
        raise NotImplementedError


class GradientCell:
    """Holds a tensor's `.grad`. Its node refers to it weakly, or a gradient could form a cycle."""

    __slots__ = ("__weakref__", "tensor")

    def __init__(self) -> None:
        self.tensor: Handle | None = None


_make_handle: Callable[[Node, bool], Any]


def register_wrapper(make_handle: Callable[[Node, bool], Handle]) -> None:
    """Called once by `tensor/`, with the function that makes a tensor of a node."""
    global _make_handle
    _make_handle = make_handle


def wrap(node: Node, weak: bool = False) -> Handle:
    return _make_handle(node, weak)

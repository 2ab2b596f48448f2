"""Catches the body of a `scan` or a `vmap` that keeps state in a captured plain array.

A write such as `total[0] += 1` runs once, while the body is traced, and not once for each step.
"""

from __future__ import annotations

import inspect
import re
from typing import Any

import numpy as np

from autodiff.core.errors import TraceError
from autodiff.core.graph import Graph
from autodiff.core.user_code import closed_over

_LARGEST = 1 << 16
"""Larger arrays are data and not state, and comparing them would cost more than the trace."""


def _named_by(function: Any) -> list[Any]:
    """The closed-over and global values that the function's own code names."""
    names = function.__code__.co_names
    return [*closed_over(function).values(), *map(function.__globals__.get, names)]


def _summary(graph: Graph) -> list[Any]:
    """What is equal for two traces of the same computation."""
    steps = [(x.primitive, re.sub("0x[0-9a-f]+", "", str(x.params))) for x in graph.nodes]
    return [steps, [x.value.tobytes() for x in graph.captured if x.value is not None]]


class PlainState:
    """The plain arrays that the body of a `scan` or a `vmap` captures."""

    def __init__(self, function: Any, transform: str) -> None:
        self._function, self._transform = getattr(function, "source", function), transform
        named = _named_by(self._function) if inspect.isfunction(self._function) else ()
        self._arrays = [
            (x, x.tobytes()) for x in named if isinstance(x, np.ndarray) and x.size <= _LARGEST
        ]
        self._first: list[Any] | None = None

    def needs_another_run(self, graph: Graph) -> bool:
        """Whether to trace the body again, because its first run changed such an array.

        If the second graph differs from the first, the change mattered, and this raises.
        """
        if self._first is None:
            if any(array.tobytes() != before for array, before in self._arrays):
                self._first = _summary(graph)
            return self._first is not None
        if _summary(graph) != self._first:
            code = self._function.__code__
            raise TraceError(
                f"{code.co_filename}:{code.co_firstlineno}: this function writes to a plain array "
                f"that it captures and reads, but {self._transform} runs it once for all steps. "
                "Make the array a tensor with autodiff.to_tensor, or put it in the carry of a scan."
            )
        return False

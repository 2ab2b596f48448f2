"""Tracks the writes of a body that is traced once but stands for many steps or samples.

A write to a tensor from outside the body must be undone after tracing, and then be carried from
step to step. `jit` also learns here whether its trace depends on its arguments' layouts.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from autodiff.core.node import Node, next_serial
from autodiff.core.state import ThreadState

if TYPE_CHECKING:
    from autodiff.tensor.storage import Storage


class _Journal(ThreadState):
    start = -1
    """The serial at which the innermost body of a `scan` or a `vmap` began."""
    older: Any = None
    """The storages from before `start` that the body wrote to, with what they held."""
    reshaped: list[tuple[Storage, int]] | None = None
    """Under `jit`, the storages that a layout joined or kept apart, with their versions then."""
    lent: list[Any] | None = None
    """Under `jit`, the tensors that inner transforms gave their functions as arguments."""
    copies: tuple[int, dict[int, tuple[Any, Any]]] | None = None
    """In a `scan` of a traceable function, a serial from before it, and its arrays' tensors."""


journal = _Journal()


@contextmanager
def undoing_captured_writes() -> Iterator[dict[Storage, Node]]:
    """Gives the older storages that the block writes to, and restores them when it ends."""
    with journal.setting(start=next_serial(), older={}):
        try:
            yield journal.older
        finally:
            for storage, node in journal.older.items():
                storage.reset(node)

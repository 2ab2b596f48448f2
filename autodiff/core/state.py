"""What each thread is doing: whether it records, and which transforms it is inside."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any


class ThreadState(threading.local):
    """Attributes that each thread has for itself. A subclass lists them, with their defaults."""

    @contextmanager
    def setting(self, **values: Any) -> Iterator[None]:
        """Change some attributes for the length of a `with`."""
        before = {name: getattr(self, name) for name in values}
        try:
            self.__dict__.update(values)
            yield
        finally:
            self.__dict__.update(before)


class _State(ThreadState):
    recording = True
    depth = 0
    """How many transforms are running a user's function."""
    order = 0
    """How many derivatives they are going to take."""
    scopes: tuple[Any, ...] = ()
    """The traces that are open. Inside one, a value may be unknown."""
    counting: Any = None
    """The scope of the innermost loop over a range."""
    comparisons: Any = None
    """Those of the innermost function that is being differentiated."""
    high_order_inputs: Any = None
    """The inputs of the derivative that is being walked, if it is one of many nested ones."""
    compiling = False
    """Whether what is being traced is bound for the compiler."""
    decide: Callable[[Any], bool | None] | None = None
    """Inside a traceable function, chooses the way of an `if` on a node that has no value."""
    convert_class: Callable[[type], type] | None = None
    """Inside a traceable function, gives the subclass in which a dataclass is rebuilt."""
    watcher: Any = None
    refusals: list[tuple[BaseException, FrameType]] | None = None
    """Our errors from the innermost call of a user's function, and the frames that made them."""
    entrance: FrameType | None = None
    """The frame that made the outermost such call."""


state = _State()
setting = state.setting


def fork_safe(lock: Any) -> Any:
    """The lock, which a forked child can now never inherit from a thread that it lacks."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
    return lock

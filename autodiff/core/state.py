"""What each thread is doing: whether it records, and which transforms it is inside."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any


class _State(threading.local):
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
    watcher: Any = None
    refusals: list[tuple[BaseException, FrameType]] | None = None
    """Our errors from the innermost call of a user's function, and the frames that made them."""
    entrance: FrameType | None = None
    """The frame that made the outermost such call."""


state = _State()


@contextmanager
def setting(**values: Any) -> Iterator[None]:
    """Change this thread's state for the length of a `with`."""
    before = {name: getattr(state, name) for name in values}
    try:
        state.__dict__.update(values)
        yield
    finally:
        state.__dict__.update(before)

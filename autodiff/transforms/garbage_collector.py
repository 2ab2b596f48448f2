"""Keeps Python's cycle collector out of a long walk.

A walk makes no cycles, but it allocates enough to set off collections that rescan the whole graph.
"""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from autodiff.transforms.path import Path

_LONG = 10_000
_UNCHANGED = nullcontext()


@contextmanager
def _paused() -> Iterator[None]:
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def uncollected(path: Path) -> AbstractContextManager[None]:
    """Hooks and `PyLayer` rules are the user's code, which may make cycles."""
    is_worthwhile = len(path.nodes) >= _LONG and gc.isenabled() and not path.opaque
    return _paused() if is_worthwhile else _UNCHANGED

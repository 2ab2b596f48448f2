"""Finds which attributes of its static arguments a compiled function reads.

Only those go into the key of a trace, so a counter or a log in such an object causes no new one.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any

from autodiff.core.caller_bytecode import attributes_read
from autodiff.core.errors import is_library, is_ours, module_of

_BY_COMPUTED_NAME = {"__dict__", "attrgetter", "getattr", "getmembers", "vars"}


class Attributes:
    """The attribute names that the traces of one function have read."""

    def __init__(self) -> None:
        self.read: frozenset[str] | None = None
        """None while any attribute may matter."""

    @contextmanager
    def watching(self, has_changed: bool) -> Iterator[None]:
        """Collect the names while a trace runs. It is slow, so it starts once `has_changed`."""
        before, self.read = self.read, None
        if (before is None and not has_changed) or sys.getprofile() is not None:
            yield
            return
        is_own: dict[CodeType, bool] = {}

        def note(frame: FrameType, event: str, _: Any) -> None:
            if event == "call" and frame.f_code not in is_own and not is_ours(frame):
                is_own[frame.f_code] = not is_library(frame) or module_of(frame) == "dataclasses"

        sys.setprofile(note)
        try:
            yield
        finally:
            sys.setprofile(None)
        if all(_BY_COMPUTED_NAME.isdisjoint(code.co_names) for code, own in is_own.items() if own):
            self.read = frozenset(before or ()).union(*map(attributes_read, is_own))

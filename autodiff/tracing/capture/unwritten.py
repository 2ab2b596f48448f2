"""Functions that could not be rewritten, whose loops are all unrolled."""

from __future__ import annotations

import dis
import functools
from collections.abc import Callable
from types import CodeType
from typing import Any

from autodiff.core.node import next_serial
from autodiff.tracing.capture.attempts import MOST_UNROLLED, Attempts

_REASON = "its function has no source file, or uses `yield`, `global`, `super` or the like"


@functools.lru_cache(maxsize=1024)
def _first_loop(code: CodeType) -> int | None:
    listed = {each.offset: each for each in dis.get_instructions(code)}
    heads = [listed[x.argval].positions for x in listed.values() if "BACKWARD" in x.opname]
    return min((head.lineno for head in heads if head and head.lineno), default=None)


def watching_loops(attempts: Attempts, code: CodeType, function: Callable[..., Any]) -> Any:
    """The function, which now notes if a call of it unrolls to many operations."""
    if (line := _first_loop(code)) is None:
        return function

    @functools.wraps(function)
    def watched(*args: Any, **kwargs: Any) -> Any:
        start, result = next_serial(), function(*args, **kwargs)
        if next_serial() - start > MOST_UNROLLED:
            attempts.note_unrolled(code.co_filename, line, _REASON)
        return result

    return watched

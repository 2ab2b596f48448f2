"""The library's own exceptions, and how a message finds the user's line."""

from __future__ import annotations

import os
import sys
from types import FrameType

import numpy as np


class TraceError(TypeError):
    """Code needs a tensor's plain value, which is unknown or would lose its derivative."""


class UnsupportedError(TypeError):
    """A function, keyword or dtype that cannot be differentiated was used on a tensor."""


_LIBRARIES = tuple(
    os.path.dirname(path) + os.sep for path in (os.path.dirname(__file__), np.__file__)
)


def user_line() -> str:
    """`file:line` of the innermost call from outside this library and NumPy."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame = frame.f_back
    return "unknown line" if frame is None else f"{frame.f_code.co_filename}:{frame.f_lineno}"

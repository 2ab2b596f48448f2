"""The library's own exceptions, the check of a flag, and how a message finds the user's line."""

from __future__ import annotations

import os
import sys
from types import FrameType
from typing import Any

import numpy as np


class TraceError(TypeError):
    """Code needs a tensor's plain value, which is unknown or would lose its derivative."""


class UnsupportedError(TypeError):
    """A function, keyword or dtype that cannot be differentiated was used on a tensor."""


class RecompileWarning(UserWarning):
    """A function under `jit` is traced again and again, which costs more than it saves."""


_LIBRARIES = tuple(
    os.path.dirname(path) + os.sep for path in (os.path.dirname(__file__), np.__file__)
)


def user_frame() -> FrameType | None:
    """The innermost call from outside this library and NumPy."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame = frame.f_back
    return frame


def user_line() -> str:
    frame = user_frame()
    return "unknown line" if frame is None else f"{frame.f_code.co_filename}:{frame.f_lineno}"


def user_stacklevel() -> int:
    """The `stacklevel` with which the caller's warning names that line."""
    frame: FrameType | None = sys._getframe(1)
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame, level = frame.f_back, level + 1
    return level


def check_flag(flag: Any, name: str) -> bool:
    if type(flag) not in (bool, np.bool_):
        raise TypeError(f"{name} must be True or False, not {flag!r}.")
    return bool(flag)

"""The library's own exceptions, the check of a flag, and how a message finds the user's line."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import numpy as np

from autodiff.core.state import state


class Noted(BaseException):
    """An error that plain arrays would not raise. It notes itself for `core/catching.py`."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        if state.refusals is not None:
            state.refusals.append((self, sys._getframe(1)))


class TraceError(Noted, TypeError):
    """Code needs a tensor's plain value, which is unknown or would lose its derivative."""


class UnsupportedError(Noted, TypeError):
    """A function, keyword or dtype that cannot be differentiated was used on a tensor."""


class ComplexError(UnsupportedError):
    """Code for real numbers has met a complex one. A caller with a complex route catches it."""

    def __str__(self) -> str:
        return (
            "A complex value is not supported here. Take z.real, z.imag or abs(z), or make what it "
            "goes into complex."
        )


class RecompileWarning(UserWarning):
    """A function under `jit` is traced again and again, which costs more than it saves."""


_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD = (os.path.dirname(os.__file__) + os.sep, "<frozen ")
_PACKAGES = {"dask", "kernels_numba", "matplotlib", "numba", "numpy", "pandas", "scipy"}


def is_ours(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(_OURS)


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def is_library(frame: FrameType) -> bool:
    """Whether the code is ours, Python's own, or that of NumPy, SciPy or the like."""
    if is_ours(frame):
        return True
    package = module_of(frame).partition(".")[0]
    if package in sys.stdlib_module_names:  # unless it is a user's own `code.py`
        return frame.f_code.co_filename.startswith(_STANDARD)
    return package in _PACKAGES


def frame_outside(is_inside: Callable[[FrameType], bool], frame: FrameType | None) -> Any:
    """The first of `frame` and its callers that fails the test, or None."""
    while frame is not None and is_inside(frame):
        frame = frame.f_back
    return frame


def user_frame() -> FrameType | None:
    """The innermost call from outside the libraries."""
    return frame_outside(is_library, sys._getframe(1))


def library_frames() -> list[FrameType]:
    """The calls between here and the user's line, the innermost first."""
    frames: list[FrameType] = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and is_library(frame):
        frames.append(frame)
        frame = frame.f_back
    return frames


def line_of(frame: FrameType | None) -> str:
    return "unknown line" if frame is None else f"{frame.f_code.co_filename}:{frame.f_lineno}"


def user_line() -> str:
    """ "file:line" of the user's code that is running, for the start of a message."""
    return line_of(user_frame())


def user_stacklevel() -> int:
    """The `stacklevel` that makes the caller's warning point at the user's line."""
    return len(library_frames())


def scipy_routine() -> str | None:
    """The routine of SciPy's that the user's line has called, if we are inside one."""
    routine = None
    for frame in library_frames():
        module, name = module_of(frame), frame.f_code.co_qualname
        if module.startswith("scipy.") and (routine is None or "<locals>" not in name):
            routine = "function" if "<locals>" in name else name
    return routine


def check_flag(flag: Any, name: str) -> bool:
    if type(flag) not in (bool, np.bool_):
        raise TypeError(f"{name} must be True or False, not {flag!r}.")
    return bool(flag)

"""Keeps the user's `except` from swallowing an error that plain arrays would not have raised.

    try: y = math.exp(x)       # TraceError, since x is a tensor
    except TypeError: y = 0.0  # would silently compute another function

Each such error notes itself when it is made, and `Watching` raises it again if it was caught.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from itertools import chain, repeat
from types import FunctionType
from typing import Any

from autodiff.core.caller_bytecode import identity_tests, may_catch
from autodiff.core.errors import Noted, TraceError, UnsupportedError, is_ours, module_of
from autodiff.core.handle import Handle
from autodiff.core.state import state

_CONVERSIONS = {"__array__", "__bool__", "__float__", "__hash__", "__index__", "__int__"}
"""Compiled code calls these, and may drop their error or raise another in its place."""


class Watching:
    """Around a user's code. An error of ours that it swallowed or replaced is raised again."""

    def __enter__(self) -> None:
        self._outer, state.refusals = state.refusals, []
        if self._outer is None:
            state.entrance = sys._getframe(1)

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        noted, state.refusals = state.refusals, self._outer
        if self._outer is None:
            state.entrance = None
        if not noted or not isinstance(error, Exception | Noted | None):
            return
        swallowed = next((x for x, at in noted if x is not error and _was_swallowed(x, at)), None)
        leaving = swallowed or error
        if self._outer is not None and isinstance(leaving, Noted):
            self._outer.append((leaving, sys._getframe()))
        if swallowed is not None:
            raise swallowed from None


def run_watched(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a user's function, `Watching` it."""
    with Watching():
        if type(function) is FunctionType and identity_tests(function.__code__):
            args, kwargs = _with_real_flags(function, args, kwargs)
        return function(*args, **kwargs)


def is_handled(kinds: tuple[type, ...]) -> bool:
    """Whether the function that is being transformed may catch one of these errors, here.

    With no `kinds`, any `try` or `with` around this place counts.
    """
    entrance = state.entrance
    frame = entrance and sys._getframe(1)
    while frame is not None and frame is not entrance:
        code = frame.f_code
        if code.co_exceptiontable and not is_ours(frame) and may_catch(code, frame.f_lasti, kinds):
            return True
        frame = frame.f_back
    return False


def _with_real_flags(function: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, Any]:
    """The arguments, with a real bool for each tensor that `function` tests with `is`."""
    code = function.__code__
    tested = identity_tests(code).values()

    def real(name: str | None, x: Any) -> Any:
        is_flag = isinstance(x, Handle) and x.weak and x.dtype.kind == "b"
        return bool(x) if is_flag and name and name in tested else x

    names = chain(code.co_varnames[: code.co_argcount], repeat(None))
    return map(real, names, args), {name: real(name, x) for name, x in kwargs.items()}


def _was_swallowed(error: BaseException, maker: Any) -> bool:
    """Whether the user's code caught the error. If so, it gets a note that says where."""
    last = error.__traceback__  # it starts at the last frame that the error reached
    if last is None:  # compiled code dropped it, as NumPy harmlessly does when it tries an index
        while maker.f_back and is_ours(maker.f_back):
            maker = maker.f_back
        return maker.f_code.co_name != "__index__" and _is_converting(maker)
    frame, code = last.tb_frame, last.tb_frame.f_code
    if is_ours(frame):
        return _is_converting(frame)
    if _is_harmless(frame) or _is_named(error, code.co_names):
        return False
    error.add_note(
        f"An `except` around {code.co_filename}:{last.tb_lineno} caught this error, which plain "
        "arrays would not have raised. It is raised again, as the function would otherwise "
        "compute something else."
    )
    return True


def _is_converting(frame: Any) -> bool:
    caller = frame.f_back
    return frame.f_code.co_name in _CONVERSIONS and caller and not _is_harmless(caller)


def _is_harmless(frame: Any) -> bool:
    """Whether the frame may catch our errors: it is ours, or `logging`, which prints them."""
    return is_ours(frame) or module_of(frame) == "logging"


def _is_named(error: BaseException, names: tuple[str, ...]) -> bool:
    """Whether code with these names mentions the error's class, and so means to catch it."""
    kinds = (TraceError, UnsupportedError)
    return any(isinstance(error, kind) and kind.__name__ in names for kind in kinds)

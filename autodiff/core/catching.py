"""Keeping our errors out of the user's `except`, which would then run a branch of its own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from autodiff.core.errors import Noted, TraceError, UnsupportedError, is_ours, module_of
from autodiff.core.state import state

_CONVERSIONS = {"__array__", "__bool__", "__float__", "__hash__", "__index__", "__int__"}
"""Compiled code calls these, and may drop their error or raise another in its place."""


def run_watched(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a user's function. An error of ours that it swallowed or replaced is raised again."""
    outer = state.refusals
    noted = state.refusals = []
    try:
        try:
            result = function(*args, **kwargs)
        except Exception as error:
            if noted:
                _raise_swallowed([each for each in noted if each is not error])
            raise
        if noted:
            _raise_swallowed(noted)
        return result
    except Noted as error:
        if outer is not None:
            outer.append(error)
        raise
    finally:
        state.refusals = outer


def _raise_swallowed(errors: list[BaseException]) -> None:
    for error in errors:
        # A traceback starts at the last frame that the error reached.
        if (last := error.__traceback__) is None:
            continue
        frame, code = last.tb_frame, last.tb_frame.f_code
        if is_ours(frame):
            if code.co_name in _CONVERSIONS and frame.f_back and not _is_harmless(frame.f_back):
                raise error from None
        elif not _is_harmless(frame) and not _is_named(error, code.co_names):
            error.add_note(
                f"An `except` around {code.co_filename}:{last.tb_lineno} caught this error, which "
                "plain arrays would not have raised. It is raised again, as the function would "
                "otherwise compute something else."
            )
            raise error from None


def _is_harmless(frame: Any) -> bool:
    """We know what we catch, and `logging` only prints it."""
    return is_ours(frame) or module_of(frame) == "logging"


def _is_named(error: BaseException, names: tuple[str, ...]) -> bool:
    """Code that names our class means to catch it."""
    kinds = (TraceError, UnsupportedError)
    return any(isinstance(error, kind) and kind.__name__ in names for kind in kinds)

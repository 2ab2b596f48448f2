"""Turning recording on and off, for one thread."""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable, Generator
from typing import Any

from autodiff.core.errors import check_flag
from autodiff.core.state import setting, state


def is_grad_enabled() -> bool:
    """Whether this thread records operations on live tensors."""
    return state.recording


def _drive(generator: Generator[Any, Any, Any], enabled: bool) -> Generator[Any, Any, Any]:
    """Run a generator in a mode of its own, which the caller never sees."""
    resume: Callable[[Any], Any] = generator.send
    message: Any = None
    while True:
        with setting(recording=enabled):
            try:
                item = resume(message)
            except StopIteration as end:
                return end.value
            enabled, message = state.recording, None
        try:
            resume, message = generator.send, (yield item)
        except GeneratorExit:
            with setting(recording=enabled):
                generator.close()
            raise
        except BaseException as error:
            resume, message = generator.throw, error


class _Mode:
    """A context manager and decorator. One object may be nested, and used by several threads."""

    enabled: bool

    def __init__(self, *misplaced: Any) -> None:
        if misplaced:
            name = type(self).__name__
            raise TypeError(f"{name} takes no arguments. As a decorator, write @{name}().")
        self._outer: dict[int, list[bool]] = {}

    def __enter__(self) -> None:
        self._outer.setdefault(threading.get_ident(), []).append(state.recording)
        state.recording = self.enabled

    def __exit__(self, *exception: object) -> None:
        # A generator that was suspended inside the block may be finished by another thread.
        outer = self._outer.get(threading.get_ident())
        if outer:
            state.recording = outer.pop()

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        waits = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
        if waits or not callable(function):
            raise TypeError(
                f"{type(self).__name__} decorates plain functions and generators, not "
                f"{function!r}. Use a `with` block, with no `await` inside it."
            )
        enabled = self.enabled

        def plain(*args: Any, **kwargs: Any) -> Any:
            with setting(recording=enabled):
                return function(*args, **kwargs)

        def generating(*args: Any, **kwargs: Any) -> Any:
            return (yield from _drive(function(*args, **kwargs), enabled))

        wrapper = generating if inspect.isgeneratorfunction(function) else plain
        return functools.wraps(function)(wrapper)


class no_grad(_Mode):
    """Record nothing: `with no_grad():`, or `@no_grad()` on a function or generator."""

    enabled = False


class enable_grad(_Mode):
    """Record again inside `no_grad`, as a context manager or a decorator."""

    enabled = True


class set_grad_enabled(_Mode):
    """Set the mode at once. As a context manager or a decorator, for that code only."""

    def __init__(self, mode: bool) -> None:
        super().__init__()
        self.enabled = check_flag(mode, "The mode")
        self._before: bool | None = state.recording
        state.recording = self.enabled

    def _undo_call(self) -> None:
        if self._before is not None:
            state.recording, self._before = self._before, None

    def __enter__(self) -> None:
        self._undo_call()
        super().__enter__()

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        self._undo_call()
        return super().__call__(function)

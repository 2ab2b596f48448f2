"""The functions that rewritten code calls in place of `if`, `for`, `while`, `and` and `or`.

On known values each does what Python would. Most give an `Exit`, or None if no block was left.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from autodiff.core.errors import Noted
from autodiff.core.node import Node, next_serial
from autodiff.numpy_api.convert import as_boolean, as_node
from autodiff.primitives.structure import reshape
from autodiff.tensor import Tensor, wrap
from autodiff.tracing.capture.attempts import (
    MOST_UNROLLED,
    Attempts,
    Strategy,
    TooLongError,
    current,
    tracing,
)
from autodiff.tracing.capture.branches import two_ways
from autodiff.tracing.capture.iterables import ENDLESS, Span, python_iterable, span_of
from autodiff.tracing.capture.loops import capture_loop
from autodiff.tracing.capture.regions import Block
from autodiff.tracing.capture.sites import CodeSite, Exit, Flag, WayOut
from autodiff.tracing.constants import is_unknown
from autodiff.tracing.njit.running import running
from autodiff.tracing.njit.widths import mark

_MOST_IN_A_LOOP, _MOST_EAGER = 300, 50_000
"""Operations to unroll: inside a captured loop, and before compiling pays."""
_FEWEST_STEPS, _FEWEST_WITH_EXITS = 4, 9


def leaving(way: WayOut) -> Exit:
    return Exit({way: True})


def returning(value: Any) -> Exit:
    return Exit({WayOut.RETURN_NONE if value is None else WayOut.RETURN: True}, value)


def _holds(flag: Flag) -> bool:
    return bool(wrap(flag)) if isinstance(flag, Node) else flag


def result(exit: Exit | None) -> Any:
    """The value that the exit returns, or None. If that differs by path, it is a decision."""
    ways = exit.ways if exit else {}
    return exit.value if exit and _holds(ways.get(WayOut.RETURN, False)) else None


def _truth(test: Any) -> Flag:
    return reshape(as_boolean(test), ()) if is_unknown(test) and test.size == 1 else bool(test)


def branch(site: CodeSite, test: Any, first: Block, second: Block) -> Exit | None:
    return two_ways(
        site, _truth(test), lambda taken: first() if taken else second(), [first, second]
    )


def _where_taken(exit: Exit) -> Exit:
    return exit._replace(ways=dict.fromkeys(exit.ways, True)) if len(exit.ways) == 1 else exit


def then(site: CodeSite, exit: Exit | None, rest: Block) -> Exit | None:
    """`rest()`, the statements after a compound one, wherever that did not `exit`."""
    return _unless(site, exit, rest, [rest])


def _unless(site: CodeSite, exit: Exit | None, run: Callable[[], Any], blocks: list[Block]) -> Any:
    if exit is None:
        return run()
    return two_ways(site, exit.is_taken, lambda left: _where_taken(exit) if left else run(), blocks)


def either(site: CodeSite, test: Any, first: Block, second: Block) -> Any:
    """`first() if test else second()`."""

    def run(taken: bool) -> Exit:
        return Exit({WayOut.RETURN: True}, first() if taken else second())

    return result(two_ways(site, _truth(test), run, [first, second]))


def joined(site: CodeSite, is_and: bool, first: Any, second: Block) -> Any:
    """`first and second()`, or `first or second()`."""

    def run(taken: bool) -> Exit:
        return Exit({WayOut.RETURN: True}, second() if taken == is_and else first)

    return result(two_ways(site, _truth(first), run, [second]))


def negated(test: Any) -> Any:
    flag = _truth(test) if tracing() else bool(test)
    return wrap(~flag, True) if isinstance(flag, Node) else not flag


def pass_on_ours() -> None:
    """Starts each bare `except`. Our own errors pass, as they would be raised again anyway."""
    if isinstance(error := sys.exception(), Noted):
        raise error


def writable(array: Any) -> Any:
    """A new array that will be assigned to, as a tensor if its integers need unknown indices."""
    attempts = tracing()
    if attempts is None or type(array) is not np.ndarray or array.dtype.kind not in "ib":
        return array
    if array.dtype.itemsize not in (4, 8) and array.dtype.kind != "b":
        return array
    attempts.has_integer_arrays = True
    return mark(Tensor(array), array.dtype) if attempts.integer_tensors else array


def after_loop(site: CodeSite, exit: Exit | None, otherwise: Block | None = None) -> Exit | None:
    """End a `break`, and run the loop's `else` where there was no exit."""
    if otherwise is None:
        return exit and exit.without(WayOut.BREAK)
    if exit is None:
        return otherwise()

    def run(left: bool) -> Exit | None:
        return _where_taken(exit).without(WayOut.BREAK) if left else otherwise()

    return two_ways(site, exit.is_taken, run, [otherwise])


def _step(body: Block, *item: Any) -> Exit | None:
    exit = body(*item)
    return exit and exit.without(WayOut.CONTINUE)


class _LoopWatcher:
    """Watches a loop that runs as Python's, and starts over if it had better not."""

    def __init__(self, site: CodeSite, length: int | None, obstacle: str = "") -> None:
        self.attempts: Any = current()
        self.site, self.length, self._obstacle = site, length, obstacle
        self._start, self._steps = next_serial(), 0
        self._decisions = self.attempts.explorer.decisions_made if self.attempts else 0

    def capture_instead(self, length: int) -> None:
        """Start over, and capture the loop if it has that many steps. Returns if it cannot be."""
        attempts: Attempts | None = tracing()
        if attempts and not (self._obstacle or attempts.obstacle(self.site)):
            attempts.lengths[self.site] = length
            attempts.start_over(self.site)

    def count_step(self) -> None:
        """Estimate the loop's cost from its steps so far, and capture it if that is high."""
        attempts, self._steps = self.attempts, self._steps + 1
        length = self.length or self._steps
        if attempts is None or length < _FEWEST_STEPS:
            return
        # Asking for a serial uses one up.
        so_far = next_serial() - self._start - self._steps
        operations = so_far * length / self._steps
        if (
            attempts.strategy is Strategy.MAY_COMPILE
            and operations > _MOST_EAGER
            and attempts.can_start_over
        ):
            raise TooLongError
        if attempts.explorer.decisions_made - self._decisions >= _FEWEST_WITH_EXITS:
            self.capture_instead(self.length or 0)
        if attempts.is_traced and operations > (
            _MOST_IN_A_LOOP if attempts.loops else MOST_UNROLLED
        ):
            self.capture_instead(self.length or 0)
            if so_far > MOST_UNROLLED:  # and not before, since the loop may end early
                reason = self._obstacle or attempts.obstacle(self.site)
                attempts.note_unrolled(self.site.filename, self.site.line, reason)
                self.attempts = None


def _is_captured(site: CodeSite, length: float) -> Attempts | None:
    attempts = tracing()
    is_long = attempts and site in attempts.lengths and length >= attempts.lengths[site]
    return attempts if attempts and is_long and not attempts.obstacle(site) else None


def _capture_for(attempts: Attempts, site: CodeSite, span: Span, body: Block) -> Exit | None:
    start, stop, step = span.bounds

    def capture(first: Any) -> Exit | None:
        def one_step(scope: Any) -> Exit | None:
            return _step(body, span.item(wrap(scope.index, running.call is None)))

        return capture_loop(attempts, site, [body], one_step, [*map(as_node, (first, stop, step))])

    if site not in attempts.peeled or not span.length:
        return capture(start)
    return _unless(site, _step(body, span.item(start)), lambda: capture(start + step), [body])


def for_loop(site: CodeSite, iterable: Any, body: Block) -> Exit | None:
    """`for item in iterable: body(item)`, unrolled unless an earlier run chose to capture it."""
    span = span_of(iterable)
    length = len(iterable) if type(iterable) in (list, tuple) else span and span.length
    if span and length == ENDLESS:
        length = None
    elif span and length is None and (attempts := tracing()):
        attempts.lengths.setdefault(site, ENDLESS)
    if span and (attempts := _is_captured(site, np.inf if length is None else length)):
        return _capture_for(attempts, site, span, body)
    obstacle = "" if span else "it runs over something other than a range or an array"
    unrolling, exit = _LoopWatcher(site, length, obstacle), None
    items: Iterator[Any] = python_iterable(iterable)
    for item in items:
        exit = _unless(site, exit, functools.partial(_step, body, item), [body])
        if exit and exit.is_taken is not True:
            if (length or ENDLESS) >= _FEWEST_WITH_EXITS:
                unrolling.capture_instead(_FEWEST_WITH_EXITS)
            # An iterator must not be asked for more items than Python would ask for.
            exit = exit if length else _decided(exit)
        if exit and exit.is_taken is True:
            break
        unrolling.count_step()
    return exit


def _decided(exit: Exit) -> Exit | None:
    """The one way out that is taken. An unknown flag becomes a decision of the whole path."""
    return next((Exit({way: True}, exit.value) for way, x in exit.ways.items() if _holds(x)), None)


def while_loop(site: CodeSite, test: Block, body: Block) -> Exit | None:
    """`while test(): body()`, unrolled until its test is unknown or it proves long."""

    def holds() -> Flag:
        return _truth(result(test()))

    def go_on() -> Exit | None:
        flag = holds()
        return None if flag is True else Exit({WayOut.END: True if flag is False else ~flag})

    def one_step(scope: Any) -> Exit | None:
        return _unless(site, _step(body), go_on, [test])

    def capture() -> Exit | None:
        if (flag := holds()) is False:
            return None
        running = flag if isinstance(flag, Node) else as_node(True)
        exit = capture_loop(attempts, site, [test, body], one_step, running=running)  # type: ignore[arg-type]
        return exit and exit.without(WayOut.END)

    if attempts := _is_captured(site, 0):
        if site not in attempts.peeled:
            return capture()

        def peeled(taken: bool) -> Exit | None:
            return _unless(site, _step(body), capture, [test, body]) if taken else None

        return two_ways(site, holds(), peeled, [test, body])
    unrolling = _LoopWatcher(site, None)
    while True:
        if isinstance(flag := holds(), Node):
            unrolling.capture_instead(0)
        if not _holds(flag):
            return None
        if (exit := _step(body)) and exit.is_taken is not True:
            unrolling.capture_instead(0)
        if exit and (exit := _decided(exit)):
            return exit
        unrolling.count_step()

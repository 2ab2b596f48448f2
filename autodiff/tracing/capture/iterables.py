"""What a `for` runs over, described so that an unknown index can pick its item."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from autodiff.numpy_api.convert import as_node
from autodiff.tensor import Tensor, wrap
from autodiff.tracing.capture.attempts import tracing
from autodiff.tracing.capture.selections import Selection
from autodiff.tracing.njit.operators import store
from autodiff.tracing.njit.running import running

_EXACT = (np.float64, np.float32, np.int64, np.int32, np.uint32, np.bool_)
"""Narrower integers would wrap, and their tensors would not."""


class Span(NamedTuple):
    """`item(i)` for each `i` in `range(*bounds)`."""

    bounds: tuple[Any, Any, Any]
    item: Callable[[Any], Any]
    plain: Callable[[], Any]
    """Gives Python's own iterable."""

    @property
    def length(self) -> int | None:
        return None if any(map(is_unknown, self.bounds)) else len(range(*self.bounds))

    def nth(self, position: Any) -> Any:
        start, _, step = self.bounds
        return self.item(position if (start, step) == (0, 1) else start + step * position)


def is_unknown(x: Any) -> bool:
    return isinstance(x, Tensor) and x.node.scope is not None


def _holds_unknown(key: Any) -> bool:
    parts = key if isinstance(key, tuple) else (key,)
    return any(is_unknown(x.start if isinstance(x, slice) else x) for x in parts)


class _Indexable(NamedTuple):
    """An array or a list of numbers, which takes an unknown index or mask."""

    entries: Any

    def __getitem__(self, key: Any) -> Any:
        attempts, entries = tracing(), self.entries
        if attempts is None or not _holds_unknown(key):
            return entries[key]
        is_mask = isinstance(key, Tensor) and key.dtype.kind == "b" and key.shape
        if is_mask and key.shape == getattr(entries, "shape", None):
            return Selection(entries, key.node)
        if type(entries) is Tensor:
            return entries[key]
        if type(entries) is not np.ndarray:
            kinds = {x.dtype if isinstance(x, Tensor) and not x.shape else type(x) for x in entries}
            if len(kinds) != 1 or not kinds.isdisjoint([Tensor, list, tuple, str, np.ndarray]):
                return entries[key]
            is_weak = type(entries[0]) in (float, int) or getattr(entries[0], "weak", False)
            return wrap(wrap(as_node(entries))[key].node, is_weak)
        if entries.dtype not in _EXACT:
            return entries[key]
        # An open loop would notice a change to the array.
        known = attempts.arrays if attempts.loops else {}
        if id(entries) not in known:
            known[id(entries)] = entries, as_node(entries)
        found = wrap(known[id(entries)][1])[key]
        return np.broadcast_to(found, found.shape) if found.shape else found  # read-only

    def __setitem__(self, key: Any, value: Any) -> None:
        if running.call is None:
            self.entries[key] = value
        else:
            store(value, self.entries, key)


def indexable(x: Any) -> Any:
    return _Indexable(x) if type(x) in (np.ndarray, Tensor, list, tuple) else x


def span_of(iterable: Any) -> Span | None:
    if isinstance(iterable, Span):
        return iterable
    if type(iterable) is range:
        return Span((iterable.start, iterable.stop, iterable.step), lambda i: i, lambda: iterable)
    if type(iterable) in (Tensor, np.ndarray) and iterable.shape:
        return Span((0, len(iterable), 1), indexable(iterable).__getitem__, lambda: iterable)
    return None


def plain(iterable: Any) -> Any:
    return iterable.plain() if isinstance(iterable, Span) else iterable


def steps(function: Any, *arguments: Any) -> Any:
    """A call of `range`, `enumerate`, `zip` or `reversed` at the head of a `for`."""

    def call() -> Iterator[Any]:
        return function(*map(plain, arguments))

    if function is range and any(map(is_unknown, arguments)) and len(arguments) <= 3:
        bounds: Sequence[Any] = (0, *arguments) if len(arguments) == 1 else arguments
        if all(as_node(x).spec == ((), np.int64) for x in bounds):
            return Span((*bounds, 1)[:3], lambda i: i, call)  # type: ignore[arg-type]
    spans = [*map(span_of, arguments[: 1 if function is enumerate else None])]
    known = [span for span in spans if span and span.length is not None]
    if function not in (enumerate, zip, reversed) or not 0 < len(known) == len(spans):
        return call()
    length, first = min(span.length or 0 for span in known), known[0]
    if function is zip:
        return Span((0, length, 1), lambda i: tuple(span.nth(i) for span in known), call)
    if function is reversed:
        return Span((length - 1, -1, -1), first.nth, call)
    return Span((0, length, 1), lambda i: (sum(arguments[1:], i), first.nth(i)), call)

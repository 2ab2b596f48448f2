"""What a `for` runs over, described so that an unknown index can pick its item."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from autodiff.numpy_api.convert import as_node, is_weak
from autodiff.tensor import Tensor, wrap
from autodiff.tracing.capture.attempts import Attempts, tracing
from autodiff.tracing.capture.regions import is_scalar
from autodiff.tracing.capture.selections import Selection
from autodiff.tracing.constants import is_unknown
from autodiff.tracing.njit.operators import store
from autodiff.tracing.njit.running import running

_EXACT = (np.float64, np.float32, np.int64, np.int32, np.uint32, np.bool_)
"""Narrower integers would wrap, and their tensors would not."""
_FLOATS = {int, float, np.float64, np.dtype(np.float64)}
_COMBINING = (enumerate, zip, reversed, np.ndindex, itertools.product)
_LONGEST_ROW = 32
ENDLESS = 1 << 61
"""The length of `itertools.count()`."""


class Span(NamedTuple):
    """An iterable as `item(i)` for each `i` in `range(*bounds)`. Both may be unknown."""

    bounds: tuple[Any, Any, Any]
    item: Callable[[Any], Any]
    plain: Callable[[], Any]
    """Gives Python's own iterable."""

    @property
    def length(self) -> int | None:
        return None if any(map(is_unknown, self.bounds)) else len(range(*self.bounds))

    @property
    def count(self) -> Any:
        """The length, which may be a tensor."""
        start, stop, step = self.bounds
        return np.maximum(-((start - stop) // step), 0) if self.length is None else self.length

    def nth(self, position: Any) -> Any:
        start, _, step = self.bounds
        is_plain = [*map(type, (start, step))] == [int, int] and (start, step) == (0, 1)
        return self.item(position if is_plain else start + step * position)


def _holds_unknown(key: Any) -> bool:
    parts = key if isinstance(key, tuple) else (key,)
    return any(is_unknown(x.start if isinstance(x, slice) else x) for x in parts)


def _is_table(entries: Sequence[Any]) -> bool:
    """Whether a list holds numbers that one dtype can stand for, or short rows of such columns."""
    kinds = {x.dtype if isinstance(x, Tensor) and not x.shape else type(x) for x in entries}
    if kinds in ({list}, {tuple}):
        first, *others = set(map(len, entries))
        columns = zip(*entries, strict=True)
        return not others and first <= _LONGEST_ROW and all(map(_is_table, columns))
    return (len(kinds) == 1 or len(kinds) > 1 > len(kinds - _FLOATS)) and all(
        map(is_scalar, entries)
    )


def _picked(attempts: Attempts, table: Sequence[Any], index: Tensor) -> Any:
    """`table[index]`. A row is a new list or tuple, so a write to it would be lost."""
    if type(table[0]) not in (list, tuple):
        return wrap(wrap(as_node(table))[index].node, all(map(is_weak, table)))
    row = [_picked(attempts, column, index) for column in zip(*table, strict=True)]
    if type(table[0]) is tuple:
        return tuple(row)
    attempts.rows.append((row, row.copy()))
    return row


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
            is_picked = is_unknown(key) and _is_table(entries)
            return _picked(attempts, entries, key) if is_picked else entries[key]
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
    """The iterable as a `Span`, or None if an unknown index cannot pick its items."""
    if isinstance(iterable, Span):
        return iterable
    if type(iterable) is range:
        return Span((iterable.start, iterable.stop, iterable.step), lambda i: i, lambda: iterable)
    is_array = type(iterable) in (Tensor, np.ndarray) and iterable.shape
    if is_array or (type(iterable) in (list, tuple) and _is_table(iterable)):
        return Span((0, len(iterable), 1), indexable(iterable).__getitem__, lambda: iterable)
    return None


def python_iterable(iterable: Any) -> Any:
    return iterable.plain() if isinstance(iterable, Span) else iterable


def sliced(array: Any, start: Any, stop: Any) -> Any:
    """`array[start:stop]` at the head of a `for`, where the bounds may be unknown."""

    def call() -> Any:
        return indexable(array)[start:stop]

    # A list's slice is a copy, which later writes do not reach.
    entries = array.copy() if type(array) is list and tracing() else array
    whole = span_of(entries) if is_unknown(start) or is_unknown(stop) else None
    if whole is None or any(as_node(x).dtype.kind != "i" for x in (start, stop) if x is not None):
        return call()
    length = len(array)

    def inside(bound: Any, default: int) -> Any:
        at: Any = wrap(as_node(default if bound is None else bound)).astype(np.int64)
        at = np.clip(np.where(at < 0, at + length, at), 0, length)
        return wrap(at.node) if is_unknown(at) else int(at)

    return Span((inside(start, 0), inside(stop, length), 1), whole.item, call)


def _as_now(iterable: Any) -> Any:
    """A copy for `itertools.product`, which reads all its items before the first step."""
    if type(iterable) is list or (type(iterable) in (Tensor, np.ndarray) and iterable.ndim == 1):
        return iterable.copy()
    return None if isinstance(iterable, Span) else iterable


def _grid(axes: Sequence[Span], call: Callable[[], Any]) -> Span:
    """All combinations of the axes' items, the last varying fastest."""
    lengths = [axis.length or 0 for axis in axes]

    def item(i: Any) -> tuple[Any, ...]:
        strides = (math.prod(lengths[at + 1 :]) for at in range(len(axes)))
        return tuple(x.nth(i // stride % x.length) for x, stride in zip(axes, strides, strict=True))

    return Span((0, math.prod(lengths), 1), item, call)


def steps(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """A call of `range`, `enumerate`, `zip` or the like, at the head of a `for`."""

    def call() -> Iterator[Any]:
        return function(*map(python_iterable, arguments), **keywords)

    if keywords and (function, *keywords) not in ((zip, "strict"), (enumerate, "start")):
        return call()
    if function is range and any(map(is_unknown, arguments)) and len(arguments) <= 3:
        bounds: Sequence[Any] = (0, *arguments) if len(arguments) == 1 else arguments
        if all(as_node(x).spec == ((), np.int64) for x in bounds):
            return Span((*bounds, 1)[:3], lambda i: i, call)  # type: ignore[arg-type]
    if function is itertools.count and len(arguments) < 2 and set(map(type, arguments)) <= {int}:
        return Span((sum(arguments), sum(arguments) + ENDLESS, 1), lambda i: i, call)
    iterables = arguments[: 1 if function is enumerate else None]
    if function is itertools.product:
        iterables = tuple(map(_as_now, arguments))
    if function is np.ndindex:
        shape = arguments[0] if [*map(type, arguments)] == [tuple] else arguments
        iterables = tuple(range(n) if isinstance(n, int) and n >= 0 else None for n in shape)
    spans = [*map(span_of, iterables)]
    known = [span for span in spans if span]
    if function not in _COMBINING or not 0 < len(known) == len(spans):
        return call()
    if function in (np.ndindex, itertools.product):
        return call() if any(x.length is None for x in known) else _grid(known, call)
    counts, first = [span.count for span in known], known[0]
    length = functools.reduce(np.minimum if any(map(is_unknown, counts)) else min, counts)
    if keywords.get("strict") and (is_unknown(length) or len(set(counts)) > 1):
        return call()
    if function is zip:
        return Span((0, length, 1), lambda i: tuple(span.nth(i) for span in known), call)
    if function is reversed:
        return Span((length - 1, -1, -1), first.nth, call)
    start = [*arguments[1:], *keywords.values()]
    return Span((0, length, 1), lambda i: (sum(start, i), first.nth(i)), call)

"""Arguments that share memory, as in `f(a, a[1:])`, where a write to one shows in the other.

A transform copies each argument, so it passes such writes on by hand, or raises where it cannot.
"""

from __future__ import annotations

import itertools
import sys
import traceback
import warnings
from collections.abc import Sequence
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from autodiff.core import trees
from autodiff.core.caller_bytecode import variables_to_come
from autodiff.core.errors import TraceError, is_library, user_line, user_stacklevel
from autodiff.core.node import Node, Shape
from autodiff.tensor.contents import Contents
from autodiff.tensor.layout import Spacing, offset_in
from autodiff.tensor.storage import Storage


class Overlap(NamedTuple):
    """Two positions whose arguments share memory."""

    one: int
    other: int
    steps: tuple[Shape, Shape] | None = None
    """For each, its first entry's address and its strides. None if entries cannot be matched."""


class Overlapping(Storage):
    """The storage of an argument that shares memory with others, its `twins`."""

    __slots__ = ("_height", "_targets", "_written", "outdated_at", "twins", "unlent")

    def __init__(self, node: Node, spacing: Spacing) -> None:
        super().__init__(node, spacing=spacing)
        self.twins: dict[Overlapping, tuple[Shape, Shape] | None] = {}
        """The others, with the steps of this one and of that one. Without, a write outdates it."""
        self.unlent: list[Any] = []
        """Those that the function got as they are, which no write can reach."""
        self.outdated_at = ""
        self._height = len(_user_frames())
        self._targets: dict[Overlapping, np.ndarray] = {}
        self._written: Any = ...

    def read(self) -> Node:
        if self.outdated_at:
            raise TraceError(_complaint(self.outdated_at))
        return super().read()

    def check_writable(self) -> None:
        super().check_writable()
        if self.outdated_at:
            raise TraceError(_complaint(self.outdated_at))

    def write_layout(self, layout: np.ndarray, value: Node) -> None:
        self._written = self.positions(layout)
        super().write_layout(layout, value)

    def write_positions(self, positions: Any, value: Node) -> None:
        self._written = positions
        super().write_positions(positions, value)

    def _changed(self) -> None:
        super()._changed()
        written, self._written = self._written, ...
        if written is None:  # it came from a twin, which tells the others itself
            return
        if self.unlent:
            self._require_unread()
        for twin, steps in self.twins.items():
            if steps is not None:
                self._pass_on(twin, steps, self.places() if written is ... else written)
            elif not twin.outdated_at:
                twin.reset(twin.read())
                twin.outdated_at = user_line()

    def _pass_on(self, twin: Overlapping, steps: tuple[Shape, Shape], written: Any) -> None:
        if twin not in self._targets:
            own, its = map(addresses, (self.shape, twin.shape), steps)
            _, sources, targets = np.intersect1d(own, its, return_indices=True)
            self._targets[twin] = np.full(own.size, -1)
            self._targets[twin][sources] = targets
        sources = np.unique(written)
        sources = sources[self._targets[twin][sources] >= 0]
        if sources.size:
            twin._written = None
            Storage.write_positions(
                twin, self._targets[twin][sources], self.read_positions(sources)
            )

    def _require_unread(self) -> None:
        """Raise if the code still to run reads an overlapping argument that stayed plain.

        Reads of a plain array leave no trace, so its bytecode is searched.
        """
        frames = _user_frames()
        for frame in frames[: len(frames) - self._height]:
            for name, is_repeat in variables_to_come(frame.f_code, frame.f_lasti).items():
                if self._is_unlent(frame.f_locals.get(name)):
                    if not is_repeat:
                        raise TraceError(_complaint(user_line()))
                    # The next turn of a loop mostly reads other entries.
                    warnings.warn(_complaint(user_line()), RuntimeWarning, user_stacklevel())

    def _is_unlent(self, value: Any) -> bool:
        for x, other in itertools.product(trees.flatten(value)[0], self.unlent):
            if isinstance(x, Contents) and not isinstance(other, Contents):
                # `traceable` has made a constant tensor of it.
                node = x.node if x._link is None else x._link.storage.node
                if not node.live and np.array_equal(node.value, other):
                    return True
            elif _owner(x) is _owner(other) and np.shares_memory(x, other):
                return True
        return False


def _user_frames() -> list[FrameType]:
    return [frame for frame, _ in traceback.walk_stack(sys._getframe(1)) if not is_library(frame)]


def addresses(shape: Shape, steps: Shape) -> np.ndarray:
    """Of all entries in C's order, from the first one's address and the strides."""
    return steps[0] + np.tensordot(steps[1:], np.indices(shape), 1).ravel()


def _complaint(line: str) -> str:
    return (
        f"{line}: this writes to an argument that shares memory with another, which would not see "
        "the write, as a transform copies its arguments. Pass a .copy() for one of them, or pass "
        "one array and take the views inside."
    )


def memory_of(leaf: Any) -> np.ndarray | None:
    """An array itself, or the layout of a tensor that has one."""
    if isinstance(leaf, np.ndarray):
        return leaf
    return leaf._link.layout if isinstance(leaf, Contents) and leaf._link is not None else None


def _owner(leaf: Any) -> Any:
    """An object that is the same for any two arrays or tensors that may share memory."""
    if isinstance(leaf, Contents):
        if leaf._link is None:
            return leaf if leaf.shape else None
        storage = leaf._link.storage
        return Overlapping if isinstance(storage, Overlapping) else storage
    if not isinstance(leaf, np.ndarray):
        return None
    while (base := getattr(leaf, "base", None)) is not None:
        leaf = base
    return leaf


def _overlap(leaves: Sequence[Any], one: int, other: int, whole: bool) -> Overlap | None:
    a, b = leaves[one], leaves[other]
    if _owner(a) is Overlapping and b._link.storage in a._link.storage.twins:
        is_whole = whole and a._link is a._link.storage
        return Overlap(one, other, a._link.twins.get(b._link) if is_whole else None)
    if not np.shares_memory(a, b):
        return None
    first, second = (x._layout() if isinstance(x, Contents) else x for x in (a, b))
    offset, strides = offset_in(first, second), (*first.strides, *second.strides)
    is_aligned = a.dtype == b.dtype and not any(x % first.itemsize for x in (offset, *strides))
    if not (whole and is_aligned and _is_distinct(first) and _is_distinct(second)):
        return Overlap(one, other)
    return Overlap(one, other, ((0, *first.strides), (offset, *second.strides)))


def _is_distinct(array: np.ndarray) -> bool:
    """Whether no entry shows twice, as it may in a broadcast or in sliding windows."""
    span = 1
    for stride, length in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if length > 1 and stride < span:
            return False
        span += stride * (length - 1)
    return True


def overlaps_among(leaves: Sequence[Any], whole: bool = True) -> tuple[Overlap, ...]:
    """Each pair of arrays or tensors that share memory.

    Entries are matched up only if the function gets them `whole`, and not by samples or steps.
    """
    if len(leaves) < 2:
        return ()
    if len(leaves) == len({id(x) for x in leaves if type(x) is np.ndarray and x.base is None}):
        return ()
    groups: dict[int, list[int]] = {}
    for position, leaf in enumerate(leaves):
        if (owner := _owner(leaf)) is not None:
            groups.setdefault(id(owner), []).append(position)
    pairs = [pair for group in groups.values() for pair in itertools.combinations(group, 2)]
    return tuple(filter(None, [_overlap(leaves, *pair, whole) for pair in pairs]))

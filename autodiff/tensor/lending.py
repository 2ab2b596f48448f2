"""The tensors that stand for a caller's arrays inside a transform: their layouts and overlaps.

Each is a copy, so a write to one would not reach another that shares its memory outside.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from autodiff.core.errors import TraceError, user_line
from autodiff.core.handle import wrap
from autodiff.core.node import Node, next_serial
from autodiff.numpy_api.convert import as_node
from autodiff.tensor.calls import lay_out
from autodiff.tensor.contents import Contents
from autodiff.tensor.journal import journal
from autodiff.tensor.layout import Spacing, is_permuted, offset_in, spacing_of
from autodiff.tensor.storage import Storage, View

_REMEDY = "Pass a .copy() for one of them, or pass one array and take the views inside."


class Arrangement(NamedTuple):
    """How arguments lie in memory. Without entries, they are apart and in C's order."""

    spacings: tuple[tuple[int, Spacing], ...] = ()
    overlaps: tuple[tuple[int, int], ...] = ()


APART = Arrangement()


class _Overlapping(Storage):
    """An argument that shares memory with others. A write to it leaves them out of date."""

    __slots__ = ("outdated_at", "twins")

    def __init__(self, node: Node, spacing: Spacing) -> None:
        super().__init__(node, spacing=spacing)
        self.twins: list[_Overlapping | None] = []
        """None stands for an argument that the function got as it is, whose reads are unseen."""
        self.outdated_at = ""

    def read(self) -> Node:
        if self.outdated_at:
            raise _refusal(self.outdated_at)
        return super().read()

    def check_writable(self) -> None:
        super().check_writable()
        if self.outdated_at or None in self.twins:
            raise _refusal(self.outdated_at or user_line())

    def _changed(self) -> None:
        super()._changed()
        for twin in self.twins:
            if twin is not None and not twin.outdated_at:
                twin.reset(twin.read())
                twin.outdated_at = user_line()


def _refusal(line: str) -> TraceError:
    return TraceError(
        f"{line}: this writes to an argument that shares memory with another, which would not see "
        f"the write, as a transform copies its arguments. {_REMEDY}"
    )


def _memory(leaf: Any) -> np.ndarray | None:
    if isinstance(leaf, np.ndarray):
        return leaf
    return leaf._link.layout if isinstance(leaf, Contents) and leaf._link is not None else None


def _owner(leaf: Any) -> Any:
    """An object that is the same for any two arrays or tensors that may share memory."""
    if isinstance(leaf, Contents):
        if leaf._link is None:
            return leaf if leaf.shape else None
        storage = leaf._link.storage
        return _Overlapping if isinstance(storage, _Overlapping) else storage
    if not isinstance(leaf, np.ndarray):
        return None
    while (base := getattr(leaf, "base", None)) is not None:
        leaf = base
    return leaf


def spacing_in(leaf: Any, axis: int | None = None) -> Spacing:
    """The spacing of an array or a tensor, or of its slices along `axis`."""
    if axis is not None and isinstance(leaf, Contents):
        leaf = leaf._layout()
    array = _memory(leaf)
    if array is None or (not axis and array.flags.c_contiguous):
        return None
    shape, strides = array.shape, array.strides
    if axis is not None:
        shape, strides = (each[:axis] + each[axis + 1 :] for each in (shape, strides))
    return spacing_of(shape, strides, array.itemsize)


def spacing_of_copy(data: Any) -> Spacing:
    """A copy keeps the order of the axes, and has no gaps."""
    array = _memory(data)
    if array is None or not is_permuted(array) or 0 in array.strides:
        return None
    return tuple((axis, False) for axis, _ in spacing_in(array) or ())


def _overlap(a: Any, b: Any) -> bool:
    if _owner(a) is _Overlapping and b._link.storage in a._link.storage.twins:
        return True
    return bool(np.shares_memory(a, b))


def overlaps_among(leaves: Sequence[Any]) -> tuple[tuple[int, int], ...]:
    """The pairs of positions whose arrays or tensors share memory."""
    if len(leaves) < 2:
        return ()
    groups: dict[int, list[int]] = {}
    for position, leaf in enumerate(leaves):
        if (owner := _owner(leaf)) is not None:
            groups.setdefault(id(owner), []).append(position)
    pairs = [pair for group in groups.values() for pair in itertools.combinations(group, 2)]
    return tuple(pair for pair in pairs if _overlap(leaves[pair[0]], leaves[pair[1]]))


def arrangement_of(leaves: Sequence[Any], axes: Sequence[int | None] = ()) -> Arrangement:
    """Of the leaves, or of their slices along `axes` where those are given."""
    spacings = []
    for position, leaf in enumerate(leaves):
        if spacing := spacing_in(leaf, axes[position] if axes else None):
            spacings.append((position, spacing))
    return Arrangement(tuple(spacings), overlaps_among(leaves))


def arrange(tensors: Sequence[Any], arrangement: Arrangement) -> Sequence[Any]:
    """New tensors, now arranged so. A position that has None, or lies beyond them, is not lent."""
    if journal.lent is not None:
        journal.lent += [x for x in tensors if x is not None]
    if arrangement == APART:
        return tensors
    lent = {at: x for at, x in enumerate(tensors) if x is not None and x.shape}
    spacings = dict(arrangement.spacings)
    for at in lent.keys() & spacings.keys():
        lay_out(lent[at], spacings[at])
    shared = lent.keys() & set(itertools.chain(*arrangement.overlaps))
    storages = {at: _Overlapping(lent[at].node, spacings.get(at)) for at in shared}
    for at, storage in storages.items():
        lent[at]._node, lent[at]._link = None, storage
    for pair in arrangement.overlaps:
        for one, other in (pair, pair[::-1]):
            if one in storages:
                storages[one].twins.append(storages.get(other))
    return tensors


def claim(tensors: Iterable[Any]) -> None:
    """Mark new tensors that hold older nodes as the running body's own, and not captured."""
    for tensor in tensors:
        if tensor.shape:
            tensor._linked().storage.birth = next_serial()


def as_view_of(tensor: Any, copy: np.ndarray, result: Any) -> Any:
    """What plain code gave for a C-ordered `copy` of the tensor: a view of it, if it gave one."""
    if not (isinstance(result, np.ndarray) and np.shares_memory(result, copy)):
        return result
    link, width = tensor._linked(), copy.itemsize
    if result.dtype != copy.dtype or not link.layout.flags.c_contiguous:
        # Read-only, since a write could not reach the tensor.
        held: Any = wrap(as_node(result)) if result.dtype == copy.dtype else result
        return np.broadcast_to(held, result.shape)
    strides = [stride // width for stride in result.strides]
    start = offset_in(copy, result) // width
    layout = np.ndarray(result.shape, np.bool_, link.layout, start, strides)
    layout.flags.writeable &= result.flags.writeable
    view: Any = wrap(link.storage.node)
    view._node, view._link = None, View(link, layout, None)
    return view


def is_written(tensor: Any) -> bool:
    return tensor._link is not None and tensor._link.storage.version > 0


@dataclass
class Dependence:
    """What a trace depends on in the arrangement of its arguments. For most, nothing."""

    on_spacings: bool = False
    on_overlaps: bool = False

    def __bool__(self) -> bool:
        return self.on_spacings or self.on_overlaps

    def of(self, leaves: Sequence[Any]) -> Arrangement:
        """As much of the leaves' arrangement as matters."""
        if self.on_spacings:
            return arrangement_of(leaves)
        return Arrangement((), overlaps_among(leaves)) if self.on_overlaps else APART


@contextmanager
def lending(tensors: Sequence[Any], arrangement: Arrangement) -> Iterator[Dependence]:
    """Arrange the inputs of a trace. What the trace depends on is known when the block ends."""
    arrange(tensors, arrangement)
    before, outer, dependence = journal.reshaped, journal.lent, Dependence()
    reshaped: list[tuple[Storage, int]] = []
    lent: list[Any] = []
    journal.reshaped, journal.lent = reshaped, lent
    try:
        yield dependence
    finally:
        journal.reshaped, journal.lent = before, outer
    dependence.on_spacings = any(storage.version != then for storage, then in reshaped)
    dependence.on_overlaps = len(tensors) > 1 and any(map(is_written, [*tensors, *lent]))
    if before is not None and outer is not None:
        before += reshaped
        outer += [*tensors, *lent]

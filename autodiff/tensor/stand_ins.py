"""Gives the tensors that a transform passes to a function the layouts of the caller's arrays.

Whether `reshape` gives a view, and whether a write to one argument shows in another, depend on how
arrays lie in memory. `arrangement_of` reads that off the caller's, and `arrange` copies it.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from autodiff.core.handle import wrap
from autodiff.core.node import next_serial
from autodiff.numpy_api.convert import as_node
from autodiff.tensor.contents import Contents
from autodiff.tensor.dispatch import lay_out, point_at
from autodiff.tensor.journal import journal
from autodiff.tensor.layout import Spacing, is_permuted, offset_in, spacing_of
from autodiff.tensor.overlaps import Overlap, Overlapping, memory_of, overlaps_among
from autodiff.tensor.storage import Storage, StorageView


class Arrangement(NamedTuple):
    """How arguments lie in memory. Without entries, they are apart and in C's order."""

    spacings: tuple[tuple[int, Spacing], ...] = ()
    """A 0-d array has an empty one, since unlike a scalar it can be written to."""
    overlaps: tuple[Overlap, ...] = ()


APART = Arrangement()


def spacing_in(leaf: Any, axis: int | None = None) -> Spacing:
    """The spacing of an array or a tensor, or of its slices along `axis`."""
    if axis is not None and isinstance(leaf, Contents):
        leaf = leaf._layout()
    array = memory_of(leaf)
    if array is None or (not axis and array.flags.c_contiguous):
        return None
    shape, strides = array.shape, array.strides
    if axis is not None:
        shape, strides = (each[:axis] + each[axis + 1 :] for each in (shape, strides))
    return spacing_of(shape, strides, array.itemsize)


def spacing_of_copy(data: Any) -> Spacing:
    """The spacing of a copy of `data`, which keeps the order of the axes but no gaps."""
    array = memory_of(data)
    if array is None or not is_permuted(array) or 0 in array.strides:
        return None
    return tuple((axis, False) for axis, _ in spacing_in(array) or ())


def arrangement_of(leaves: Sequence[Any], axes: Sequence[int | None] = ()) -> Arrangement:
    """How the leaves lie in memory, or their slices along `axes` where those are given."""
    spacings: list[tuple[int, Spacing]] = []
    for position, leaf in enumerate(leaves):
        axis, kind = axes[position] if axes else None, type(leaf)
        if kind is np.ndarray and not leaf.ndim:
            spacings.append((position, ()))
        elif kind is float or (kind is np.ndarray and not axis and leaf.flags.c_contiguous):
            continue
        elif spacing := spacing_in(leaf, axis):
            spacings.append((position, spacing))
    return Arrangement(tuple(spacings), overlaps_among(leaves, not axes))


def arrange(
    tensors: Sequence[Any], arrangement: Arrangement, leaves: Sequence[Any] = ()
) -> Sequence[Any]:
    """Lay the new tensors out as `arrangement` says, and return them.

    Where `tensors` has None, or has ended, the function gets the entry of `leaves` as it is.
    """
    if journal.lent is not None:
        journal.lent += [x for x in tensors if x is not None]
    if arrangement == APART:
        return tensors
    spacings = dict(arrangement.spacings)
    lent = {at: x for at, x in enumerate(tensors) if x is not None and (x.shape or at in spacings)}
    for at in lent.keys() & spacings.keys():
        lay_out(lent[at], spacings[at])
    shared = lent.keys() & {at for overlap in arrangement.overlaps for at in overlap[:2]}
    storages = {at: Overlapping(lent[at].node, spacings.get(at)) for at in shared}
    for at, storage in storages.items():
        point_at(lent[at], storage)
    for a, b, steps in arrangement.overlaps:
        if a in storages and b in storages and lent[a].dtype != lent[b].dtype:
            steps = None
        for one, other, own in (a, b, steps), (b, a, steps and (steps[1], steps[0])):
            if one in storages and other in storages:
                storages[one].twins[storages[other]] = own
            elif one in storages and other < len(leaves):
                storages[one].unlent.append(leaves[other])
    return tensors


def claim(tensors: Iterable[Any]) -> None:
    """Mark new tensors as made by the running body, so that writes to them are not journalled."""
    for tensor in tensors:
        if tensor._is_mutable():
            tensor._linked().storage.birth = next_serial()


def as_view_of(tensor: Any, copy: np.ndarray, result: Any) -> Any:
    """`result`, which plain code made of a C-ordered `copy` of the tensor.

    If it is a view of that copy, the same view of the tensor is returned instead.
    """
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
    return point_at(wrap(link.storage.node), StorageView(link, layout, None))


def is_written(tensor: Any) -> bool:
    return tensor._link is not None and tensor._link.storage.version > 0


@dataclass
class Dependence:
    """Whether a trace depends on its arguments' layouts, or on their overlaps. Most do not."""

    on_spacings: bool = False
    on_overlaps: bool = False

    def __bool__(self) -> bool:
        return self.on_spacings or self.on_overlaps

    def of(self, leaves: Sequence[Any]) -> Arrangement:
        """The part of the leaves' arrangement on which the trace depends."""
        if self.on_spacings:
            return arrangement_of(leaves)
        overlaps = self.on_overlaps and overlaps_among(leaves)
        return Arrangement((), overlaps) if overlaps else APART


@contextmanager
def lending(tensors: Sequence[Any], arrangement: Arrangement) -> Iterator[Dependence]:
    """Arrange a trace's input tensors. Gives a `Dependence`, filled in when the block ends."""
    arrange(tensors, arrangement)
    before, outer, dependence = journal.reshaped, journal.lent, Dependence()
    reshaped: list[tuple[Storage, int]] = []
    lent: list[Any] = []
    with journal.setting(reshaped=reshaped, lent=lent):
        yield dependence
    dependence.on_spacings = any(storage.version != then for storage, then in reshaped)
    dependence.on_overlaps = len(tensors) > 1 and any(map(is_written, [*tensors, *lent]))
    if before is not None and outer is not None:
        before += reshaped
        outer += [*tensors, *lent]

"""Collects small writes to an array, so that n of them cost O(n) and not n copies of it."""

from __future__ import annotations

from typing import Any

import numpy as np

from autodiff.core.node import Node, constant
from autodiff.core.primitive import fast_path
from autodiff.core.state import setting
from autodiff.primitives.identity import identity
from autodiff.primitives.indexing import take
from autodiff.primitives.slicing import Slicer, concat, stack_scalars, take_range
from autodiff.primitives.structure import flat, reshape

renew = fast_path(identity, 1)


class WriteQueue:
    """An array as a list of `pieces`: its old node, and each value written since.

    For each entry, `owners` says which piece holds it now, and `offsets` where in that piece.
    """

    def __init__(self, base: Node) -> None:
        self.shape = base.shape
        self.pieces = [base]
        self.owners = np.zeros(base.size, np.int64)
        self.offsets = np.arange(base.size)
        self.was_read = False
        self._reader = Slicer(base)

    def write(self, positions: Any, value: Node) -> None:
        """`value` has the shape of `positions`. Of repeated positions, the last wins."""
        if value.shape:
            positions = positions.ravel()
            self.offsets[positions] = np.arange(positions.size)
        else:
            self.offsets[positions] = 0
        self.owners[positions] = len(self.pieces)
        self.pieces.append(value)

    def read_entry(self, position: int) -> Node:
        """The entry at a flat position. If it is live, it is a node of its own."""
        owner = self.owners.item(position)
        piece = self.pieces[owner]
        if not piece.shape:
            return renew(piece) if piece.live else piece
        if piece is not self._reader.node or len(piece.shape) > 1:
            self._reader = Slicer(self._flat(owner))
        return self._reader((self.offsets.item(position),))

    def read(self, positions: Any) -> Node:
        if not positions.shape:
            return self.read_entry(positions.item())
        if not positions.size:
            return reshape(take_range(self._flat(0), 0, 0), positions.shape)
        owners, offsets = self.owners[positions].ravel(), self.offsets[positions].ravel()
        if _is_run(owners, 0):
            return reshape(self._take(owners.item(0), offsets), positions.shape)
        order = np.argsort(owners, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(owners[order])) + 1)
        joined = concat([self._take(owners[group[0]], offsets[group]) for group in groups])
        return reshape(_pick(joined, np.argsort(order)), positions.shape)

    def flush(self) -> Node:
        """The whole array as one node."""
        with setting(recording=True):
            arrays = [flat(piece) for piece in self.pieces if piece.shape]
            scalars = [piece for piece in self.pieces if not piece.shape]
            joined = concat([*arrays, stack_scalars(scalars)] if scalars else arrays)
            is_array = np.array([bool(piece.shape) for piece in self.pieces])
            bounds = np.cumsum([0] + [array.size for array in arrays])
            starts = np.cumsum(~is_array) + (bounds[-1] - 1)
            starts[is_array] = bounds[:-1]
            return reshape(_pick(joined, starts[self.owners] + self.offsets), self.shape)

    def _take(self, owner: int, offsets: Any) -> Node:
        return _pick(self._flat(owner), offsets)

    def _flat(self, owner: int) -> Node:
        if self.pieces[owner].ndim != 1:
            # Flattened once: the cotangent of each reshape is as large as the whole piece.
            with setting(recording=True):
                self.pieces[owner] = flat(self.pieces[owner])
        return self.pieces[owner]


def _is_run(numbers: np.ndarray, step: int) -> bool:
    return not np.count_nonzero(numbers[1:] - numbers[:-1] - step)


def _pick(x: Node, offsets: Any) -> Node:
    if _is_run(offsets, 1):
        return take_range(x, 0, int(offsets[0]), int(offsets[-1]) + 1)
    return take(x, constant(offsets), 0)

"""Writes that wait, so that n small ones cost O(n) together."""

from __future__ import annotations

from typing import Any

import numpy as np

from autodiff.core.node import Node, constant
from autodiff.core.state import setting
from autodiff.numpy_api.assignment import flat
from autodiff.primitives.indexing import take
from autodiff.primitives.slicing import concat, take_range
from autodiff.primitives.structure import reshape


class WriteQueue:
    """For each entry of an array, the piece that holds it now and its offset in that piece."""

    def __init__(self, base: Node) -> None:
        self.shape = base.shape
        self.pieces = [base]
        self.owners = np.zeros(base.size, np.int64)
        self.offsets = np.arange(base.size)

    def write(self, positions: Any, value: Node) -> None:
        """`value` has the shape of `positions`. Of repeated positions, the last wins."""
        if value.shape:
            positions = positions.ravel()
        self.owners[positions] = len(self.pieces)
        self.offsets[positions] = np.arange(value.size) if value.shape else 0
        self.pieces.append(value)

    def read(self, positions: Any) -> Node:
        if not positions.shape:
            owner, offset = self.owners.item(positions), self.offsets.item(positions)
            piece = self.pieces[owner]
            return (
                reshape(self._take(owner, range(offset, offset + 1)), ()) if piece.shape else piece
            )
        if not positions.size:
            return reshape(self._take(0, range(0)), positions.shape)
        owners, offsets = self.owners[positions].ravel(), self.offsets[positions].ravel()
        order = np.argsort(owners, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(owners[order])) + 1)
        joined = concat([self._take(owners[group[0]], offsets[group]) for group in groups])
        return reshape(_pick(joined, np.argsort(order)), positions.shape)

    def flush(self) -> Node:
        with setting(recording=True):
            starts = np.cumsum([0] + [piece.size for piece in self.pieces])
            joined = concat([flat(piece) for piece in self.pieces])
            return reshape(_pick(joined, starts[self.owners] + self.offsets), self.shape)

    def _take(self, owner: int, offsets: Any) -> Node:
        if self.pieces[owner].ndim != 1:
            # Flattened once: the cotangent of each reshape is as large as the whole piece.
            with setting(recording=True):
                self.pieces[owner] = flat(self.pieces[owner])
        return _pick(self.pieces[owner], offsets)


def _pick(x: Node, offsets: Any) -> Node:
    if not len(offsets):
        return take_range(x, 0, 0)
    if len(offsets) == 1 or (np.diff(offsets) == 1).all():
        return take_range(x, 0, int(offsets[0]), int(offsets[-1]) + 1)
    return take(x, constant(offsets), 0)

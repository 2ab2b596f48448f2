"""An array in a kernel is a NumPy array of cells, so NumPy does all its reshaping and indexing.

A cell is the number of a value, or a place in a buffer: `buffer << 32 | offset`.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from autodiff.compiler.algebra import Algebra
from autodiff.core.node import Shape

_SHIFT = 32
_OFFSET = (1 << _SHIFT) - 1


class Cells(NamedTuple):
    numbers: np.ndarray
    dtype: np.dtype

    @property
    def shape(self) -> Shape:
        return self.numbers.shape


class Strided(NamedTuple):
    """Cells that a loop can address by arithmetic."""

    buffer: int
    start: int
    strides: tuple[int, ...]


def split(numbers: Any) -> tuple[Any, Any]:
    """The buffers, with 0 for a value, and the offsets."""
    return numbers >> _SHIFT, numbers & _OFFSET


def strides_of(numbers: np.ndarray) -> tuple[int, ...] | None:
    """The step along each axis, if the numbers are that regular."""
    first = numbers.flat[0]
    steps = [
        int(numbers[(0,) * axis + (1,) + (0,) * (numbers.ndim - axis - 1)] - first) if n > 1 else 0
        for axis, n in enumerate(numbers.shape)
    ]
    grid: Any = np.indices(numbers.shape, sparse=True)
    regular = (
        first + sum(step * at for step, at in zip(steps, grid, strict=True)) == numbers
    ).all()
    return tuple(steps) if regular else None


class Memory:
    """The buffers of a kernel: arrays that all samples share, and scratch with a lane for each."""

    def __init__(self, values: Algebra) -> None:
        self.values = values
        self.sizes: dict[int, int] = {}
        """The length of each scratch buffer."""
        self._present: dict[int, np.ndarray] = {}
        self._copies: dict[bytes, np.ndarray] = {}

    def declare(self, buffer: int, shape: Shape, present: Any = False) -> np.ndarray:
        """The cells of a new buffer."""
        flags = self._present[buffer] = np.broadcast_to(present, shape).ravel()
        if self.values.table[buffer].kind == "shared":
            self.values.anywhere.add(buffer)
        else:
            self.sizes[buffer] = flags.size
        return np.arange(buffer << _SHIFT, (buffer << _SHIFT) + flags.size).reshape(shape)

    def value(self, cell: int) -> int:
        """The value that a cell holds."""
        if cell <= _OFFSET:
            return cell
        (buffer, offset), values = split(cell), self.values
        number = values.intern("load", (buffer,), offset, values.table[buffer].dtype)
        if self._present[buffer][offset]:
            values.present.add(number)
        if buffer in values.anywhere:
            values.anywhere.add(number)
        return number

    def read(self, numbers: np.ndarray) -> list[int]:
        cells = numbers.ravel().tolist()
        return list(map(self.value, cells)) if cells and max(cells) > _OFFSET else cells

    def present(self, numbers: np.ndarray) -> np.ndarray:
        """Which cells are known not to be absent."""
        buffers, offsets = split(numbers.ravel())
        flags = np.zeros(numbers.size, bool)
        for buffer in np.unique(buffers).tolist():
            chosen = buffers == buffer
            if buffer:
                flags[chosen] = self._present[buffer][offsets[chosen]]
            else:
                flags[chosen] = [
                    number in self.values.present for number in offsets[chosen].tolist()
                ]
        return flags.reshape(numbers.shape)

    def buffers(self, numbers: np.ndarray) -> tuple[int, ...]:
        return tuple(np.unique(split(numbers)[0]).tolist())

    def stored(self, cells: Cells) -> np.ndarray:
        """The same entries, all in scratch or all in one shared buffer, as a table needs them."""
        numbers = cells.numbers.flatten()
        sources = self.buffers(numbers)
        for source in sources:
            if source == 0 or (source not in self.sizes and len(sources) > 1):
                chosen = split(numbers)[0] == source
                distinct, places = np.unique(numbers[chosen], return_inverse=True)
                numbers[chosen] = self.copy(distinct, cells.dtype)[places]
        return numbers.reshape(cells.shape)

    def strided(self, cells: Cells) -> Strided:
        numbers = self.stored(cells)
        strides = strides_of(numbers) if len(self.buffers(numbers)) == 1 else None
        if strides is None:
            return self.strided(Cells(self.copy(numbers, cells.dtype), cells.dtype))
        return Strided(*split(int(numbers.flat[0])), strides)

    def copy(self, numbers: np.ndarray, dtype: np.dtype) -> np.ndarray:
        key = numbers.tobytes()
        if key not in self._copies:
            sources: Iterable[int] = self.buffers(numbers)
            if sources == (0,):
                buffer = self._pack(self.read(numbers), dtype)
            else:
                buffer = self.values.fresh("copy", tuple(sources), numbers.ravel(), dtype)
            self._copies[key] = self.declare(buffer, numbers.shape, self.present(numbers))
        return self._copies[key].reshape(numbers.shape)

    def _pack(self, entries: list[int], dtype: np.dtype) -> int:
        """Each entry is stored as soon as it is ready, or they would all wait in registers."""
        values = self.values
        loops = functools.reduce(operator.or_, map(values.loops.__getitem__, entries))
        buffer = len(values.table) + len(entries)
        puts = [
            values.fresh("put", (x,), (buffer, at), dtype, loops) for at, x in enumerate(entries)
        ]
        return values.fresh("placed", tuple(puts), None, dtype)

"""`Jacobian` and `Hessian`: matrices whose rows are computed when they are first indexed."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from autodiff.core.errors import check_flag
from autodiff.core.node import Node, constant, full
from autodiff.core.state import setting
from autodiff.func.boundary import Function
from autodiff.paddle_api.call import read_inputs
from autodiff.paddle_api.derivative import Derivative
from autodiff.primitives.identity import identity
from autodiff.primitives.indexing import take
from autodiff.primitives.slicing import concat, take_range, take_region
from autodiff.primitives.structure import reshape
from autodiff.tensor import Tensor, wrap


def _read_index(key: Any, shape: tuple[int, ...]) -> list[int | range]:
    entries = list(key) if isinstance(key, tuple) else [key]
    dots = [position for position, entry in enumerate(entries) if entry is ...]
    missing = len(shape) - len(entries) + len(dots)
    if len(dots) > 1 or missing < 0:
        raise IndexError(f"Too many indices, {key!r}, for a matrix of shape {shape}.")
    at = dots[0] if dots else len(entries)
    entries[at : at + 1] = [slice(None)] * missing
    parts: list[int | range] = []
    for entry, length in zip(entries, shape, strict=True):
        if isinstance(entry, slice):
            parts.append(range(length)[entry])
        elif isinstance(entry, bool) or not isinstance(entry, int | np.integer):
            raise TypeError(
                f"A lazy matrix takes integers, slices and ... as indices, not {entry!r}. "
                "Take [:] first, and index that tensor."
            )
        elif not -length <= entry < length:
            raise IndexError(f"Index {entry} is out of range for a matrix of shape {shape}.")
        else:
            parts.append(operator.index(entry) % length)
    return parts


class _LazyMatrix:
    _order: int

    def __init__(self, func: Function, xs: Any, is_batched: bool = False) -> None:
        name = type(self).__name__
        check_flag(is_batched, "is_batched")
        with setting(recording=True):
            originals = read_inputs(name, func, xs)
        self._dtype = originals[0].dtype
        if any(node.dtype != self._dtype for node in originals):
            raise ValueError(
                f"{name} joins its inputs, so they need one dtype, but they have "
                f"{[str(node.dtype) for node in originals]}. Convert them with .astype."
            )
        self._derivative = Derivative(name, func, originals, self._order, is_batched)
        self._rows: dict[int, tuple[Node, int]] = {}
        """For each row that is known, the block that holds it and its place there."""

    @property
    def shape(self) -> tuple[int, ...]:
        derivative = self._derivative
        return (*derivative.batch, sum(derivative.heights), sum(derivative.widths))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(shape={self.shape})"

    def __getitem__(self, key: Any) -> Tensor:
        parts = _read_index(key, self.shape)
        region = [range(part, part + 1) if isinstance(part, int) else part for part in parts]
        shape = [len(part) for part in parts if isinstance(part, range)]
        if not all(region):
            return wrap(full(tuple(shape), 0, self._dtype))
        with setting(recording=True):
            rows = self._stack(region[-2])
            node = reshape(take_region(rows, (*region[:-2], None, region[-1])), shape)
            return wrap(identity(node) if node.live else node)

    def _stack(self, rows: range) -> Node:
        missing = sorted(row for row in rows if row not in self._rows)
        if missing:
            block = concat(self._derivative.rows(missing), -1)
            self._derivative.pin([block])
            self._rows.update((row, (block, place)) for place, row in enumerate(missing))
        blocks, places = zip(*map(self._rows.__getitem__, rows), strict=True)
        axis = len(self.shape) - 2
        if len(set(blocks)) > 1:
            pairs = zip(blocks, places, strict=True)
            return concat([take_range(block, axis, at, at + 1) for block, at in pairs], axis)
        if places == tuple(range(places[0], places[-1] + 1)):
            return take_range(blocks[0], axis, places[0], places[-1] + 1)
        return take(blocks[0], constant(np.array(places)), axis)


class Jacobian(_LazyMatrix):
    """The Jacobian of `func(*xs)` as one matrix: `(outputs, inputs)`, each flattened and joined.

    With `is_batched`, axis 0 of every input and output runs over independent samples, and the shape
    is `(samples, outputs, inputs)`. Index it with integers and slices; `[:]` gives all of it.
    """

    _order = 1


class Hessian(_LazyMatrix):
    """Like `Jacobian`, for the gradient of a function with one value, or one for each sample."""

    _order = 2

"""The value of an entry: a load if the plan stores its node, and otherwise what computes it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from autodiff.compiler.ir.indices import Index, lies_within
from autodiff.compiler.ir.statements import Block, Buffer
from autodiff.compiler.lower.builder import Builder, Read, Window
from autodiff.compiler.lower.entries import Entries
from autodiff.compiler.lower.plan import Loop, Plan
from autodiff.core.forms import Assembly, Position, flat_index
from autodiff.core.node import Node, Shape
from autodiff.primitives.slicing import as_key

_DEEPEST = 60
_MANY_PARTS, _LARGEST_LISTED = 4, 1 << 16


class _TooDeepError(Exception):
    """Holds an entry that must be computed first, as Python's stack would not reach it."""


class Reader(Entries):
    def __init__(
        self, builder: Builder, plan: Plan, inputs: Sequence[Read], outputs: Sequence[Any]
    ) -> None:
        self.builder, self.plan, self.values = builder, plan, builder.values
        self.absent, self.constants = self.values.absent, self.values.constants
        self.readers: dict[Node, Read] = dict(zip(plan.graph.inputs, inputs, strict=True))
        self.windows: dict[Node, Window] = {x: outputs[at] for x, at in plan.targets.items()}
        """For the nodes that lie whole and in order in a buffer."""
        self._known: dict[tuple[Node, Position], int] = {}
        self._buffers: dict[tuple[Node, Position], Buffer] = {}
        self._levels: dict[Loop, tuple[Block, int]] = {}
        self._owners: dict[Node, dict[int, list[Any]]] = {}
        self._depth = 0

    def entry(self, node: Node, position: Position) -> int:
        return self._patiently(self.read, node, position)

    def _patiently(self, compute: Any, *arguments: Any) -> Any:
        """`compute(*arguments)`, which is tried again after each entry that lay too deep."""
        waiting = [(compute, arguments)]
        while True:
            self._depth = 0
            try:
                found = waiting[-1][0](*waiting[-1][1])
            except _TooDeepError as deep:
                waiting.append((self.read, deep.args))
                continue
            waiting.pop()
            if not waiting:
                return found

    def read(self, node: Node, position: Position) -> int:
        number = self._known.get(key := (node, position))
        if number is not None:
            return number
        if node in self.plan.storage:
            number = self.builder.load(*self._locate_entry(node, position))
        elif 0 in node.shape:  # only a failed check lets an index choose from nothing
            number = self.values.constant(0, node.dtype)
        elif node in self.readers:
            number = self.readers[node](position)
        elif node.primitive is None:
            number = self.builder.constant(node, position)
        elif self._depth > _DEEPEST:
            raise _TooDeepError(node, position)
        else:
            self._depth += 1
            number = self.compute(node, self.plan.forms[node], position)  # type: ignore[arg-type]
            self._depth -= 1
            self.builder.spend(1)
        self._known[key] = number
        return number

    def apply(self, primitive: Any, operands: Any, dtype: np.dtype, params: Any = ()) -> int:
        return self.values.apply(primitive, operands, dtype, params)

    def constant(self, entry: Any, dtype: np.dtype) -> int:
        return self.values.constant(entry, dtype)

    def within(self, index: Index, start: int, stop: int) -> bool | int:
        known = lies_within(index, start, stop)
        return self.values.within(index, start, stop) if known is None else known

    def read_index(self, node: Node, position: Position, length: int) -> Index:
        return self.values.clamped(self.read(node, position), max(length, 1))

    def unroll(self, lengths: Shape) -> Iterable[Position]:
        self.builder.spend(math.prod(lengths))
        return itertools.product(*map(range, lengths))

    def candidates(self, node: Node, form: Assembly, position: Position) -> Sequence[Any]:
        is_listed = len(form.parts) > _MANY_PARTS and node.size <= _LARGEST_LISTED
        if not is_listed or any(type(index) is not int for index in position):
            return form.parts
        if node not in self._owners:
            owners = self._owners[node] = {}
            everywhere: Any = np.arange(node.size).reshape(node.shape)
            for part in form.parts:
                for flat in everywhere[as_key(part.region)].ravel().tolist():  # type: ignore[union-attr]
                    owners.setdefault(flat, []).append(part)
        return self._owners[node].get(flat_index(position, node.shape), ())

    def _locate_entry(self, node: Node, position: Position) -> tuple[Buffer, Index]:
        if node in self.windows:
            window = self.windows[node]
            return window.buffer, window.offset(flat_index(position, node.shape))
        level, axes = self.plan.storage[node]
        shape = tuple([node.shape[axis] for axis in axes])
        key = node, tuple([index for axis, index in enumerate(position) if axis not in axes])
        if key not in self._buffers:
            arguments = node.primitive.name, node.dtype, math.prod(shape), self._levels[level]
            self._buffers[key] = self.builder.declare(*arguments)
        return self._buffers[key], flat_index(tuple([position[axis] for axis in axes]), shape)

    def _written(self, node: Node, position: Position) -> tuple[Buffer, Index]:
        buffer, offset = self._locate_entry(node, position)
        self.builder.contents(buffer).pinned |= node in self.plan.pinned
        return buffer, offset

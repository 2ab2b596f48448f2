"""All steps of a loop at once, as operations on arrays, whose gradient needs no tape."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from autodiff.control.blocks import IndexRuns, find_blocks
from autodiff.control.choices import scatter_in
from autodiff.control.counters import DEPTHS, Counting
from autodiff.control.dependence import Roles
from autodiff.core.graph import Graph, by_serial, history, reapply
from autodiff.core.node import Node, Nodes, Shape, constant
from autodiff.primitives.elementwise import add
from autodiff.primitives.identity import after, identity
from autodiff.primitives.indexing import gather, put, scatter_add, take
from autodiff.primitives.slicing import take_region
from autodiff.primitives.structure import (
    absent_like,
    before_reshapes,
    move_axis,
    reshape,
    reshape_p,
    sum_over,
    with_batch_axis,
)

_LARGEST_CONSTANT = 1 << 18
"""Beyond it, what nested loops compute from their counters alone is left to the kernel."""


def _unflattened(index: Node) -> Shape:
    shapes = [index.shape]
    while index.primitive is reshape_p:
        shapes.append((index := index.operands[0]).shape)
    return max((tuple(n for n in shape if n != 1) for shape in shapes), key=len)


def _flat(x: Node) -> Node:
    return reshape(x, (x.size,))


def _terms(node: Node, carry: Node) -> Iterator[Node]:
    """The terms that a step adds to the carry. Scatters stay apart, to spare a whole array."""
    inner = before_reshapes(node)
    if inner.primitive is identity or (
        inner.primitive is add and all(x.shape == inner.shape for x in inner.operands)
    ):
        parts = [term for operand in inner.operands for term in _terms(operand, carry)]
        has_carry = len(parts) < len(inner.operands)
        if has_carry or any(x.primitive is scatter_add for x in parts):
            yield from parts
            return
    if inner is not carry:
        yield inner


class _Vectoriser:
    """Computes the nodes of a loop's body for all steps at once, as they are asked for."""

    def __init__(self, scope: Counting, body: Graph, starts: Nodes, roles: Roles) -> None:
        self.scope, self.length, self.writes = scope, scope.length or 0, roles.writes
        self.inside = {*body.inputs, *body.nodes}
        self.known: dict[Node, tuple[Any, bool]] = {
            carry: (start if at in roles.maps else absent_like(carry), False)
            for at, (carry, start) in enumerate(zip(body.inputs[1:], starts, strict=True))
        }
        """For a node of one step, its node for all steps, and whether that has their axis."""
        counter = constant(np.arange(self.length))
        widest = max((x.size for x in body.nodes if x.dtype is not None), default=1)
        unknown = history([*body.captured, *starts], lambda x: x.scope is not None)
        sources = [x for x in unknown if not x.operands]
        if sources and 1 < widest > _LARGEST_CONSTANT / self.length:
            counter = after(counter, sources[0])
        self.known[scope.counter] = counter, True

    def get(self, node: Node) -> tuple[Any, bool]:
        if node not in self.inside:
            return node, False
        needed, waiting = set(), [node]
        while waiting:
            part = waiting.pop()
            if part in self.inside and part not in self.known and part not in needed:
                needed.add(part)
                waiting += self._needs(part)
        for part in sorted(needed, key=by_serial):
            if part not in self.known:
                self.known[part] = self._step(part)
        return self.known[node]

    def _needs(self, node: Node) -> Nodes:
        if node in self.writes:
            indexed = node if (scatter := scatter_in(node)) is None else scatter
            return [node.operands[0], indexed.operands[-2]]
        return node.operands[:1] if node.primitive is gather else node.operands

    def each(self, node: Node) -> Node:
        return with_batch_axis(*self.get(node), self.length)

    def _index(self, index: Node, length: int) -> tuple[Node, IndexRuns | None]:
        """A flat index for all steps, in the shape that it had before, and its runs if any."""
        shape, table = (self.length, *_unflattened(index)), self.scope.table(index)
        if table is None or np.prod(table.shape[: self.scope.depth]) > 1:
            return reshape(self.each(index), shape), None
        rows = table.reshape(np.prod(table.shape[:DEPTHS]), *shape[1:])
        value = np.broadcast_to(rows, shape)
        return constant(value), find_blocks(value, length)

    def _step(self, node: Node) -> tuple[Any, bool]:
        if node in self.writes:
            return self._write(node, self.get(node.operands[0])[0]), False
        if node.primitive is gather and (found := self._gather(node)) is not None:
            return found, True
        operands, batched = zip(*map(self.get, node.operands), strict=True)
        if not any(batched):
            return reapply(node, operands), False
        return node.primitive.batch(node, operands, batched), True

    def _gather(self, node: Node) -> Node | None:
        (source, index), axis = node.operands, node.params["axis"]
        x, varies = self.get(source)
        if varies or index not in self.inside or index.size != index.shape[axis]:
            return None
        found, blocks = self._index(index, x.shape[axis])
        taken = blocks.take(x, axis) if blocks else take(x, found, axis)
        return reshape(move_axis(taken, axis, 0), (self.length, *node.shape))

    def _write(self, node: Node, x: Node) -> Node:
        if (scatter := scatter_in(node)) is not None:
            return x + reshape(self.total(scatter), x.shape)
        index, blocks = self._index(node.operands[2], x.size)
        values = reshape(self.each(node.operands[1]), index.shape)
        return blocks.put(x, values) if blocks else put(x, _flat(values), _flat(index), axis=0)

    def total(self, term: Node) -> Node:
        """The sum over the steps."""
        if term.primitive is not scatter_add or term.ndim > 1:
            return sum_over(self.each(term), [0])
        updates, index = term.operands
        if index not in self.inside:
            return scatter_add(self.total(updates), index, **term.params)
        found, blocks = self._index(index, term.size)
        values = reshape(self.each(updates), found.shape)
        if blocks:
            return blocks.scatter(values)
        return scatter_add(_flat(values), _flat(found), **term.params)

    def last(self, node: Node) -> Node:
        return take_region(self.each(node), (self.length - 1, *[None] * node.ndim))


def all_at_once(scope: Counting, body: Graph, starts: Nodes, roles: Roles) -> dict[int, Node]:
    """The last value of each carry that is not serial, by its position."""
    steps, found = _Vectoriser(scope, body, starts, roles), {}
    with np.errstate(all="ignore"):
        for at in roles.maps:
            found[at] = steps.get(body.outputs[at])[0]
        for at in roles.replaced:
            found[at] = steps.last(body.outputs[at])
        for at in roles.sums:
            terms = map(steps.total, _terms(body.outputs[at], body.inputs[1 + at]))
            found[at] = sum((reshape(term, starts[at].shape) for term in terms), starts[at])
    return found

"""A function that is written out only once it is known how many derivatives it must have.

`build(operands, order)` gives ordinary nodes whose derivatives are right up to `order`. A rule here
builds nothing: it wraps `build` in a walk, and asks it for one more order. As the writing happens
last, `build` also sees the values of its operands wherever a kernel is not being compiled.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from autodiff.core.graph import trace
from autodiff.core.node import Node, Nodes, Spec, constant
from autodiff.core.primitive import Axes, Primitive
from autodiff.core.state import setting
from autodiff.primitives.identity import stand_in
from autodiff.primitives.structure import absent_like, batch_all, batch_size
from autodiff.transforms.batching import map_graph
from autodiff.transforms.forward import push_forward
from autodiff.transforms.path import Path
from autodiff.transforms.reverse import pull_back


@dataclass(frozen=True, eq=False)
class Expansion:
    """A recipe for nodes. Calling it on operands gives one node that stands for them."""

    build: Callable[[Nodes, int], Node]
    result: Spec
    axes: Axes
    """As for a primitive, with no axis that is summed."""
    fuses: bool
    """Whether a kernel takes in what is built. Otherwise it calls back, with values."""
    takes_stacks: bool = False
    """Whether `build` also serves for operands that all have one more leading axis."""

    def __call__(self, *operands: Node) -> Node:
        return expansion_p(*operands, expansion=self)

    def written(self, operands: Nodes, order: int) -> Node:
        with setting(recording=True), np.errstate(all="ignore"):
            return self.build(operands, order)


def _tangent(node: Node, tangents: Sequence[Node | None]) -> Node:
    inner, count = node.params["expansion"], len(tangents)
    moving = {at: tangent for at, tangent in enumerate(tangents) if tangent is not None}

    def build(operands: Nodes, order: int) -> Node:
        primals = [stand_in(x) if at in moving else x for at, x in enumerate(operands[:count])]
        result = inner.build(primals, order + 1)
        (found,) = push_forward(Path([result], [primals[at] for at in moving]), operands[count:])
        return absent_like(result) if found is None else found

    axes = [*inner.axes, *(inner.axes[at] for at in moving)]
    return replace(inner, build=build, axes=axes)(*node.operands, *moving.values())


def _pulled(node: Node, cotangent: Node, position: int) -> Node:
    inner = node.params["expansion"]

    def build(operands: Nodes, order: int) -> Node:
        *primals, seed = operands
        primals[position] = stand_in(primals[position])
        (found,) = pull_back(Path([inner.build(primals, order + 1)], [primals[position]]), [seed])
        return absent_like(primals[position]) if found is None else found

    places = {old: new for new, old in enumerate(inner.axes[position]) if old is not None}
    axes = [[places.get(axis) for axis in row] for row in (*inner.axes, range(node.ndim))]
    result = node.operands[position].spec
    return replace(inner, build=build, result=result, axes=axes)(*node.operands, cotangent)


def _batch(node: Node, operands: Nodes, batched: Sequence[bool]) -> Node:
    inner, size = node.params["expansion"], batch_size(operands, batched)
    specs = [operand.spec for operand in node.operands]
    is_direct = inner.takes_stacks and batched[0]

    def build(stacks: Nodes, order: int) -> Node:
        if is_direct:
            return inner.build(batch_all(stacks, batched), order)

        # Operands that all samples share keep their values, if they have any.
        def one_sample(*samples: Node) -> list[Node]:
            given = zip(samples, stacks, batched, strict=True)
            return [inner.build([x if flag else shared for x, shared, flag in given], order)]

        return map_graph(trace(one_sample, specs, True, "vmap"), stacks, size, batched)[0]

    axes = [
        [0] * flag + [None if axis is None else axis + 1 for axis in row]
        for row, flag in zip(inner.axes, batched, strict=True)
    ]
    result = Spec((size, *node.shape), node.dtype)
    return Expansion(build, result, axes, inner.fuses, is_direct and all(batched))(*operands)


def _kernel(*values: Any, expansion: Expansion) -> Any:
    return expansion.written([constant(value) for value in values], 0).value


expansion_p = Primitive(
    name="expansion",
    infer=lambda *operands, expansion: expansion.result,
    kernel=_kernel,
    batch=_batch,
    tangent=_tangent,
    cotangent=lambda node, cotangent, wanted: [
        _pulled(node, cotangent, at) if flag else None for at, flag in enumerate(wanted)
    ],
    axes=lambda node: node.params["expansion"].axes,
    decompose=lambda *operands, expansion: (
        expansion.written(operands, 0) if expansion.fuses else None
    ),
)

"""Compiles a batched Jacobian or Hessian into one kernel, once repeated calls would pay for it.

The user's function takes a whole batch. Its graph is cut down to that of one sample, which is then
differentiated and compiled as under `jit(vmap(...))`.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.compiler.modes import best_hessian, best_jacobian
from autodiff.compiler.passes.constants import Constants, fingerprint
from autodiff.compiler.passes.simplify import compact
from autodiff.compiler.pipeline import compile_mapped
from autodiff.compiler.runtime.kernel import Executable
from autodiff.core.caches import BoundedDict
from autodiff.core.graph import Graph, trace
from autodiff.core.node import Node, Scope, Shape, constant
from autodiff.core.shapes import total_size, with_entry
from autodiff.core.state import setting
from autodiff.primitives.identity import stand_in
from autodiff.primitives.logic import cast
from autodiff.primitives.slicing import concat, take_range
from autodiff.primitives.structure import reshape
from autodiff.transforms.matrices import join

_COMPILE_SECONDS = 0.25
_SECONDS_PER_ENTRY, _SECONDS_PER_NODE = 8e-9, 4e-5
"""Roughly what an uncompiled pass costs, for each entry and each node of the function."""
_kernels, _functions, _seconds_spent = BoundedDict(64), BoundedDict(), BoundedDict()


def _is_built_in(node: Node) -> bool:
    """Whether a captured value belongs to the function, and is not a weight that may change."""
    value = node.value
    return node.dtype.kind != "f" or (node.size <= 256 and ((value == 0) | (abs(value) == 1)).all())


def batch_function(
    graph: Graph, axes: dict[int, int], order: int
) -> tuple[BatchFunction, list[Node]]:
    """The cached `BatchFunction` of a graph, and the captured nodes that its kernel takes."""
    everything = [*graph.inputs, *graph.captured, *graph.nodes]
    numbers = {node: number for number, node in enumerate(everything)}
    key = (
        order,
        *(node.spec for node in graph.inputs),
        *map(_describe, graph.captured),
        *((x.primitive, *map(numbers.get, x.operands), *x.params.items()) for x in graph.nodes),
        *map(numbers.get, graph.outputs),
    )
    found = _functions.get(key)
    if found is None:
        found = _functions[key] = BatchFunction(graph, axes, order)
    return found, [graph.captured[position] for position in found.captured]


def _describe(node: Node) -> Any:
    least = compact(node.value) if node.dtype.kind != "f" or 0 in node.value.strides else node.value
    content = _is_built_in(constant(least)) and hashlib.sha256(least.tobytes()).digest()
    return node.spec, node.live, node.value.strides, least.shape, content


def _work(node: Node) -> int:
    """Roughly how many scalar operations the node takes."""
    summed = {
        target: length
        for operand, targets in zip(node.operands, node.primitive.axes(node), strict=True)
        for target, length in zip(targets, operand.shape, strict=True)
        if target is not None and target < 0
    }
    return max(node.size * math.prod(summed.values()), *(x.size for x in node.operands), 1)


def _one_row(shape: Shape, axis: int | None) -> Shape:
    return shape if axis is None else with_entry(shape, axis, 1)


def _sample_graph(graph: Graph, axes: dict[int, int]) -> tuple[Graph, list[Any]]:
    """The graph of one sample, whose axis stays with length 1, and where its inputs come from.

    Each comes from a pair: a node of `graph`, and its axis of samples or None if they share it.
    """
    size, inside = graph.inputs[0].shape[0], dict[Node, Node]()
    with Scope("the compiler") as scope:
        inputs: dict[Any, Node] = {
            (x, 0): scope.input(_one_row(x.shape, 0), x.dtype) for x in graph.inputs
        }

        def operand(node: Node, axis: int | None) -> Node:
            if node in inside:
                return inside[node]
            if not (node.scope or node.live) and (axis is None or not node.value.strides[axis]):
                fixed = node if axis is None else take_range(node, axis, 1)
                if _is_built_in(fixed):
                    return fixed
            if (node, axis) not in inputs:
                inputs[node, axis] = scope.input(_one_row(node.shape, axis), node.dtype)
            return inputs[node, axis]

        for node in graph.nodes:
            target, params, operands = axes[node.serial], dict(node.params), []
            for x, mapping in zip(node.operands, node.primitive.axes(node), strict=True):
                along = (at for at, to in enumerate(mapping) if (to, x.shape[at]) == (target, size))
                operands.append(operand(x, next(along, None)))
            if "shape" in params:
                params["shape"] = _one_row(params["shape"], target)
            inside[node] = node.primitive(*operands, **params)
        outputs = [operand(node, 0) for node in graph.outputs]
        return Graph([*inputs.values()], outputs), [*inputs]


class BatchFunction:
    """The derivative of `order` 1 or 2 of a graph whose samples lie along `axes`."""

    def __init__(self, graph: Graph, axes: dict[int, int], order: int) -> None:
        self.order, self._count = order, len(graph.inputs)
        self._kernel: Executable | None = None
        size = graph.inputs[0].shape[0]
        self._sample, sources = _sample_graph(graph, axes)
        self.captured = [graph.captured.index(node) for node, _ in sources[self._count :]]
        self._axes = [axis for _, axis in sources]
        self._key = fingerprint(
            self._sample, Constants(self._sample), self._axes, order, len(graph.inputs)
        )
        count = total_size(graph.outputs if order == 1 else graph.inputs) // size
        entries = count * sum(_work(node) for node in graph.nodes if not node.primitive.view)
        self._seconds = order * (
            entries * _SECONDS_PER_ENTRY + len(graph.nodes) * _SECONDS_PER_NODE
        )

    def is_worth_compiling(self) -> bool:
        """Whether `run` can be used. It compiles once uncompiled calls have cost as much."""
        if self._kernel is None and self._key not in _kernels:
            spent = _seconds_spent[self._key] = _seconds_spent.get(self._key, 0) + self._seconds
            if spent >= _COMPILE_SECONDS:
                with setting(recording=True, compiling=True):
                    graph = trace(self._blocks, [node.spec for node in self._sample.inputs])
                _kernels[self._key] = compile_mapped(graph, self._axes, [0] * self._count)
        self._kernel = self._kernel or _kernels.get(self._key)
        return self._kernel is not None

    def run(self, *values: Any) -> list[np.ndarray]:
        """For each input, a block of shape (samples, rows, its sample size)."""
        assert self._kernel is not None
        return self._kernel(*values)

    def _blocks(self, *sources: Node) -> Sequence[Node]:
        inputs = [stand_in(node) for node in sources[: self._count]]
        output = join(self._sample(*inputs, *sources[len(inputs) :]))
        if self.order == 1:
            blocks = best_jacobian([output], inputs)
        else:
            (blocks,) = best_hessian([output], inputs)
        return [
            concat([reshape(cast(x, like.dtype), (x.size // like.size, like.size)) for x in column])
            for column, like in zip(zip(*blocks, strict=True), inputs, strict=True)
        ]

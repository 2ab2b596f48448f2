"""The Jacobian or Hessian of a whole-batch function as one kernel, once that pays."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.compiler.modes import best_hessian, best_jacobian
from autodiff.compiler.passes.constants import Constants, fingerprint
from autodiff.compiler.passes.simplify import compact
from autodiff.compiler.pipeline import compile_mapped
from autodiff.compiler.runtime.kernel import Executable
from autodiff.core.graph import Graph, trace
from autodiff.core.node import Node, Spec, constant
from autodiff.core.shapes import total_size
from autodiff.core.state import setting
from autodiff.paddle_api.rows import Rows, sample_graph, work
from autodiff.primitives.identity import stand_in
from autodiff.primitives.logic import cast
from autodiff.primitives.slicing import concat
from autodiff.primitives.structure import reshape
from autodiff.transforms.matrices import join

_COMPILE_SECONDS = 0.25
_SECONDS_PER_ENTRY, _SECONDS_PER_NODE = 8e-9, 4e-5
"""Roughly what an uncompiled pass costs, for each entry and each node of the function."""
_MOST_REMEMBERED, _MOST_KERNELS = 256, 64

_kernels: dict[str, Executable | None] = {}
_functions: dict[Any, BatchFunction] = {}
_seconds_spent: dict[str, float] = {}


def _is_built_in(node: Node) -> bool:
    """Whether a captured value belongs to the function, and is not a weight that may change."""
    value = node.value
    return node.dtype.kind != "f" or (node.size <= 256 and ((value == 0) | (abs(value) == 1)).all())


def batch_function(
    graph: Graph, axes: dict[int, int], order: int
) -> tuple[BatchFunction, list[Node]]:
    """The graph's function, and the captured values that its kernel takes after the inputs."""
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
        if len(_functions) > _MOST_REMEMBERED:
            _functions.clear()
        found = _functions[key] = BatchFunction(graph, axes, order)
    return found, [graph.captured[position] for position in found.captured]


def _describe(node: Node) -> Any:
    least = compact(node.value) if node.dtype.kind != "f" or 0 in node.value.strides else node.value
    content = _is_built_in(constant(least)) and hashlib.sha256(least.tobytes()).digest()
    return node.spec, node.live, node.value.strides, least.shape, content


class BatchFunction:
    """A graph whose rows are proved independent by `axes`, reduced to its graph for one row."""

    def __init__(self, graph: Graph, axes: dict[int, int], order: int) -> None:
        self.order, self._count = order, len(graph.inputs)
        self._kernel: Executable | None = None
        size = graph.inputs[0].shape[0]
        rows = {}
        for node in graph.nodes:
            target = axes[node.serial]
            places = [
                next(
                    (at for at, to in enumerate(mapping) if to == target and x.shape[at] == size),
                    None,
                )
                for x, mapping in zip(node.operands, node.primitive.axes(node), strict=True)
            ]
            rows[node] = Rows(size, target, tuple(places))
        leading = [(node, 0) for node in graph.inputs]
        outputs = [(node, 0) for node in graph.outputs]
        self._sample, sources = sample_graph(graph.nodes, rows, outputs, leading, _is_built_in)
        self.captured = [graph.captured.index(node) for node, _ in sources[self._count :]]
        self._axes = [axis for _, axis in sources]
        self._key = fingerprint(
            self._sample, Constants(self._sample), self._axes, order, len(graph.inputs)
        )
        count = total_size(graph.outputs if order == 1 else graph.inputs) // size
        self.specs = tuple(Spec((size, count, x.size // size), x.dtype) for x in graph.inputs)
        entries = count * sum(work(node) for node in graph.nodes if not node.primitive.view)
        self._seconds = order * (
            entries * _SECONDS_PER_ENTRY + len(graph.nodes) * _SECONDS_PER_NODE
        )

    def is_worth_compiling(self) -> bool:
        """It is, once uncompiled calls would have cost as much in all, counting this one."""
        if self._kernel is None and self._key not in _kernels:
            if len(_seconds_spent) > _MOST_REMEMBERED:
                _seconds_spent.clear()
            spent = _seconds_spent[self._key] = _seconds_spent.get(self._key, 0) + self._seconds
            if spent >= _COMPILE_SECONDS:
                with setting(recording=True, compiling=True):
                    graph = trace(self._blocks, [node.spec for node in self._sample.inputs])
                if len(_kernels) > _MOST_KERNELS:
                    del _kernels[next(iter(_kernels))]
                _kernels[self._key] = compile_mapped(graph, self._axes, [0] * len(self.specs))
        self._kernel = self._kernel or _kernels.get(self._key)
        return self._kernel is not None

    def run(self, *values: Any) -> list[np.ndarray]:
        """For each input, a block of shape (samples, rows, its sample size)."""
        assert self._kernel is not None
        return self._kernel(*values)

    def _blocks(self, *sources: Node) -> Sequence[Node]:
        inputs = [stand_in(node) for node in sources[: self._count]]
        output = join(self._sample(*inputs, *sources[len(inputs) :]))
        blocks = (
            best_jacobian([output], inputs)
            if self.order == 1
            else best_hessian([output], inputs)[0]
        )
        heights = [output] if self.order == 1 else inputs
        return [
            concat(
                [
                    reshape(cast(row[column], x.dtype), (height.size, x.size))
                    for row, height in zip(blocks, heights, strict=True)
                ]
            )
            for column, x in enumerate(inputs)
        ]

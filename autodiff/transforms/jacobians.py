"""Whole Jacobians, by either mode.

One walk with an unknown seed gives the graph of a product with the Jacobian. Batching that over the
rows of an identity matrix gives all the products at once.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from autodiff.core.graph import Graph
from autodiff.core.node import Node, Scope, constant, full
from autodiff.core.shapes import spans, total_size
from autodiff.core.size_limits import ALWAYS_FITS, require_memory
from autodiff.core.state import setting
from autodiff.primitives.elementwise import fill_absent
from autodiff.primitives.logic import where
from autodiff.primitives.slicing import concat, take_range
from autodiff.primitives.structure import move_axis, reshape, transpose
from autodiff.transforms import high_orders
from autodiff.transforms.batching import map_graph, require_room
from autodiff.transforms.forward import push_forward
from autodiff.transforms.path import Path
from autodiff.transforms.reverse import pull_back
from kernels_numba.absence import ABSENT

Blocks = list[list[Node]]
"""[output][input], each of shape output.shape + input.shape."""

Walk = Callable[[Path, Sequence[Node | None]], list[Node | None]]


def settle(derivative: Node | None, like: Node) -> Node:
    """A walk's result as the user sees it: zeros shaped `like` for None, and +0.0 for absent."""
    if derivative is None:
        return full(like.shape, 0, like.dtype if like.dtype.kind == "f" else np.dtype(float))
    return fill_absent(derivative)


def _loop(walk: Walk, path: Path, sources: Sequence[Node], targets: Sequence[Node]) -> Blocks:
    """As `_sweep`, but with one walk for each row, since hooks and `PyLayer`s need values."""
    blocks = []
    for position, source in enumerate(sources):
        stacks = [[full((0, *each.shape), 0, settle(None, each).dtype)] for each in targets]
        for entry in range(source.size):
            row = np.full(source.shape, ABSENT, source.dtype)
            row.flat[entry] = 1
            seeds = [constant(row) if at == position else None for at in range(len(sources))]
            for stack, result, target in zip(stacks, walk(path, seeds), targets, strict=True):
                stack.append(reshape(settle(result, target), (1, *target.shape)))
        blocks.append([concat(stack[1:] or stack, 0) for stack in stacks])
    return blocks


def _sweep(walk: Walk, path: Path, sources: Sequence[Node], targets: Sequence[Node]) -> Blocks:
    """The walk for every unit seed: [source][target], shaped (source.size, *target.shape)."""
    count, width = total_size(sources), total_size(targets)
    if count * max(count, width) > ALWAYS_FITS // 32:
        widest = max(
            node.size for node in (*sources, *targets, *path.nodes) if node.dtype is not None
        )
        # The seeds, the result, and the two widest arrays that one step holds.
        entries = count * (count + width + 2 * widest)
        remedy = "The other mode needs less." if width < count // 2 else ""
        require_memory(entries * sources[0].dtype.itemsize, "This dense derivative", remedy)
    # Nested derivatives share their terms only if they have the same seed.
    if path.opaque or (count == 1 and high_orders.suits(path, reverse=False)):
        return _loop(walk, path, sources, targets)
    with Scope("a Jacobian") as scope, setting(recording=True):
        seeds = [scope.input(source.shape, source.dtype) for source in sources]
        results = walk(path, seeds)
        graph = Graph(seeds, list(map(settle, results, targets)))
    identities, bounds = [], spans(source.size for source in sources)
    for source, (start, stop) in zip(sources, bounds, strict=True):
        rows = np.full((count, source.size), ABSENT, source.dtype)
        np.fill_diagonal(rows[start:stop], 1)
        identities.append(constant(rows.reshape(count, *source.shape)))
    require_room(graph, identities, count, "This dense derivative")
    stacks = map_graph(graph, identities, count)
    return [[take_range(stack, 0, *part) for stack in stacks] for part in bounds]


def reverse_jacobian(outputs: Sequence[Node], inputs: Sequence[Node]) -> Blocks:
    if [output.size for output in outputs] == [1]:
        results = pull_back(Path(outputs, inputs), [full(outputs[0].shape, 1, outputs[0].dtype)])
        rows = [list(map(settle, results, inputs))]
    else:
        rows = _sweep(pull_back, Path(outputs, inputs), outputs, inputs)
    return [
        [reshape(block, y.shape + x.shape) for block, x in zip(row, inputs, strict=True)]
        for row, y in zip(rows, outputs, strict=True)
    ]


def forward_jacobian(outputs: Sequence[Node], inputs: Sequence[Node]) -> Blocks:
    columns = _sweep(push_forward, Path(outputs, inputs), inputs, outputs)
    return [
        [
            reshape(move_axis(column[index], 0, -1), y.shape + x.shape)
            for column, x in zip(columns, inputs, strict=True)
        ]
        for index, y in enumerate(outputs)
    ]


def mirror(blocks: Blocks, inputs: Sequence[Node], upper: bool) -> Blocks:
    """One output's Hessian blocks, [input][input], made exactly symmetric from one triangle."""

    def entry(i: int, j: int) -> Node:
        if i != j and (i < j) == upper:
            return blocks[i][j]
        rows, columns = inputs[i].size, inputs[j].size
        leading = blocks[i][j].shape[: blocks[i][j].ndim - inputs[i].ndim - inputs[j].ndim]
        rank = len(leading)
        other = reshape(blocks[j][i], (*leading, columns, rows))
        flipped = transpose(other, (*range(rank), rank + 1, rank))
        if flipped.dtype != blocks[i][j].dtype:
            return blocks[i][j]
        if i == j and rows > 1:
            lower = np.tri(rows, dtype=bool)
            flipped = where(constant(lower.T if upper else lower), other, flipped)
        return reshape(flipped, blocks[i][j].shape)

    return [[entry(i, j) for j in range(len(inputs))] for i in range(len(inputs))]

"""Which outputs of a linear graph can depend on which inputs, from its structure alone.

The graph is run on arrays whose entries are sets of inputs.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.core.graph import Graph
from autodiff.core.node import Node, Shape
from autodiff.primitives.elementwise import batch_elementwise
from autodiff.primitives.slicing import as_key
from autodiff.sparsity.labels import BY_INDEX, BY_POSITION, aligned
from autodiff.sparsity.matrices import scipy_sparse
from autodiff.sparsity.sets import (
    Sets,
    empty,
    moved,
    only,
    refuse_if_dense,
    union,
    union_at,
    union_over,
)
from kernels_numba.absence import is_absent

_MOST_STEPS = 20_000
_LARGEST_TRIANGLE = 1 << 22


def _run(graph: Graph, arguments: Sequence[Sets]) -> list[Sets]:
    def lift(node: Node) -> Sets:
        return empty(node.shape, None if node.value is None else np.asarray(node.value))

    return graph.interpret(arguments, _step, lift)


def _step(node: Node, arrays: list[Any]) -> Any:
    rules = node.primitive
    if rules.name == "pick":
        return arrays[0][node.params["index"]]
    if rules.tangent is None or all(each.matrix is None for each in arrays):
        return _each_result(node, empty)
    if rules.batch is batch_elementwise and node.dtype is not None:
        return _elementwise(node, arrays)
    if rules.name == "scan" and 0 < (node.params["steps"].length or 0) <= _MOST_STEPS:
        return _loop(arrays, **node.params)
    return _RULES.get(rules.name, _by_axes)(node, arrays)


def _elementwise(node: Node, arrays: list[Sets]) -> Sets:
    """A constant condition or an absent constant factor cuts entries off."""
    if node.operation == "where" and arrays[0].value is not None:
        arrays = [only(arrays[1], arrays[0].value), only(arrays[2], ~arrays[0].value)]
    for position in {"scale": [0], "scale_both": [0, 1]}.get(node.operation, []):
        if arrays[position].value is not None:
            arrays = [only(each, ~is_absent(arrays[position].value)) for each in arrays]
    return union(arrays, node.shape)


def _loop(arrays: Sequence[Sets], body: Graph, steps: Any) -> list[Sets]:
    carries, sequences, shared = steps.split(arrays)
    order, rows = slice(None, None, -1 if steps.reverse else 1), []
    for index in range(steps.length)[order]:
        current = [Sets(np.asarray(x.rows[index]), x.matrix) for x in sequences]
        results = _run(body, [*carries, *current, *shared])
        carries = results[: steps.carries]
        rows.append(results[steps.carries :])
    columns = zip(*rows[order], strict=True)
    return carries + [moved(lambda *rows: np.stack(rows), *each) for each in columns]


def _contract(node: Node, arrays: list[Sets]) -> Sets:
    """The absent entries of a constant matrix are structure. Any other matrix counts as full."""
    fixed = 0 if arrays[0].value is not None else 1
    labels, value, moving = node.params["labels"], arrays[fixed].value, arrays[1 - fixed]
    if value is None or not (node.params["absent"][fixed] and is_absent(value).any()):
        return _by_axes(node, arrays)
    free = [label for label in labels[1 - fixed] if label not in labels[fixed]]
    lengths = [moving.shape[labels[1 - fixed].index(label)] for label in free]
    where = np.argwhere(~is_absent(value))
    grid = np.indices([len(where), *lengths], sparse=True)
    index = {label: at[grid[0]] for label, at in zip(labels[fixed], where.T, strict=True)}
    index |= dict(zip(free, grid[1:], strict=True))
    targets = np.arange(node.size).reshape(node.shape)[tuple(map(index.get, labels[2]))]
    sources = moving.rows[tuple(map(index.get, labels[1 - fixed]))]
    sources, targets, _ = np.broadcast_arrays(sources, targets, grid[0])
    return union_at(Sets(sources, moving.matrix), targets, node.shape)


def _correlate(node: Node, arrays: list[Sets]) -> Sets:
    signal, taps = arrays
    parts = [_spread(taps, [*range(node.ndim - 1), None], node.shape)]
    if signal.matrix is not None:
        windows = np.lib.stride_tricks.sliding_window_view(signal.rows, taps.shape[-1], -1)
        refuse_if_dense(windows.size, node.size, signal.matrix.shape[1])
        parts.append(union_over(Sets(windows, signal.matrix), [node.ndim]))
    return union(parts, node.shape)


def _accumulate(node: Node, arrays: list[Sets]) -> Sets:
    """The rule of a running sum. A long axis counts as full, which takes only one set."""
    *links, terms = arrays
    axis, length = node.params["axis"], node.shape[node.params["axis"]]
    if node.size * length > _LARGEST_TRIANGLE or any(x.matrix is not None for x in links):
        return _by_axes(node, arrays)
    for power in range((length - 1).bit_length()):
        earlier = np.maximum(np.arange(length) - 2**power, 0)
        terms = union([terms, Sets(terms.rows.take(earlier, axis), terms.matrix)], node.shape)
    return terms


def _by_axes(node: Node, arrays: list[Sets]) -> Any:
    """Every entry may depend on every other, except along the axes that are known to line up."""
    known = node.primitive.axes and node.dtype is not None
    axes = node.primitive.axes(node) if known else [[None] * x.ndim for x in node.operands]

    def result(shape: Shape) -> Sets:
        return union([_spread(*pair, shape) for pair in zip(arrays, axes, strict=True)], shape)

    return _each_result(node, result)


def _spread(array: Sets, targets: Sequence[int | None], shape: Shape) -> Sets:
    mixed = [axis for axis, target in enumerate(targets) if target is None or target < 0]
    rows, matrix, _ = union_over(array, mixed)
    kept = [target for axis, target in enumerate(targets) if axis not in mixed]
    return Sets(aligned(rows, kept, len(shape)), matrix)


def _moved(node: Node, arrays: list[Sets]) -> Sets:
    return moved(lambda *rows: node.primitive.kernel(*rows, **node.params), *arrays)


def _embed(node: Node, arrays: list[Sets]) -> Sets:
    def join(*parts: Any) -> np.ndarray:
        return np.concatenate([part.ravel() for part in parts])

    everywhere = np.arange(node.size).reshape(node.shape)
    positions = join(*(everywhere[as_key(region)] for region in node.params["regions"]))
    return union_at(moved(join, *arrays), positions, node.shape)


def _indexed(node: Node, arrays: list[Sets]) -> Sets:
    """An index that is not fixed may choose any entry."""
    index, axis, name = node.operands[-1].value, node.params["axis"], node.primitive.name
    if index is None:
        if name != "put":
            return _by_axes(node, arrays)
        return union([arrays[0], _by_axes(node, [empty(node.shape), *arrays[1:]])], node.shape)
    if name == "gather":
        return moved(lambda rows: np.take_along_axis(rows, index, axis), arrays[0])
    if name == "put":
        return moved(lambda *rows: node.primitive.kernel(*rows, index, axis), *arrays[:2])
    positions = np.take_along_axis(np.arange(node.size).reshape(node.shape), index, axis)
    return union_at(arrays[0], np.broadcast_to(positions, arrays[0].shape), node.shape)


_RULES = {
    **dict.fromkeys(BY_POSITION, _moved),
    **dict.fromkeys(BY_INDEX, _indexed),
    "embed": _embed,
    "contract": _contract,
    "correlate": _correlate,
    "cumsum": _accumulate,
    "recurrence": _accumulate,
}


def _each_result(node: Node, make: Callable[[Shape], Sets]) -> Any:
    return make(node.shape) if node.dtype is not None else [make(spec.shape) for spec in node.shape]


def find_pattern(graph: Graph) -> Any:
    """For a graph from one vector to another, a boolean matrix with sorted indices."""
    (source,), (target,) = graph.inputs, graph.outputs
    sparse = scipy_sparse()
    identity = sparse.csr_array(sparse.identity(source.size, bool, format="csr"))
    (sets,) = _run(graph, [Sets(np.arange(source.size), identity)])
    pattern = union_over(sets, []).matrix
    if pattern is None:
        return sparse.csr_array((target.size, source.size), dtype=bool)
    pattern.sum_duplicates()
    return pattern

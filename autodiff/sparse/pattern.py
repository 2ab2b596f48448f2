"""Which outputs of a linear graph can depend on which inputs, from its structure alone.

The primitives' lowering rules are run on a machine whose entries are sets of inputs.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from autodiff.core.graph import Graph
from autodiff.core.machine import has_lowering
from autodiff.core.node import Node, Shape
from autodiff.core.primitive import Primitive
from autodiff.primitives.elementwise import batch_elementwise
from autodiff.sparse.matrices import scipy_sparse
from autodiff.transforms.scan import Steps
from kernels_numba.absence import is_absent

_MOST_ENTRIES = 400_000_000
_MOST_STEPS = 20_000
_NONE = -1


class Sets(NamedTuple):
    """For each entry of an array, its row of a boolean matrix, or _NONE for the empty set."""

    rows: np.ndarray
    matrix: Any = None
    value: Any = None
    """Known only for a constant, and for a rearrangement of one."""

    @property
    def shape(self) -> Shape:
        return self.rows.shape


def _empty(shape: Shape, value: Any = None) -> Sets:
    return Sets(np.broadcast_to(_NONE, shape), None, value)


def _only(sets: Sets, kept: Any) -> Sets:
    return sets if sets.matrix is None else Sets(np.where(kept, sets.rows, _NONE), sets.matrix)


class _Dependence:
    """Implements `core.machine.Machine`."""

    def constant(self, value: Any) -> Sets:
        return _empty(np.shape(value), np.asarray(value))

    def move(self, rearrange: Callable[..., Any], *arrays: Sets) -> Sets:
        if all(each.value is not None for each in arrays):
            return self.constant(rearrange(*(each.value for each in arrays)))
        matrix, rows = _in_one_matrix(arrays)
        return Sets(np.asarray(rearrange(*rows)), matrix)

    def elementwise(
        self, primitive: Primitive, arrays: Sequence[Sets], dtype: np.dtype, params: dict[str, Any]
    ) -> Sets:
        shape = np.broadcast_shapes(*(each.shape for each in arrays))
        if primitive.name == "where" and arrays[0].value is not None:
            arrays = [_only(arrays[1], arrays[0].value), _only(arrays[2], ~arrays[0].value)]
        for position in {"scale": [0], "scale_both": [0, 1]}.get(primitive.name, []):
            if arrays[position].value is not None:
                arrays = [_only(each, ~is_absent(arrays[position].value)) for each in arrays]
        arrays = [each for each in arrays if each.matrix is not None]
        if not arrays or primitive.tangent is None:
            return _empty(shape)
        if len(arrays) == 1:
            return Sets(np.broadcast_to(arrays[0].rows, shape), arrays[0].matrix)
        matrix, rows = _in_one_matrix(arrays)
        stacked = np.stack([np.broadcast_to(each, shape) for each in rows])
        return self.reduce(primitive, Sets(stacked, matrix), [0], None)

    def reduce(self, combine: Any, array: Sets, axes: Sequence[int], start: Any) -> Sets:
        kept = [1 if axis in axes else length for axis, length in enumerate(array.shape)]
        shape = tuple(length for axis, length in enumerate(array.shape) if axis not in axes)
        positions = np.broadcast_to(np.arange(math.prod(shape)).reshape(kept), array.shape)
        return self.scatter(array, positions, shape)

    def scatter(self, array: Sets, positions: np.ndarray, shape: Shape) -> Sets:
        if array.matrix is None:
            return _empty(shape)
        size, used = math.prod(shape), array.rows != _NONE
        places = (positions.reshape(array.shape)[used], array.rows[used])
        chooser = scipy_sparse().csr_array(
            (np.ones(places[0].size, bool), places), (size, array.matrix.shape[0])
        )
        terms = chooser @ np.diff(array.matrix.indptr).astype(np.int64)
        entries = int(np.minimum(terms, array.matrix.shape[1]).sum())
        if entries > _MOST_ENTRIES:
            raise MemoryError(
                f"This derivative is not sparse: its structure allows about {entries:,} entries. "
                "Use products with it, from autodiff.func.jvp, vjp or hvp."
            )
        return Sets(np.arange(size).reshape(shape), chooser @ array.matrix)

    def require(self, condition: Sets, error: type[Exception], message: str) -> None:
        pass

    def loop(self, arrays: Sequence[Sets], body: Graph, steps: Steps) -> list[Sets]:
        carries, sequences, shared = steps.split(arrays)
        entries = {}
        for index in range(steps.length)[:: -1 if steps.reverse else 1]:
            current = [Sets(np.asarray(x.rows[index]), x.matrix) for x in sequences]
            results = self.run(body, [*carries, *current, *shared])
            carries, entries[index] = results[: steps.carries], results[steps.carries :]
        columns = zip(*(entries[index] for index in range(steps.length)), strict=True)
        return carries + [self.move(lambda *rows: np.stack(rows), *each) for each in columns]

    def run(self, graph: Graph, arguments: Sequence[Sets]) -> list[Sets]:
        def lift(node: Node) -> Sets:
            return _empty(node.shape) if node.value is None else self.constant(node.value)

        return graph.interpret(arguments, self._step, lift)

    def _step(self, node: Node, arrays: list[Any]) -> Any:
        rules = node.primitive
        if rules.name == "pick":
            return arrays[0][node.params["index"]]
        if rules.tangent is None or all(each.matrix is None for each in arrays):
            return _each_result(node, _empty)
        if rules.batch is batch_elementwise and node.dtype is not None:
            return self.elementwise(rules, arrays, node.dtype, node.params)
        if rules.name == "contract":
            return self._contract(node, arrays)
        if rules.name == "correlate":
            return self._correlate(node, arrays)
        if (
            0 < node.params["steps"].length <= _MOST_STEPS
            if rules.name == "scan"
            else has_lowering(node)
        ):
            return rules.lower(self, node, *arrays)
        return self._by_axes(node, arrays)

    def _contract(self, node: Node, arrays: list[Sets]) -> Sets:
        """The zeros of a constant matrix are structure. Any other matrix counts as full."""
        if all(each.value is None or each.value.all() for each in arrays):
            return self._by_axes(node, arrays)
        fixed = 0 if arrays[0].value is not None else 1
        labels, (value, moving) = node.params["labels"], (arrays[fixed].value, arrays[1 - fixed])
        free = [label for label in labels[1 - fixed] if label not in labels[fixed]]
        lengths = [moving.shape[labels[1 - fixed].index(label)] for label in free]
        where = np.nonzero(value) if value.ndim else ()
        grid = np.indices([where[0].size if where else 0, *lengths], sparse=True)
        index = {label: at[grid[0]] for label, at in zip(labels[fixed], where, strict=True)}
        index |= dict(zip(free, grid[1:], strict=True))
        targets = np.arange(node.size).reshape(node.shape)[tuple(map(index.get, labels[2]))]
        sources = moving.rows[tuple(map(index.get, labels[1 - fixed]))]
        sources, targets, _ = np.broadcast_arrays(sources, targets, grid[0])
        return self.scatter(Sets(sources, moving.matrix), targets, node.shape)

    def _correlate(self, node: Node, arrays: list[Sets]) -> Sets:
        signal, taps = arrays
        parts = [self._spread(taps, [*range(node.ndim - 1), None], node.shape)]
        if signal.matrix is not None:
            windows = np.lib.stride_tricks.sliding_window_view(signal.rows, taps.shape[-1], -1)
            parts.append(self.reduce(None, Sets(windows, signal.matrix), [node.ndim], None))
        return self.elementwise(node.primitive, parts, node.dtype, {})

    def _by_axes(self, node: Node, arrays: list[Sets]) -> Any:
        """Every entry may depend on every other, except along the axes that are known to line up."""
        known = node.primitive.axes and node.dtype is not None
        axes = node.primitive.axes(node) if known else [[None] * x.ndim for x in node.operands]

        def result(shape: Shape) -> Sets:
            parts = [self._spread(*pair, shape) for pair in zip(arrays, axes, strict=True)]
            return self.elementwise(node.primitive, [*parts, _empty(shape)], node.dtype, {})

        return _each_result(node, result)

    def _spread(self, array: Sets, targets: Sequence[int | None], shape: Shape) -> Sets:
        mixed = [axis for axis, target in enumerate(targets) if target is None or target < 0]
        kept: list[Any] = [target for axis, target in enumerate(targets) if axis not in mixed]
        rows, matrix, _ = self.reduce(None, array, mixed, None)
        lengths = dict(zip(kept, rows.shape, strict=True))
        rows = rows.transpose(np.argsort(kept)) if kept else rows
        return Sets(rows.reshape([lengths.get(axis, 1) for axis in range(len(shape))]), matrix)


def _each_result(node: Node, make: Callable[[Shape], Sets]) -> Any:
    return make(node.shape) if node.dtype is not None else [make(spec.shape) for spec in node.shape]


def _in_one_matrix(arrays: Sequence[Sets]) -> tuple[Any, list[np.ndarray]]:
    matrices = {id(each.matrix): each.matrix for each in arrays if each.matrix is not None}
    if len(matrices) < 2:
        return next(iter(matrices.values()), None), [each.rows for each in arrays]
    heights = [matrix.shape[0] for matrix in matrices.values()]
    starts = dict(zip(matrices, np.cumsum([0, *heights]), strict=False))
    rows = [np.where(x.rows == _NONE, _NONE, x.rows + starts.get(id(x.matrix), 0)) for x in arrays]
    return scipy_sparse().vstack(list(matrices.values()), format="csr"), rows


def find_pattern(graph: Graph) -> Any:
    """For a graph from one vector to another, a boolean matrix with sorted indices."""
    (source,), (target,) = graph.inputs, graph.outputs
    machine, sparse = _Dependence(), scipy_sparse()
    identity = sparse.csr_array(sparse.identity(source.size, bool, format="csr"))
    (sets,) = machine.run(graph, [Sets(np.arange(source.size), identity)])
    pattern = machine.reduce(None, sets, [], None).matrix
    if pattern is None:
        return sparse.csr_array((target.size, source.size), dtype=bool)
    pattern.sum_duplicates()
    return pattern

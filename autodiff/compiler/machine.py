"""What the primitives' lowering rules run on. Small arrays unroll, and large ones become loops."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.compiler.algebra import BOOL, Algebra
from autodiff.compiler.cells import Cells, Memory, split
from autodiff.compiler.constants import BUILT_IN, Pattern
from autodiff.compiler.loops import LoopBuilder
from autodiff.compiler.nests import Expression, run_in_loops
from autodiff.compiler.simplify import bits, compact, simplify
from autodiff.compiler.values import NEST, ROW
from autodiff.core.graph import Graph
from autodiff.core.node import Node, Shape
from autodiff.core.primitive import Primitive
from autodiff.primitives.elementwise import add
from autodiff.primitives.logic import both
from autodiff.transforms.scan import Steps
from kernels_numba.absence import ABSENT

Array = Cells | Expression

_MOST_VALUES = 80_000
_MOST_ENTRIES = 1_500_000
_MOST_UNROLLED_PRODUCTS = 1000
"""Beyond this, a dense matrix product is a loop even if all else could be unrolled."""
_DEEPEST_EXPRESSION = 40
_LONG = 256


class TooLargeError(Exception):
    """The program would take too long to compile in this form."""


class Machine:
    """Implements `core.machine.Machine`. Arrays of up to `unrolled` entries become scalars."""

    def __init__(self, unrolled: float) -> None:
        self.unrolled = unrolled
        self.values = Algebra()
        self.memory = Memory(self.values)
        self.checks: list[int] = []
        self.failures: list[tuple[type[Exception], str]] = []
        self._entries = self._depth = 0

    def run(
        self, graph: Graph, arguments: Sequence[Any], lift: Callable[[Node], Any]
    ) -> list[Cells]:
        uses = graph.count_uses()

        def step(node: Node, arrays: list[Any]) -> Any:
            result = node.primitive.lower(self, node, *arrays)
            return self.cells(result) if uses[node] > 1 else result

        return list(map(self.cells, graph.interpret(arguments, step, lift)))

    def cells(self, array: Any) -> Any:
        return run_in_loops(self.memory, array) if isinstance(array, Expression) else array

    def constant(self, value: Any) -> Cells:
        value = np.asarray(value)
        least = compact(value)
        distinct, places = np.unique(bits(least).ravel(), return_inverse=True)
        numbers = [self.values.constant(entry, value.dtype) for entry in distinct.view(value.dtype)]
        least = np.array(numbers, np.int64)[places].reshape(least.shape)
        return Cells(np.broadcast_to(least, value.shape), value.dtype)

    def pooled(self, pattern: Pattern, pool: np.ndarray | None, shape: Shape) -> Cells:
        """A constant, some of whose entries are read from the cells of a pool."""
        slots, entries = pattern
        numbers = self.constant(np.where(slots == BUILT_IN, entries, entries.dtype.type(0))).numbers
        if pool is not None:
            numbers = np.where(slots == BUILT_IN, numbers, pool[slots])
        return Cells(np.broadcast_to(numbers, shape), entries.dtype)

    def move(self, rearrange: Callable[..., Any], *arrays: Array) -> Cells:
        numbers = rearrange(*(self.cells(array).numbers for array in arrays))
        return Cells(np.asarray(numbers), arrays[0].dtype)

    def elementwise(
        self, primitive: Primitive, arrays: Sequence[Array], dtype: np.dtype, params: dict[str, Any]
    ) -> Array:
        shape, fixed = np.broadcast_shapes(*(each.shape for each in arrays)), tuple(params.items())
        size = math.prod(shape)
        if self._loops_over(size, arrays):
            # An operand that is stretched would be computed many times over.
            operands = [
                each
                if isinstance(each, Expression)
                and each.shape == shape
                and each.depth < _DEEPEST_EXPRESSION
                else self.cells(each)
                for each in arrays
            ]
            depth = 1 + max(getattr(each, "depth", 0) for each in operands)
            return Expression(primitive, operands, fixed, shape, dtype, depth)
        self._spend(size)
        columns = [self.memory.read(np.broadcast_to(self.cells(a).numbers, shape)) for a in arrays]
        rows = list(zip(*columns, strict=True))
        results = {
            row: self.values.apply(primitive, row, dtype, fixed) for row in dict.fromkeys(rows)
        }
        return Cells(np.array([results[row] for row in rows], np.int64).reshape(shape), dtype)

    def reduce(self, combine: Primitive, array: Array, axes: Sequence[int], start: Any) -> Cells:
        shape, dtype, values = array.shape, array.dtype, self.values
        kept = [axis for axis in range(len(shape)) if axis not in axes]
        result_shape, length = (
            tuple(shape[axis] for axis in kept),
            math.prod(shape[a] for a in axes),
        )
        if length == 0:
            return self.constant(np.full(result_shape, 0 if combine is add else start, dtype))
        if length == 1:
            return self.move(lambda numbers: numbers.reshape(result_shape), array)
        if self._loops_over(math.prod(shape), [array]):
            return run_in_loops(self.memory, array, list(axes), combine, start)
        terms = self.memory.read(self.cells(array).numbers.transpose([*kept, *axes]))
        before, results = len(values.table), []
        for first in range(0, len(terms), length):
            total = terms[first]
            for term in terms[first + 1 : first + length]:
                if combine is not add or term not in values.absent:
                    total = values.apply(combine, (total, term), dtype)
            results.append(total)
        dense = len(values.table) - before > max(2 * _MOST_UNROLLED_PRODUCTS, len(terms))
        if length >= 12 and dense:
            raise TooLargeError
        return Cells(np.array(results, np.int64).reshape(result_shape), dtype)

    def scatter(self, array: Array, positions: np.ndarray, shape: Shape) -> Cells:
        numbers, size = self.cells(array).numbers.ravel(), math.prod(shape)
        absent = self.values.constant(ABSENT, array.dtype)
        numbers, positions = numbers[numbers != absent], positions.ravel()[numbers != absent]
        # A table with a row for each position, padded with absent terms, and then its row sums.
        order = np.argsort(positions, kind="stable")
        counts = np.bincount(positions, minlength=size)
        depth = int(counts.max(initial=1))
        self._spend(size * depth)
        table = np.full((size, depth), absent)
        ranks = np.arange(order.size) - np.repeat(np.cumsum(counts) - counts, counts)
        table[positions[order], ranks] = numbers[order]
        return self.reduce(
            add, Cells(table.reshape(*shape, depth), array.dtype), [len(shape)], ABSENT
        )

    def require(self, condition: Array, error: type[Exception], message: str) -> None:
        holds = self.reduce(both, condition, range(len(condition.shape)), True)
        self.failures.append((error, message))
        operands = tuple(self.memory.read(holds.numbers))
        self.checks.append(self.values.fresh("require", operands, len(self.failures), BOOL, ROW))

    def loop(self, arrays: Sequence[Array], body: Graph, steps: Steps) -> list[Cells]:
        cells, graph = list(map(self.cells, arrays)), simplify(body, for_kernel=True)
        if steps.length == 0:
            stacks = [np.empty((0, *y.shape), y.dtype) for y in body.outputs[steps.carries :]]
            return [*cells[: steps.carries], *map(self.constant, stacks)]

        def step(arguments: list[Cells]) -> list[Cells]:
            return self.run(graph, arguments, lambda node: self.constant(node.value))

        self._depth += 1
        builder = LoopBuilder(self.memory, steps, NEST << self._depth, self.unrolled)
        results = builder.build(cells, step, self.checks)
        self._depth -= 1
        return results

    def _loops_over(self, size: int, arrays: Sequence[Array]) -> bool:
        """Even in flat code, a long array that is in memory already is left there."""
        return size > self.unrolled or any(
            isinstance(each, Expression)
            or (each.numbers.size > _LONG and split(each.numbers)[0].all())
            for each in arrays
        )

    def _spend(self, entries: int) -> None:
        self._entries += entries
        if self._entries > _MOST_ENTRIES or len(self.values.table) > _MOST_VALUES:
            raise TooLargeError

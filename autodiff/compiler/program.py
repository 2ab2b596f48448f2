"""A graph for one sample, lowered to the values and statements of a kernel."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from autodiff.compiler.cells import Cells
from autodiff.compiler.constants import Constants
from autodiff.compiler.costs import Cost, cost
from autodiff.compiler.machine import Machine, TooLargeError
from autodiff.compiler.values import ROW
from autodiff.core.graph import Graph
from autodiff.core.node import Node, Shape
from kernels_numba.transposes import strips

_QUICK_TO_COMPILE = 1500
_LARGEST_PROGRAM = 20_000
_UNROLLED_BESIDE_LOOPS = 16
_LARGEST_UNROLLED_PORT = 400


class Port(NamedTuple):
    """An array that a kernel reads or writes. Its shape is `(*before, rows, *after)`.

    Without `before` it has no rows: an input that the samples share, or the sum of an output.
    """

    dtype: np.dtype
    before: Shape | None
    after: Shape

    @property
    def outer(self) -> int:
        return math.prod(self.before or ())

    @property
    def inner(self) -> int:
        return math.prod(self.after)


class Transfer(NamedTuple):
    """The detail of a statement that moves a whole array to a port, in a loop."""

    port: int
    cells: np.ndarray


class Program:
    """The kernel's arrays are the inputs, then the pools of constants, then the outputs."""

    def __init__(
        self,
        graph: Graph,
        constants: Constants,
        inputs: Sequence[Port],
        outputs: Sequence[Port],
        width: int,
        unrolled: float,
    ) -> None:
        self.machine = machine = Machine(unrolled)
        self.values, self.memory, self.width = machine.values, machine.memory, width
        pool_ports = [Port(dtype, None, pool.shape) for dtype, pool in constants.pools.items()]
        self.ports = [*inputs, *pool_ports, *outputs]
        self.first_output = len(inputs) + len(pool_ports)
        arguments = [self._read(at, node.shape) for at, node in enumerate(graph.inputs)]
        pools = {
            port.dtype: self._read(at, port.after, present=True).numbers
            for at, port in enumerate(pool_ports, len(inputs))
        }

        def lift(node: Node) -> Cells:
            return machine.pooled(constants.patterns[node], pools.get(node.dtype), node.shape)

        results = machine.run(graph, arguments, lift)
        self.writes = [self._write(at, each) for at, each in enumerate(results, self.first_output)]
        self.statements = [*machine.checks, *(each for write in self.writes for each in write)]
        self.cost = self.cost_of(self.statements)

    def cost_of(self, statements: Sequence[int]) -> Cost:
        """The size of all the code for some statements, and the time of what each sample runs."""
        values, sizes = self.values, self.memory.sizes
        everything = cost(values, values.schedule(statements)[0], sizes)
        if not any(port.before is not None for port in self.ports[: self.first_output]):
            return everything
        return Cost(everything.size, cost(values, values.schedule(statements, ROW)[0], sizes).time)

    def _is_unrolled(self, size: int) -> bool:
        return size <= min(self.machine.unrolled, _LARGEST_UNROLLED_PORT)

    def _read(self, position: int, shape: Shape, present: bool = False) -> Cells:
        port, values = self.ports[position], self.values
        if port.before is None or not self._is_unrolled(math.prod(shape)):
            kind, loops = ("shared", 0) if port.before is None else ("read_all", ROW)
            buffer = values.fresh(kind, (), position, port.dtype, loops)
            return Cells(self.memory.declare(buffer, shape, present), port.dtype)
        numbers = np.empty((port.outer, port.inner), np.int64)
        for outer in range(port.outer):
            for strip in strips(port.inner, self.width)[::-1]:
                source = values.fresh("strip", (), (position, outer, strip), port.dtype, ROW)
                for at, column in enumerate(strip):
                    numbers[outer, column] = values.intern("column", (source,), at, port.dtype)
        return Cells(numbers.reshape(shape), port.dtype)

    def _write(self, position: int, cells: Cells) -> list[int]:
        port, values, memory = self.ports[position], self.values, self.memory
        if cells.numbers.size == 0:
            return []
        if port.before is None or not self._is_unrolled(cells.numbers.size):
            stored = memory.stored(cells).ravel()
            kind = "accumulate" if port.before is None else "write_all"
            return [
                values.fresh(
                    kind, memory.buffers(stored), Transfer(position, stored), port.dtype, ROW
                )
            ]
        rows = cells.numbers.reshape(port.outer, port.inner)
        return [
            values.fresh(
                "write", tuple(memory.read(row[strip])), (position, outer, strip), port.dtype, ROW
            )
            for outer, row in enumerate(rows)
            for strip in strips(port.inner, self.width)
        ]


def lower(
    graph: Graph, constants: Constants, inputs: Sequence[Port], outputs: Sequence[Port], width: int
) -> Program | None:
    """Flat code is faster, since masks fold, and loops compile sooner. None if neither will do."""

    def attempt(unrolled: float) -> Program | None:
        try:
            program = Program(graph, constants, inputs, outputs, width, unrolled)
        except TooLargeError:
            return None
        return program if program.cost.size <= _LARGEST_PROGRAM else None

    flat = attempt(math.inf)
    if flat and flat.cost.size <= _QUICK_TO_COMPILE:
        return flat
    looped = attempt(_UNROLLED_BESIDE_LOOPS)
    if flat is None or looped is None:
        return flat or looped
    # The longer flat code takes to compile, the more it must gain; and one lane runs only once.
    gain = 1 + flat.cost.size / (_LARGEST_PROGRAM if width > 1 else _QUICK_TO_COMPILE) * 4
    return flat if looped.cost.time > gain * flat.cost.time else looped

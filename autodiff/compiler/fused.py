"""A graph for one sample as a callable over a whole batch, and the kernels that they share."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from autodiff.compiler.constants import Constants, fingerprint
from autodiff.compiler.program import Port, lower
from autodiff.compiler.tiles import OUT_OF_MEMORY, kernel_body, total_dtype
from autodiff.core.graph import Graph
from autodiff.core.limits import ALWAYS_FITS, require_memory
from kernels_numba import jit, native, pool, target

_BLOCK_NANOSECONDS = 5000
_MOST_PARTIAL_SUMS = 1 << 18
_MOST_KERNELS = 64


class Kernel:
    """Machine code for every graph that has one fingerprint."""

    def __init__(self, entry: native.Kernel, facts: Any) -> None:
        self.entry = entry
        self.width, self.cost, self.failures = facts
        self.is_slow = self.cost.is_slow

    def fail(self, status: int) -> None:
        if status == OUT_OF_MEMORY:
            raise MemoryError("A compiled function could not allocate its scratch memory.")
        error, message = self.failures[status - 1]
        raise error(message)


kernels: dict[str, Kernel | None] = {}
"""The most recently wanted, by fingerprint, with None for a graph that is too large.

Any other kernel lives only as long as a function that uses it.
"""


class Origin(NamedTuple):
    """How a graph got its kernel."""

    source: str
    seconds: float
    operations: Counter[str]


class Fused:
    """Takes an array for each input port, of just its dtype and shape, and gives fresh results."""

    def __init__(
        self,
        kernel: Kernel,
        pools: list[np.ndarray],
        inputs: Sequence[Port],
        outputs: Sequence[Port],
        origin: Origin,
    ) -> None:
        self.origin = origin
        self.kernel, self._pools, self._inputs, self._outputs = kernel, pools, inputs, outputs
        mapped = [
            (at, len(port.before)) for at, port in enumerate(inputs) if port.before is not None
        ]
        self._rows_from = mapped[0] if mapped else None
        self._tile_nanoseconds = kernel.cost.nanoseconds
        stacked = [port for port in outputs if port.before is not None]
        self._row_bytes = sum(port.outer * port.inner * port.dtype.itemsize for port in stacked)
        self._summed = sum(port.inner for port in outputs if port.before is None)
        tiles = max(8 if self._summed else 1, int(_BLOCK_NANOSECONDS / self._tile_nanoseconds))
        self._block_rows = tiles * kernel.width
        self.allocators: dict[int, Callable[[], np.ndarray]] = {}
        """For a fixed number of rows, other ways to get an output's contiguous memory."""

    def __call__(self, *arrays: Any) -> list[Any]:
        assert self._rows_from is not None
        return self.run(arrays[self._rows_from[0]].shape[self._rows_from[1]], *arrays)

    def run(self, rows: int, *arrays: Any) -> list[Any]:
        kernel, width, block_rows = self.kernel, self.kernel.width, self._block_rows
        if rows * self._row_bytes > ALWAYS_FITS:
            require_memory(rows * self._row_bytes, "This batch's result", "Or pass a Dask array.")
        padded = rows if rows >= width or rows == 0 else width
        if padded != rows:
            repeated = np.minimum(np.arange(width), rows - 1)
            arrays = tuple(
                array if port.before is None else array.take(repeated, len(port.before))
                for array, port in zip(arrays, self._inputs, strict=True)
            )
        if self._summed:  # blocks depend on the rows alone, so sums do not depend on the threads
            block_rows *= 1 + rows // block_rows // max(64, _MOST_PARTIAL_SUMS // self._summed)
        blocks = -(-rows // block_rows)
        results = [
            np.empty((blocks, *port.after), total_dtype(port))
            if port.before is None
            else self.allocators[position]()
            if position in self.allocators
            else np.empty((*port.before, padded, *port.after), port.dtype)
            for position, port in enumerate(self._outputs)
        ]
        flat = [*map(jit.clean, arrays), *self._pools, *[result.ravel() for result in results]]
        guess = self._tile_nanoseconds * min(padded, block_rows) / width
        run = pool.run_stoppable if kernel.is_slow else pool.run
        if rows and (status := run(kernel.entry, (padded, rows, block_rows, *flat), blocks, guess)):
            kernel.fail(status)
        if padded == rows and not self._summed:
            return results
        return [
            np.add.reduce(result, 0, initial=None if rows else 0).astype(port.dtype)
            if port.before is None
            else result[(slice(None),) * len(port.before) + (slice(rows),)].copy()
            if padded != rows
            else result
            for result, port in zip(results, self._outputs, strict=True)
        ]

    def run_once(self, *arrays: Any) -> list[Any]:
        """For a kernel with one lane and no mapped input: the results without their one row."""
        results, flat = [], [*map(jit.clean, arrays), *self._pools]
        for port in self._outputs:
            results.append(result := np.empty(port.after, port.dtype))
            flat.append(result.ravel())
        kernel = self.kernel
        if kernel.is_slow:
            status = pool.run_stoppable(kernel.entry, (1, 1, 1, *flat), 1, self._tile_nanoseconds)
        else:
            status = kernel.entry(0, 0, 1, 1, 1, 1, *flat)
        if status:
            kernel.fail(status)
        return results


def lane_count(graph: Graph) -> int:
    single = all(node.dtype is None or node.dtype != np.float64 for node in graph.nodes)
    return target.vector_bytes() // (4 if single else 8)


def fuse(graph: Graph, inputs: Sequence[Port], outputs: Sequence[Port], width: int) -> Fused | None:
    """One kernel for a simplified graph whose nodes all have lowerings. None if it is too large."""
    constants = Constants(graph)
    key = fingerprint(graph, constants, inputs, outputs, width)
    name, started = f"fused_{key}", time.perf_counter()
    with jit.lock:
        if key in kernels:
            source = "memory"
        elif stored := jit.recall(name):
            source, kernels[key] = "disk", Kernel(*stored)
        elif program := lower(graph, constants, inputs, outputs, width):
            facts = program.width, program.cost, program.machine.failures
            entry = jit.compile_native(name, *kernel_body(program), facts)
            source, kernels[key] = "compiler", Kernel(entry, facts)
        kernel = kernels[key] = kernels.pop(key, None)
        if len(kernels) > _MOST_KERNELS:
            del kernels[next(iter(kernels))]
    if kernel is None:
        return None
    operations = Counter(node.primitive.name for node in graph.nodes)
    origin = Origin(source, time.perf_counter() - started, operations)
    return Fused(kernel, list(constants.pools.values()), inputs, outputs, origin)

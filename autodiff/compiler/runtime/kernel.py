"""Machine code, and a graph's way of calling it."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from autodiff.compiler.llvm.emitter import FIRST_FAILURE
from autodiff.compiler.lower.program import Batch
from autodiff.compiler.passes.constants import operations_of
from autodiff.compiler.runtime import recycling
from autodiff.compiler.runtime.host import HostCall, serve
from autodiff.core.graph import Graph, bytes_of
from autodiff.core.size_limits import ALWAYS_FITS, require_memory
from kernels_numba import jit, native, pool

_BYTE = np.dtype(np.uint8)


class Facts(NamedTuple):
    """What is stored with a kernel's code."""

    size: int
    """In instructions."""
    nanoseconds: float
    """A guess: for a call, or for each sample of a batch."""
    has_threads: bool
    shared_bytes: int
    local_bytes: int
    """The arena holds the shared bytes, and then these for each thread."""
    sites: list[HostCall]
    lanes: int
    nests: int
    listing: list[str]


class Kernel(NamedTuple):
    """Machine code and its facts. All graphs with the same fingerprint share one."""

    entry: native.Kernel
    facts: Facts


class Executable:
    """Takes an array for each input of a graph, of just its dtype and shape. Results are fresh.

    With a `batch`, the arrays have their axes of samples too.
    """

    def __init__(
        self, kernel: Kernel, graph: Graph, pools: Sequence[np.ndarray], batch: Batch | None
    ) -> None:
        self.kernel, self.graph, self.batch, self._pools = kernel, graph, batch, pools
        self.source, self.seconds = "memory", 0.0
        """Where the kernel came from, and how long that took."""
        facts = kernel.facts
        self.operations = operations_of(graph)
        self._host = functools.partial(serve, facts.sites, self.operations)
        self._specs = [node.spec for node in graph.outputs]
        self._scalars = [at for at, node in enumerate(graph.outputs) if not (batch or node.shape)]
        self._bytes = sum(map(bytes_of, graph.outputs))
        if batch:
            self._rows_from = next((at, x) for at, x in enumerate(batch.inputs) if x is not None)
            pairs = zip(self._specs, batch.outputs, strict=True)
            self._around_rows = [(shape[:at], shape[at:], dtype) for (shape, dtype), at in pairs]
        else:
            held = self._bytes + facts.shared_bytes
            require_memory(held, "This result, with the arrays on the way to it,")

    def __call__(self, *arrays: Any) -> list[Any]:
        if self.batch:
            return self._run_batch(self.batch, arrays)
        results = self._launch(1, arrays, self._specs)
        for position in self._scalars:
            results[position] = results[position][()]
        return results

    def _run_batch(self, batch: Batch, arrays: Sequence[Any]) -> list[Any]:
        rows = arrays[self._rows_from[0]].shape[self._rows_from[1]]
        if 0 < rows < batch.lanes:
            repeated = np.minimum(np.arange(batch.lanes), rows - 1)
            pairs = zip(arrays, batch.inputs, strict=True)
            padded = self._run_batch(
                batch, [x if at is None else x.take(repeated, at) for x, at in pairs]
            )
            return [y.take(range(rows), at) for y, at in zip(padded, batch.outputs, strict=True)]
        if rows * self._bytes > ALWAYS_FITS:
            require_memory(rows * self._bytes, "This batch's result", "Or pass a Dask array.")
        specs = [((*before, rows, *after), dtype) for before, after, dtype in self._around_rows]
        return self._launch(rows, arrays, specs) if rows else [np.empty(*spec) for spec in specs]

    def _launch(self, rows: int, arrays: Sequence[Any], specs: Sequence[Any]) -> list[Any]:
        """Run the kernel, and give its results, which have these shapes and dtypes."""
        entry, facts = self.kernel
        board, threads = pool.threads_for(rows * facts.nanoseconds) if facts.has_threads else (0, 1)
        size = facts.shared_bytes + threads * facts.local_bytes
        total = size + rows * self._bytes
        if rows * self._bytes < recycling.LARGE_RESULTS:
            results = [np.empty(shape, dtype) for shape, dtype in specs]
        else:
            results = [recycling.empty(shape, dtype, total) for shape, dtype in specs]
        arena = size and recycling.empty((size,), _BYTE, total)
        inputs = map(jit.clean, arrays)
        status = entry(id(self._host), board, threads, arena, rows, *inputs, *self._pools, *results)
        if status:
            params = self.operations[FIRST_FAILURE - status].params
            raise params["error"](params["message"])
        return results

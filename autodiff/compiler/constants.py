"""A graph's constants as data, so that a graph with other weights is the same kernel."""

from __future__ import annotations

import hashlib
from typing import Any, NamedTuple

import numpy as np

from autodiff.compiler.simplify import compact
from autodiff.core.graph import Graph
from autodiff.core.node import Node
from kernels_numba.absence import is_absent

_FEW = 32
BUILT_IN = -1


class Pattern(NamedTuple):
    """For each entry of a compacted constant, its place in the pool, or BUILT_IN and its value."""

    slots: np.ndarray
    values: np.ndarray


class Constants:
    """Pools, one for each dtype, of the entries that do not shape the code.

    Zeros and ones do: they carry masks, and fold. Equal entries share a slot, so that what is
    computed from them merges, except in an array of weights, which keeps its order for loops.
    """

    def __init__(self, graph: Graph) -> None:
        self._entries: dict[np.dtype, list[Any]] = {}
        self._slots: dict[tuple[np.dtype, float], int] = {}
        self.patterns = {node: self._place(compact(node.value)) for node in graph.captured}
        self.pools = {dtype: np.array(entries, dtype) for dtype, entries in self._entries.items()}

    def _place(self, value: np.ndarray) -> Pattern:
        dtype, slots = value.dtype, np.full(value.shape, BUILT_IN)
        if value.size > _FEW and np.unique(value).size > _FEW and not is_absent(value).any():
            entries = self._entries.setdefault(dtype, [])
            slots = np.arange(len(entries), len(entries) + value.size).reshape(value.shape)
            entries += value.ravel().tolist()
        elif dtype.kind == "f":
            pooled = np.isfinite(value) & (value != 0) & (abs(value) != 1)
            slots[pooled] = [self._slot(dtype, entry) for entry in value[pooled].tolist()]
        # A lowering may read an integer operand, such as an index, so it is part of the kernel.
        hidden = (slots != BUILT_IN) & (dtype.kind == "f")
        return Pattern(slots, np.where(hidden, dtype.type(0), value))

    def _slot(self, dtype: np.dtype, entry: float) -> int:
        entries = self._entries.setdefault(dtype, [])
        slot = self._slots.setdefault((dtype, entry), len(entries))
        if slot == len(entries):
            entries.append(entry)
        return slot


def fingerprint(graph: Graph, constants: Constants, *details: Any) -> str:
    """Equal for graphs that differ only in their pooled constants."""
    everything = [*graph.inputs, *graph.captured, *graph.nodes]
    numbers = {node: number for number, node in enumerate(everything)}

    def text(param: Any) -> str:
        if isinstance(param, type) and (
            "<" in param.__qualname__ or param.__module__ == "__main__"
        ):
            return f"{param} {id(param)}"  # another class may come to have its name
        if not isinstance(param, Graph):
            return repr(param)
        inner = Constants(param)
        return fingerprint(param, inner, [pool.tobytes() for pool in inner.pools.values()])

    def line(node: Node) -> Any:
        if node in constants.patterns:
            slots, values = constants.patterns[node]
            content = hashlib.sha256(slots.tobytes() + values.tobytes()).hexdigest()
            return node.shape, node.dtype.char, slots.shape, content
        if numbers[node] < len(graph.inputs):
            return node.shape, node.dtype.char
        params = [(name, text(param)) for name, param in node.params.items()]
        return node.primitive.name, [numbers[operand] for operand in node.operands], params

    lines = [*map(line, everything), [numbers[node] for node in graph.outputs], details]
    return hashlib.sha256(repr(lines).encode()).hexdigest()[:32]

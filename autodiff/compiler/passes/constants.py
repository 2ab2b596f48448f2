"""A graph's constants as data, so that a graph with other weights or another mesh is one kernel."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from autodiff.compiler.passes.simplify import compact
from autodiff.core.forms import Check, Form
from autodiff.core.graph import Graph
from autodiff.core.node import Node, Shape
from kernels_numba.absence import is_absent

_FEW = 32
_MOST_INDICES, _MOST_ENTRIES = 256, 1 << 14
"""Larger arrays of integers, and of anything else, are nothing but data."""

BUILT_IN = -1


def is_built_in(node: Node) -> bool:
    """Whether a constant's integers are part of the kernel, so that unrolled code can use them."""
    return node.size <= _MOST_INDICES


class Constant(NamedTuple):
    """Where the compacted entries of a constant are, and what the code may know of them."""

    pool: int
    start: int
    shape: Shape
    present: bool
    slots: np.ndarray | None = None
    """For each entry, the first place in the pool that holds its value, or BUILT_IN."""
    entries: np.ndarray | None = None
    """The values of those that are built in."""
    ramp: tuple[int, ...] | None = None
    """For evenly spaced integers: the first, and the step along each axis."""


def form_of(node: Node) -> Form | None:
    """How a kernel computes the node. None if it cannot, or the node is an input or a constant."""
    return node.primitive.lower(node) if node.primitive and node.primitive.lower else None


def graphs_in(graph: Graph) -> Iterator[Graph]:
    """The graph and the bodies of its loops."""
    yield graph
    for node in graph.nodes:
        if isinstance(body := node.params.get("body"), Graph):
            yield from graphs_in(body)


def _ramp(value: np.ndarray) -> tuple[int, ...] | None:
    if value.dtype.kind != "i" or value.size < 2 or abs(value[(0,) * value.ndim]) > 1 << 40:
        return None
    corners = np.minimum(np.eye(value.ndim, dtype=int), np.subtract(value.shape, 1))
    first = int(value.flat[0])
    steps = [int(value[tuple(corner)]) - first for corner in corners]
    if max(map(abs, steps)) * value.size > 1 << 40:
        return None
    grid: Any = np.indices(value.shape, sparse=True)
    is_even = np.all(first + sum(n * at for n, at in zip(steps, grid, strict=True)) == value)
    return (first, *steps) if is_even else None


class Constants:
    """Small constants share a pool for each dtype, and a large one is a pool by itself.

    Zeros and ones are built into the code: they carry masks, and fold. Equal entries share a slot,
    so that what is computed from them merges. Neither holds in an array of weights.
    """

    def __init__(self, graph: Graph) -> None:
        self._parts: list[list[np.ndarray]] = []
        self._shared: dict[np.dtype, tuple[int, int]] = {}
        self._slots: dict[tuple[np.dtype, float], int] = {}
        nodes = dict.fromkeys(node for each in graphs_in(graph) for node in each.captured)
        self.places = {node: self._place(node) for node in nodes}
        self.pools = [x[0] if len(x) == 1 else np.concatenate(x) for x in self._parts]

    def _reserve(self, value: np.ndarray) -> tuple[int, int]:
        is_small = value.size <= _MOST_ENTRIES
        pool, start = (is_small and self._shared.get(value.dtype)) or (len(self._parts), 0)
        self._parts += [[]] if pool == len(self._parts) else []
        self._parts[pool].append(np.require(value, None, ["C", "A"]).reshape(-1))
        if is_small:
            self._shared[value.dtype] = pool, start + value.size
        return pool, start

    def _place(self, node: Node) -> Constant:
        value, dtype = compact(node.value), node.dtype
        present = dtype.kind != "f" or not is_absent(value).any()
        pool, start = self._reserve(value)
        found = Constant(pool, start, value.shape, present, ramp=_ramp(value))
        if value.size > _MOST_ENTRIES or (dtype.kind == "i" and value.size > _MOST_INDICES):
            return found
        slots = np.full(value.shape, BUILT_IN)
        if dtype.kind == "f":
            if present and value.size > _FEW and np.unique(value).size > _FEW:
                return found
            pooled = np.flatnonzero(np.isfinite(value) & (value != 0) & (abs(value) != 1))
            pairs = zip(value.flat[pooled].tolist(), (start + pooled).tolist(), strict=True)
            slots.flat[pooled] = [self._slots.setdefault((dtype, x), at) for x, at in pairs]
        return found._replace(
            slots=slots, entries=np.where(slots == BUILT_IN, value, dtype.type(0))
        )


def operations_of(graph: Graph) -> list[Node]:
    """Every node, in an order that equal graphs share. A kernel refers to one by its place here."""
    return [node for each in graphs_in(graph) for node in each.nodes]


def fingerprint(graph: Graph, constants: Constants, *details: Any) -> str:
    """Equal for graphs that differ only in their pools, and in what they leave to Python."""

    def line(node: Node, numbers: dict[Node, int]) -> Any:
        if node in constants.places:
            pool, start, shape, present, slots, entries, ramp = constants.places[node]
            known = b"".join(each.tobytes() for each in (slots, entries) if each is not None)
            digest = hashlib.sha256(known).hexdigest()
            return node.shape, node.dtype.char, pool, start, shape, present, ramp, digest
        if node.primitive is None:
            return node.shape, node.dtype.char
        params = {} if isinstance(form_of(node), Check | None) else node.params
        words = [(name, repr(x)) for name, x in params.items() if not isinstance(x, Graph)]
        operands = [numbers[operand] for operand in node.operands]
        return node.primitive.name, operands, words, node.shape, node.dtype

    lines: list[Any] = [details]
    for each in graphs_in(graph):
        everything = [*each.inputs, *each.captured, *each.nodes]
        numbers = {node: number for number, node in enumerate(everything)}
        lines += [[line(x, numbers) for x in everything], [numbers[x] for x in each.outputs]]
    return hashlib.sha256(repr(lines).encode()).hexdigest()[:32]

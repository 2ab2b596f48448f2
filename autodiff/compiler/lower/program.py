"""A whole graph, or a graph for one sample in a loop over any number of them, as a program."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from autodiff.compiler.ir.costs import MANY_ROWS
from autodiff.compiler.ir.indices import Index, Symbol
from autodiff.compiler.ir.statements import Buffer, For, Procedure
from autodiff.compiler.lower.builder import Builder, Read, Window, window_at
from autodiff.compiler.lower.fusion import FormOf, Planner
from autodiff.compiler.lower.lowering import Lowering
from autodiff.compiler.lower.plan import Unrolling
from autodiff.compiler.passes.constants import Constants, operations_of
from autodiff.core.arrays import INT64
from autodiff.core.forms import View
from autodiff.core.graph import Graph
from autodiff.core.node import Node
from autodiff.primitives.arithmetic import mul


class Batch(NamedTuple):
    """Where the arrays of a graph for one sample have their axis of samples."""

    inputs: tuple[int | None, ...]
    """None is for an input that the samples share."""
    outputs: tuple[int, ...]
    lanes: int
    """The samples in a tile. The kernel must be given at least so many."""
    registers: int = 1
    """How many SIMD registers those lanes fill."""


def _sample_window(
    builder: Builder, buffer: Buffer, node: Node, axis: int, row: Index, rows: Index
) -> Window:
    values, inner = builder.values, max(1, math.prod(node.shape[axis:]))

    def offset(flat: Index) -> Index:
        # The buffer's size is unknown, so the index within a sample is what keeps to its bounds.
        flat = values.clamped(values.index(flat), node.size) if not isinstance(flat, int) else flat
        outer = flat // inner
        if isinstance(outer, int):
            before = rows * outer
        else:
            product = values.apply(mul, (values.index(outer), values.index(rows)), INT64)
            before = values.computed(product, 0, MANY_ROWS * node.size)
        return (before + row) * inner + flat % inner

    return Window(buffer, offset)


def _part_shared(graph: Graph, batch: Batch, form_of: FormOf) -> tuple[Graph, Graph]:
    """What is computed once for all samples, and the rest, whose last inputs are its outputs."""
    pairs = list(zip(graph.inputs, batch.inputs, strict=True))
    varying = {node for node, axis in pairs if axis is not None}
    for node in graph.nodes:
        if not varying.isdisjoint(node.operands):
            varying.add(node)
    shared: dict[Node, None] = {}
    used = [operand for node in graph.nodes if node in varying for operand in node.operands]
    for source in (*graph.outputs, *used):
        node = source
        while node.primitive and node not in varying and isinstance(form_of(node), View):
            node = node.operands[0]
        if node.primitive and node not in varying:
            shared[node] = None
    return Graph(graph.inputs, [*shared]), Graph([*graph.inputs, *shared], graph.outputs)


def lower(
    graph: Graph,
    constants: Constants,
    form_of: FormOf,
    batch: Batch | None,
    unrolling: Unrolling,
    size: float,
) -> Procedure:
    """Raises `TooLargeError` once it is clear that there will be more than `size` instructions."""
    builder = Builder(constants, operations_of(graph), unrolling, size)
    rows = batch and Symbol(batch.lanes, MANY_ROWS, 0)

    def argument(name: str, node: Node, axis: int | None, is_input: bool) -> Buffer:
        size = rows.index * node.size if rows and axis is not None else node.size
        return Buffer(name, node.dtype, size, is_input=is_input)

    def run(part: Graph, inputs: Sequence[Window], outputs: Sequence[Window], lanes: bool) -> None:
        reads: list[Read] = [*map(builder.reader, inputs, [node.shape for node in part.inputs])]
        Lowering(builder, Planner(part, form_of, unrolling, lanes, 0).plan, reads, outputs).run()

    in_axes = batch.inputs if batch else [None] * len(graph.inputs)
    out_axes = batch.outputs if batch else [None] * len(graph.outputs)
    inputs = [argument(f"x{at}", x, in_axes[at], True) for at, x in enumerate(graph.inputs)]
    outputs = [argument(f"y{at}", y, out_axes[at], False) for at, y in enumerate(graph.outputs)]
    if not (batch and rows):
        run(graph, [*map(window_at, inputs)], [*map(window_at, outputs)], False)
    else:
        once, each = _part_shared(graph, batch, form_of)
        shared = [window_at(builder.declare("shared", x.dtype, x.size)) for x in once.outputs]
        run(once, [*map(window_at, inputs)], shared, False)
        row = builder.values.counter(0, MANY_ROWS - 1)
        windows = [
            window_at(buffer)
            if axis is None
            else _sample_window(builder, buffer, node, axis, row.index, rows.index)
            for buffer, node, axis in zip(
                inputs + outputs, graph.inputs + graph.outputs, (*in_axes, *out_axes), strict=True
            )
        ]
        with builder.inside(row) as block:
            run(each, windows[: len(inputs)] + shared, windows[len(inputs) :], True)
        builder.add(For(0, rows.index, [block], lanes=batch.lanes, registers=batch.registers))
    arguments = [*inputs, *builder.pools, *outputs]
    return Procedure(builder.values, builder.block, arguments, outputs, rows, builder.notes)

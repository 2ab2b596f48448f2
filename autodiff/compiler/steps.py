"""Each region of a graph as something to call: a fused kernel, or the primitives' own kernels."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from autodiff.compiler.fused import Fused, fuse, lane_count
from autodiff.compiler.program import Port
from autodiff.compiler.regions import ALONE, SMALL, Region, partition
from autodiff.compiler.rows import Rows, Source, choose_rows, sample_graph, work
from autodiff.compiler.simplify import compact, simplify
from autodiff.core.graph import Graph, by_serial, history, reapply
from autodiff.core.node import Node, Scope, Spec, constant
from autodiff.core.shapes import spans
from autodiff.primitives.slicing import concat_p
from autodiff.transforms.scan import run_steps, scan_p

_MOST_PREPARATION = 512


class Step(NamedTuple):
    run: Callable[..., Sequence[Any]]
    sources: Sequence[Node]
    targets: Sequence[Node]
    nodes: Sequence[Node]
    fused: Fused | None
    rows: int = 1
    refused: bool = False
    """Whether it is unfused because its region was too large for a kernel."""
    body: Any = None
    """The plan for each turn of an unfused `scan`."""


def _port(node: Node, axis: int | None) -> Port:
    if axis is None:
        return Port(node.dtype, None, node.shape)
    return Port(node.dtype, node.shape[:axis], node.shape[axis + 1 :])


def unfused(node: Node, compile_body: Callable[[Graph], Any], refused: bool) -> Step:
    kernel, params, body = node.primitive.kernel, node.params, None
    if node.primitive is scan_p:
        kernel = functools.partial(run_steps, body := compile_body(params["body"]))
    step = Step(lambda *values: (kernel(*values, **params),), node.operands, [node], [node], None)
    return step._replace(refused=refused, body=body)


def _as_scalars(graph: Graph, ports: Sequence[Port], outputs: Sequence[Source]) -> Graph | None:
    """If the graph of a row is elementwise throughout, each entry can be a row of its own."""
    mapped = [
        node for node, port in zip(graph.inputs, ports, strict=True) if port.before is not None
    ]
    shape = graph.outputs[0].shape
    if not (
        graph.outputs[0].size > 1
        and all(node.primitive.lanes for node in graph.nodes)
        and all(node.shape == shape for node in (*mapped, *graph.outputs))
        and len(
            {axis for _, axis in outputs} | {len(p.before) for p in ports if p.before is not None}
        )
        == 1
        and outputs[0][1] is not None
        and all(node.size == 1 for node in graph.inputs if node not in mapped)
        and all(compact(node.value).size == 1 for node in graph.captured)
    ):
        return None
    with Scope("the compiler") as scope:
        inputs = [scope.input((), node.dtype) for node in graph.inputs]
        return Graph(inputs, graph.interpret(inputs, reapply, lambda x: constant(x.value.flat[0])))


def _fuse_region(region: Region, rows: dict[Node, Rows], targets: list[Node]) -> Step | None:
    outputs = [(node, rows[node].result if node in rows else None) for node in targets]
    graph, inputs = sample_graph(region.nodes, rows, outputs)
    graph = simplify(graph, for_kernel=True)
    ports = [_port(node, axis) for node, axis in inputs]
    run: Any
    if region.kind == SMALL:
        fused = fuse(graph, ports, [Port(node.dtype, (), node.shape) for node in targets], 1)
        run, length = fused and fused.run_once, 1
    elif (flat := _as_scalars(graph, ports, outputs)) is not None:
        ports = [Port(port.dtype, None if port.before is None else (), ()) for port in ports]
        fused = fuse(flat, ports, [Port(node.dtype, (), ()) for node in targets], lane_count(flat))
        length = targets[0].size
        run = fused and functools.partial(fused.run, length)
        if fused:
            fused.allocators = {
                at: functools.partial(np.empty, *x.spec) for at, x in enumerate(targets)
            }
    else:
        results = [_port(node, axis) for node, axis in outputs]
        fused = fuse(graph, ports, results, lane_count(graph))
        length = rows[targets[0]].length
        run = fused and functools.partial(fused.run, length)
    sources = [node for node, _ in inputs]
    return Step(run, sources, targets, region.nodes, fused, length) if fused else None


def _with_preparation(nodes: list[Node], rows: dict[Node, Rows], small: set[Node]) -> list[Node]:
    """A kernel prepares its own small shared operands, or it would not know their masks."""
    pairs = [
        pair for node in nodes for pair in zip(node.operands, rows[node].operands, strict=True)
    ]
    mapped = {operand for operand, axis in pairs if axis is not None}

    def is_cheap(node: Node) -> bool:
        if node not in small or node in mapped or node.primitive.name in ("scan", "pick"):
            return False
        return node.primitive.view or work(node) <= _MOST_PREPARATION

    shared = [operand for operand, axis in pairs if axis is None]
    return sorted([*history(shared, is_cheap), *nodes], key=by_serial)


def make_steps(graph: Graph, compile_body: Callable[[Graph], Any]) -> list[Step]:
    rows = choose_rows(graph)
    regions = partition(graph, rows)
    small = {node for region in regions if region.kind == SMALL for node in region.nodes}
    needed = set(graph.outputs)
    steps: list[Step] = []
    for kind, members in reversed(regions):
        targets = [node for node in members if node in needed]
        nodes, step = history(targets, set(members).__contains__), None
        operations = sum(2 if x.dtype is None else 1 for x in nodes if not x.primitive.view)
        if tried := kind != ALONE and operations > 1:
            prepared = nodes if kind == SMALL else _with_preparation(nodes, rows, small)
            step = _fuse_region(Region(kind, prepared), rows, targets)
        for each in [step] if step else [unfused(x, compile_body, tried) for x in reversed(nodes)]:
            steps.append(each)
            needed.update(each.sources)
    steps.reverse()
    _join_in_place(graph, steps, rows)
    return steps


def _join_in_place(graph: Graph, steps: list[Step], rows: dict[Node, Rows]) -> None:
    """The largest part of a concatenation is computed where it belongs, and never copied."""
    uses = graph.count_uses()
    makers = {node: step for step in steps for node in step.targets}
    for index, step in enumerate(steps):
        node = step.nodes[0]
        if step.fused or node.primitive is not concat_p or node.params["axis"]:
            continue
        part = max(node.operands, key=lambda operand: operand.size)
        fused = makers[part].fused if part in rows and rows[part].result is not None else None
        if fused and uses[part] == 1:
            bounds = spans(operand.shape[0] for operand in node.operands)
            places = list(itertools.starmap(slice, bounds))
            position = list(node.operands).index(part)
            allocate = functools.partial(_allocate_part, node.spec, places[position])
            fused.allocators[list(makers[part].targets).index(part)] = allocate
            steps[index] = step._replace(run=functools.partial(_fill_around, places, position))


def _allocate_part(spec: Spec, place: slice) -> np.ndarray:
    return np.empty(*spec)[place]


def _fill_around(places: Sequence[slice], position: int, *parts: Any) -> tuple[np.ndarray]:
    whole = parts[position].base
    for index, place in enumerate(places):
        if index != position:
            whole[place] = parts[index]
    return (whole,)

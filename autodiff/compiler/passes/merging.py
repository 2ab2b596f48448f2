"""Loops that carry the same values become one.

A derivative rule cannot add results to the loop that it is given, so it runs that loop again.
"""

from __future__ import annotations

from typing import Any

from autodiff.compiler.passes.loops import anchor_of, make_loop
from autodiff.control.scan import scan_p
from autodiff.core.graph import Graph, history, reapply
from autodiff.core.node import Node, Nodes, Scope


def _classes(loops: Nodes) -> list[list[int]]:
    """For each carry of each loop, a number that those which are equal at every step share."""
    numbers: dict[Any, int] = {}

    def number(key: Any) -> int:
        return numbers.setdefault(key, len(numbers))

    def step(node: Node, operands: list[int]) -> int:
        return number((node.primitive, *operands, *node.params.items()))

    groups = [loop.params["steps"].split(loop.operands) for loop in loops]
    classes = [[number(("carry", start)) for start in starts] for starts, _, _ in groups]
    while True:
        refined = []
        for loop, own, (_, sequences, shared) in zip(loops, classes, groups, strict=True):
            others = [*(number(("entry", x)) for x in sequences), *map(number, shared)]
            outputs = loop.params["body"].interpret(own + others, step, number)
            refined.append([number(pair) for pair in zip(own, outputs, strict=False)])
        if len(set().union(*refined)) == len(set().union(*classes)):
            return classes
        classes = refined


def _joined(loops: Nodes, operands: list[list[Node]]) -> list[list[Node]]:
    classes = _classes(loops)
    groups = [loop.params["steps"].split(own) for loop, own in zip(loops, operands, strict=True)]
    starts = {
        at: start
        for own, group in zip(classes, groups, strict=True)
        for at, start in zip(own, group[0], strict=True)
    }
    sequences = list(dict.fromkeys(x for group in groups for x in group[1]))

    def step(carries: Nodes, entries: Nodes) -> Nodes:
        current = dict(zip([*starts, *sequences], [*carries, *entries], strict=True))
        following, stacked = dict[int, Node](), []
        for loop, own, (_, rows, shared) in zip(loops, classes, groups, strict=True):
            outputs = loop.params["body"](*map(current.__getitem__, [*own, *rows]), *shared)
            following = dict(zip(own, outputs, strict=False)) | following
            stacked += outputs[len(own) :]
        return [*map(following.__getitem__, starts), *stacked]

    results = make_loop(step, [*starts.values()], sequences, loops[0], anchor_of(operands[0]))
    last, stacks = dict(zip(starts, results, strict=False)), iter(results[len(starts) :])
    return [
        [*map(last.__getitem__, own), *(next(stacks) for _ in loop.shape[len(own) :])]
        for loop, own in zip(loops, classes, strict=True)
    ]


def _find_pair(graph: Graph) -> tuple[list[Node], list[Node]] | None:
    """Two loops to merge, and all that the later one is computed from."""
    earlier: dict[Any, list[Node]] = {}
    for node in graph.nodes:
        steps: Any = node.params["steps"] if node.primitive is scan_p else None
        for start in dict.fromkeys(node.operands[: steps.carries]) if steps else ():
            others = earlier.setdefault((steps[:2], start), [])
            for other in others:
                first, second = _classes([other, node])
                # Two `while` loops take the same steps if they agree on when to end.
                if first[0] == second[0] or (steps.length and set(first) & set(second)):
                    sources = history(node.operands, set(graph.nodes).__contains__)
                    if other not in sources:
                        return [other, node], sources
            others.append(node)
    return None


def merge_loops(graph: Graph) -> Graph:
    while found := _find_pair(graph):
        pair, sources = found
        ahead = dict.fromkeys([*graph.nodes[: graph.nodes.index(pair[0])], *sources])
        with Scope("the compiler") as scope:
            new: dict[Node, Any] = {x: scope.input(*x.spec) for x in graph.inputs}
            for node in [*ahead, *pair, *graph.nodes]:
                if node is pair[0] and node not in new:
                    operands = [[new.get(x, x) for x in loop.operands] for loop in pair]
                    new.update(zip(pair, _joined(pair, operands), strict=True))
                elif node not in new:
                    new[node] = reapply(node, [new.get(x, x) for x in node.operands])
            graph = Graph([new[x] for x in graph.inputs], [new.get(x, x) for x in graph.outputs])
    return graph

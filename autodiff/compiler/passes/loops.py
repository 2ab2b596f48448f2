"""Tidying each `scan`: it takes no operand twice, and computes nothing that is unused or fixed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import numpy as np

from autodiff.compiler.passes.simplify import rewrite, simplify
from autodiff.control.scan import scan_p
from autodiff.control.steps import Steps
from autodiff.core.graph import Graph, reapply
from autodiff.core.node import Node, Nodes, Scope, Spec, constant
from autodiff.primitives.identity import pick
from autodiff.primitives.structure import broadcast
from autodiff.transforms.path import placed

Body = Callable[[Nodes, Nodes], Nodes]
"""(carries, entries of the sequences) -> the next carries, and then the entries of the results."""


def make_loop(body: Body, carries: Nodes, sequences: Nodes, like: Node, anchor: Node) -> list[Node]:
    """The results of a loop with the length and direction of the loop `like`.

    What `body` computes from neither argument is computed once, outside. Constants stay inside.
    `anchor` is any node without a value, which keeps the loop from running here and now.
    """
    steps: Steps = like.params["steps"]._replace(carries=len(carries), sequences=len(sequences))
    specs = [*(x.spec for x in carries), *(Spec(x.shape[1:], x.dtype) for x in sequences)]
    with Scope("scan") as scope:
        inputs = [scope.input(*spec) for spec in specs]
        graph = Graph(inputs, body(inputs[: len(carries)], inputs[len(carries) :]))
    shared = [node for node in graph.captured if node.scope]
    shared += [] if any(x.scope for x in (*carries, *sequences, *shared)) else [anchor]
    with Scope("scan") as scope:
        inputs = [scope.input(*x.spec) for x in (*inputs, *shared)]
        outer = dict(zip(shared, inputs[len(specs) :], strict=True))
        outputs = graph.interpret(inputs[: len(specs)], reapply, lambda x: outer.get(x, x))
    if not outputs:
        return []
    return scan_p(*carries, *sequences, *shared, body=Graph(inputs, outputs), steps=steps)


def anchor_of(operands: Nodes) -> Node:
    return next(operand for operand in operands if operand.scope)


def on_loops(graph: Graph, change: Callable[[Node, list[Node]], Sequence[Any] | None]) -> Graph:
    """Replace each loop by the results of `change(loop, its new operands)`, unless None."""

    def step(node: Node, operands: list[Any]) -> Any:
        is_loop = node.primitive is scan_p and any(operand.scope for operand in operands)
        return (change(node, operands) if is_loop else None) or reapply(node, operands)

    has_loops = any(node.primitive is scan_p for node in graph.nodes)
    return rewrite(graph, step) if has_loops else graph


def on_bodies(graph: Graph, change: Callable[[Graph], Graph]) -> Graph:
    return on_loops(
        graph,
        lambda x, operands: scan_p(*operands, **x.params | {"body": change(x.params["body"])}),
    )


def assume_running(node: Node, operands: Nodes) -> list[Node] | None:
    """Fold a `while`'s tests of its own flag. Unless lanes share it, that is true in a step."""
    body, steps = node.params["body"], node.params["steps"]
    if steps.length is not None:
        return None
    with Scope("scan") as scope:
        inputs = [scope.input(*x.spec) for x in body.inputs]
        body = simplify(Graph(inputs, body(constant(np.True_), *inputs[1:])))
    return scan_p(*operands, body=body, steps=steps)


def tidy(node: Node, operands: Nodes) -> list[Node]:
    """A loop's results, from one without fixed carries, or repeated sequences and results."""
    body, steps = node.params["body"], node.params["steps"]
    starts, sequences, shared = steps.split(operands)
    count, stacked = steps.carries, body.outputs[steps.carries :]
    if steps.length == 0:
        return [*starts, *(constant(np.empty((0, *y.shape), y.dtype)) for y in stacked)]
    changes = [new is not old for old, new in zip(body.inputs[:count], body.outputs, strict=False)]
    changes[:1] = [True] if steps.length is None else changes[:1]
    fixed = {x: constant(x.value[0]) for x in sequences if not x.scope and not x.value.strides[0]}
    varying = [x for x in dict.fromkeys(sequences) if x not in fixed]
    outputs: list[Node] = []
    stacks: dict[Node, Node] = {}
    """By the entry that each step gives."""

    def step(carries: Nodes, entries: Nodes) -> Nodes:
        rows = fixed | dict(zip(varying, entries, strict=True))
        outputs.extend(
            body(*_or_else(changes, carries, starts), *map(rows.__getitem__, sequences), *shared)
        )
        stacks.update(zip(entries, varying, strict=True))
        scopes = {each.scope for each in (*carries, *entries)}
        for entry in outputs[count:]:
            if entry.scope not in scopes:
                stacks[entry] = broadcast(entry, (steps.length, *entry.shape))
        return [
            *compress(outputs, changes),
            *dict.fromkeys(x for x in outputs[count:] if x not in stacks),
        ]

    results = make_loop(step, [*compress(starts, changes)], varying, node, anchor_of(operands))
    made = dict.fromkeys(entry for entry in outputs[count:] if entry not in stacks)
    stacks.update(zip(made, results[sum(changes) :], strict=True))
    return [*_or_else(changes, results, starts), *map(stacks.__getitem__, outputs[count:])]


def _or_else(flags: Sequence[bool], chosen: Nodes, others: Nodes) -> list[Node]:
    pairs = zip(placed(flags, chosen), others, strict=True)
    return [other if found is None else found for found, other in pairs]


def _without_unused(node: Node, operands: Nodes, used: set[int]) -> list[Node | None] | None:
    """The results at `used` from a loop that does no more, or None if this one is that loop."""
    body, steps = node.params["body"], node.params["steps"]
    used = used | {0} if steps.length is None else used
    while True:
        graph = Graph(body.inputs, [body.outputs[index] for index in sorted(used)])
        read = {*graph.outputs, *(x for part in graph.nodes for x in part.operands)}
        needed = [
            x in read or (at in used and at < steps.carries) for at, x in enumerate(body.inputs)
        ]
        if used >= (carried := set(compress(range(steps.carries), needed))):
            break
        used = used | carried
    kept, inputs = [*compress(operands, needed)], [*compress(body.inputs, needed)]
    if not any(x.scope for x in kept):
        kept.append(anchor_of(operands))
        inputs.append(body.inputs[0].scope.input(*kept[-1].spec))
    if len(kept) >= len(operands) and len(used) == len(body.outputs):
        return None
    carries, sequences, _ = map(sum, steps.split(needed))
    steps = steps._replace(carries=carries, sequences=sequences)
    results = scan_p(*kept, body=Graph(inputs, graph.outputs), steps=steps)
    return placed([index in used for index in range(len(body.outputs))], results)


def prune(graph: Graph) -> Graph:
    """The graph, with loops that lack the carries and stacked results that nothing uses."""
    used: dict[Node, set[int]] = {}
    changed = True

    def change(node: Node, operands: Nodes) -> Any:
        nonlocal changed
        results = _without_unused(node, operands, used[node])
        changed = changed or results is not None
        return results

    while changed:
        changed = False
        for node in graph.nodes:
            if node.primitive is pick:
                used.setdefault(node.operands[0], set()).add(node.params["index"])
        graph = on_loops(graph, change)
    return graph

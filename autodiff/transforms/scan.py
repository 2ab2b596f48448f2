"""The loop primitive. Its rules are loops too, so derivatives of any order stay loops.

Operands are the carries, then the sequences, then what every step shares. The body takes a value of
each, and gives the new carries and then this step's entry of each stacked result.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from autodiff.core.graph import Graph, reapply, trace
from autodiff.core.machine import is_fusable
from autodiff.core.node import Node, Nodes, Scope, Spec
from autodiff.core.primitive import Primitive, pick_all
from autodiff.core.state import setting, state
from autodiff.primitives.elementwise import add
from autodiff.primitives.structure import (
    absent_like,
    batch_size,
    move_axis,
    with_batch_axis,
)
from autodiff.transforms.batching import run_batched
from autodiff.transforms.forward import push_forward
from autodiff.transforms.path import Path, placed
from autodiff.transforms.reverse import pull_back

Step = Callable[[Nodes, Nodes, Nodes], tuple[Nodes, Nodes]]
"""(carries, entries of the sequences, shared) -> (carries, entries of the results)."""


class Steps(NamedTuple):
    length: int
    reverse: bool
    carries: int
    sequences: int

    def split(self, items: Sequence[Any]) -> tuple[list[Any], list[Any], list[Any]]:
        """Whatever goes with the operands, in their three groups."""
        first, second = self.carries, self.carries + self.sequences
        return list(items[:first]), list(items[first:second]), list(items[second:])


def scan(
    step: Step, carries: Nodes, sequences: Nodes, shared: Nodes, length: int, reverse: bool
) -> tuple[list[Node], list[Node]]:
    """The last carries and the stacked results. `step` may capture any node."""
    steps = Steps(length, reverse, len(carries), len(sequences))
    specs = [Spec(x.shape[1:], x.dtype) for x in sequences]
    specs = [*(x.spec for x in carries), *specs, *(x.spec for x in shared)]
    with setting(recording=True):
        graph = trace(lambda *nodes: _joined(*step(*steps.split(nodes))), specs, live=True)
    return apply_scan(graph, [*carries, *sequences, *shared], steps)


def _joined(first: Nodes, second: Nodes) -> list[Node]:
    return [*first, *second]


def apply_scan(graph: Graph, operands: Nodes, steps: Steps) -> tuple[list[Node], list[Node]]:
    # A constant index stays inside, where a lowering can read it.
    captured = [node for node in graph.captured if node.scope or node.dtype.kind == "f"]
    operands, count = [*operands, *captured], len(graph.outputs)
    # A reverse pass needs every carry. The compiler drops them again if there is none.
    keeps = state.compiling and any(operand.live for operand in operands)
    with Scope("scan") as scope, setting(recording=True):
        inputs = [scope.input(*x.spec, x.dtype.kind == "f") for x in (*graph.inputs, *captured)]
        own = inputs[: len(graph.inputs)]
        outer = dict(zip(captured, inputs[len(own) :], strict=True))
        outputs = graph.interpret(own, reapply, lambda node: outer.get(node, node))
        kept = [x for x in inputs[: steps.carries] if keeps and x not in outputs[steps.carries :]]
        body = Graph(inputs, outputs + kept)
    results = scan_p(*operands, body=body, steps=steps)[:count] if body.outputs else []
    return results[: steps.carries], results[steps.carries :]


def _infer(*operands: Any, body: Graph, steps: Steps) -> tuple[list[Spec], None]:
    stacked = [Spec((steps.length, *y.shape), y.dtype) for y in body.outputs[steps.carries :]]
    return [*(y.spec for y in body.outputs[: steps.carries]), *stacked], None


def run_steps(
    step: Callable[..., Sequence[Any]], *values: Any, body: Graph, steps: Steps
) -> tuple[Any, ...]:
    """The loop in Python, around any way to run the body on arrays."""
    carries, sequences, shared = steps.split(values)
    stacks = [np.empty(*spec) for spec in _infer(body=body, steps=steps)[0][steps.carries :]]
    for index in range(steps.length)[:: -1 if steps.reverse else 1]:
        results = step(*carries, *[sequence[index] for sequence in sequences], *shared)
        carries = list(results[: steps.carries])
        for stack, entry in zip(stacks, results[steps.carries :], strict=True):
            stack[index] = entry
    return (*(carry[...] if carry.shape else carry for carry in carries), *stacks)


def _spread(node: Node, flags: Sequence[bool], derivatives: bool) -> tuple[list[bool], list[bool]]:
    """The inputs and the outputs of the body that the flagged operands reach, in any step."""
    body, carries, flags = node.params["body"], node.params["steps"].carries, list(flags)

    def passes(part: Node, reached: list[bool]) -> bool:
        flat = part.primitive.tangent is None or (part.dtype is not None and part.dtype.kind != "f")
        return any(reached) and not (derivatives and flat)

    while True:
        outputs = body.interpret(flags, passes, lambda captured: False)
        grown = [old or new for old, new in zip(flags[:carries], outputs, strict=False)]
        if grown == flags[:carries]:
            return flags, grown + outputs[carries:]
        flags[:carries] = grown


def _or_absent(derivatives: Sequence[Node | None], owners: Nodes) -> list[Node]:
    pairs = zip(derivatives, owners, strict=True)
    return [absent_like(owner) if derivative is None else derivative for derivative, owner in pairs]


def _tangent(node: Node, given: Sequence[Node | None]) -> list[Node | None]:
    body, steps = node.params["body"], node.params["steps"]
    moving, reached = _spread(node, [each is not None for each in given], True)
    primals = steps.split(node.operands)
    tangents = map(compress, steps.split(_or_absent(given, node.operands)), steps.split(moving))

    def step(*groups: Nodes) -> tuple[Nodes, Nodes]:
        pairs = list(zip(groups, map(len, primals), strict=True))
        inputs = [x for group, count in pairs for x in group[:count]]
        seeds = [x for group, count in pairs for x in group[count:]]
        outputs = body(*inputs)
        path = Path([*compress(outputs, reached)], [*compress(inputs, moving)])
        pushed, count = (
            _or_absent(push_forward(path, seeds), path.outputs),
            len(groups[0]) - steps.carries,
        )
        return outputs[: steps.carries] + pushed[:count], pushed[count:]

    carries, sequences, shared = ([*old, *new] for old, new in zip(primals, tangents, strict=True))
    last, stacked = scan(step, carries, sequences, shared, steps.length, steps.reverse)
    return placed(reached, last[steps.carries :] + stacked)


def _every_carry(node: Node) -> list[Node]:
    """Each carry as each step received it."""
    body, steps = node.params["body"], node.params["steps"]
    carried, stacked = body.inputs[: steps.carries], body.outputs[steps.carries :]
    if node.scope is not None and all(x in stacked for x in carried):
        results = pick_all(node)[steps.carries :]
        return [results[stacked.index(x)] for x in carried]

    def step(carries: Nodes, entries: Nodes, shared: Nodes) -> tuple[Nodes, Nodes]:
        return body(*carries, *entries, *shared)[: steps.carries], carries

    starts, sequences, common = steps.split(node.operands)
    return scan(step, starts, sequences, common, steps.length, steps.reverse)[1]


def _cotangent(node: Node, given: dict[int, Node], wanted: Sequence[bool]) -> list[Node | None]:
    """The steps run backwards, each from its saved carry. Shared operands sum in more carries."""
    body, steps = node.params["body"], node.params["steps"]
    moving, _ = _spread(node, wanted, True)
    carries, sequences, shared = steps.split(node.operands)
    carried = [*compress(range(steps.carries), moving)]
    seeded = [index for index in given if index >= steps.carries]
    in_sequences, primal = sum(steps.split(moving)[1]), steps.carries + steps.sequences

    def step(sums: Nodes, entries: Nodes, common: Nodes) -> tuple[Nodes, Nodes]:
        inputs = [*entries[:primal], *common]
        outputs = body(*inputs)
        path = Path([outputs[index] for index in carried + seeded], [*compress(inputs, moving)])
        terms = _or_absent(pull_back(path, [*sums[: len(carried)], *entries[primal:]]), path.inputs)
        first, second = len(carried), len(carried) + in_sequences
        return [*terms[:first], *map(add, sums[first:], terms[second:])], terms[first:second]

    starts = _or_absent([*map(given.get, carried)], [carries[index] for index in carried])
    starts += map(absent_like, compress(shared, steps.split(moving)[2]))
    entries = [*_every_carry(node), *sequences, *map(given.__getitem__, seeded)]
    sums, stacked = scan(step, starts, entries, shared, steps.length, not steps.reverse)
    terms = placed(moving, sums[: len(carried)] + stacked + sums[len(carried) :])
    return [term if flag else None for term, flag in zip(terms, wanted, strict=True)]


def _batch(node: Node, operands: Nodes, batched: Sequence[bool]) -> list[Node]:
    body, steps, size = node.params["body"], node.params["steps"], batch_size(operands, batched)
    inputs, outputs = _spread(node, batched, False)

    def widened(x: Node, has_axis: bool, needs_axis: bool = True) -> Node:
        return with_batch_axis(x, has_axis, size) if needs_axis else x

    def step(*groups: Nodes) -> tuple[Nodes, Nodes]:
        results = run_batched(body, [x for group in groups for x in group], inputs)
        nodes = [widened(*result, flag) for result, flag in zip(results, outputs, strict=True)]
        return nodes[: steps.carries], nodes[steps.carries :]

    def swapped(stacks: Nodes, flags: Sequence[bool]) -> list[Node]:
        return [move_axis(x, 0, 1) if flag else x for x, flag in zip(stacks, flags, strict=True)]

    carries, sequences, shared = steps.split([*map(widened, operands, batched, inputs)])
    sequences = swapped(sequences, steps.split(inputs)[1])
    last, stacked = scan(step, carries, sequences, shared, steps.length, steps.reverse)
    return [*map(widened, last + swapped(stacked, outputs[steps.carries :]), outputs)]


scan_p = Primitive(
    name="scan",
    infer=_infer,
    kernel=lambda *values, body, steps: run_steps(body.evaluate, *values, body=body, steps=steps),
    batch=_batch,
    tangent=_tangent,
    cotangent=_cotangent,
    reads=lambda operands: range(len(operands)),
    fusable=lambda node: all(map(is_fusable, node.params["body"].nodes)),
    lower=lambda machine, node, *arrays: machine.loop(arrays, **node.params),
)


def without_unused(node: Node, operands: Nodes, used: set[int]) -> list[Node | None] | None:
    """The results at `used` from a loop that does no more, or None if this one is that loop."""
    body, steps = node.params["body"], node.params["steps"]
    while True:
        graph = Graph(body.inputs, [body.outputs[index] for index in sorted(used)])
        read = {*graph.outputs, *(x for part in graph.nodes for x in part.operands)}
        needed = [
            x in read or (at in used and at < steps.carries) for at, x in enumerate(body.inputs)
        ]
        if used >= (carried := set(compress(range(steps.carries), needed))):
            break
        used = used | carried
    # With no unknown operand left, the loop would run here and now.
    if not any(x.scope for x in compress(operands, needed)):
        return None
    if all(needed) and len(used) == len(body.outputs):
        return None
    carries, sequences, _ = map(sum, steps.split(needed))
    results = scan_p(
        *compress(operands, needed),
        body=Graph([*compress(body.inputs, needed)], graph.outputs),
        steps=steps._replace(carries=carries, sequences=sequences),
    )
    return placed([index in used for index in range(len(body.outputs))], results)

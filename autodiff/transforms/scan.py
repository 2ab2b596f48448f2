"""The loop primitive. Its rules are loops too, so derivatives of any order stay loops.

Operands are the carries, then the sequences, then what every step shares. The body takes a value of
each, and gives the new carries and then this step's entry of each stacked result.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain, compress
from typing import Any, NamedTuple

import numpy as np

from autodiff.core.forms import Repetition
from autodiff.core.graph import Graph, bytes_of, reapply, trace
from autodiff.core.node import Node, Nodes, Scope, Spec
from autodiff.core.primitive import Primitive
from autodiff.core.state import setting
from autodiff.primitives.elementwise import add
from autodiff.primitives.identity import stand_in
from autodiff.primitives.slicing import concat, take_range
from autodiff.primitives.structure import (
    absent_like,
    batch_size,
    move_axis,
    reshape,
    with_batch_axis,
)
from autodiff.transforms.batching import run_batched
from autodiff.transforms.forward import push_forward
from autodiff.transforms.path import Path, placed
from autodiff.transforms.residuals import residuals_of
from autodiff.transforms.reverse import pull_back

MOST_SAVED_BYTES = 1 << 28
"""A loop that would save more for its reverse pass saves checkpoints, and runs its steps again."""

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
    with Scope("scan") as scope, setting(recording=True):
        inputs = [scope.input(*x.spec, x.dtype.kind == "f") for x in (*graph.inputs, *captured)]
        own = inputs[: len(graph.inputs)]
        outer = dict(zip(captured, inputs[len(own) :], strict=True))
        body = Graph(inputs, graph.interpret(own, reapply, lambda node: outer.get(node, node)))
    results = scan_p(*operands, *captured, body=body, steps=steps) if body.outputs else []
    return results[: steps.carries], results[steps.carries :]


def _infer(*operands: Any, body: Graph, steps: Steps) -> tuple[list[Spec], None]:
    stacked = [Spec((steps.length, *y.shape), y.dtype) for y in body.outputs[steps.carries :]]
    return [*(y.spec for y in body.outputs[: steps.carries]), *stacked], None


def _run_steps(*values: Any, body: Graph, steps: Steps) -> tuple[Any, ...]:
    carries, sequences, shared = steps.split(values)
    stacks = [np.empty(*spec) for spec in _infer(body=body, steps=steps)[0][steps.carries :]]
    for index in range(steps.length)[:: -1 if steps.reverse else 1]:
        results = body.evaluate(*carries, *[sequence[index] for sequence in sequences], *shared)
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


def _reverse_step(body: Graph, moving: Sequence[bool], seeded: Sequence[int]) -> Graph:
    """(inputs, the cotangents of some outputs) -> (those of the moving inputs, all outputs)."""

    def step(*nodes: Node) -> Nodes:
        inputs = nodes[: len(body.inputs)]
        outputs = body(*inputs)
        path = Path([outputs[index] for index in seeded], [*compress(inputs, moving)])
        return _or_absent(pull_back(path, nodes[len(inputs) :]), path.inputs) + outputs

    specs = [x.spec for x in (*body.inputs, *map(body.outputs.__getitem__, seeded))]
    with setting(recording=True):
        return trace(step, specs, live=True)


def _segment_length(length: int, saved: int, carried: int) -> int | None:
    """For a tape that is too long, how many steps to take from each checkpoint."""
    best = max(1, math.isqrt(length * carried // max(saved, 1)))
    if length * saved <= MOST_SAVED_BYTES or 4 * best > length:
        return None
    divisors = [n for n in range(-(-best // 2), min(2 * best, 1 << 20) + 1) if not length % n]
    return min(divisors, key=lambda n: abs(math.log(n / best)), default=best) if best > 1 else None


def _in_segments(operands: Nodes, body: Graph, steps: Steps, size: int) -> list[Node]:
    """The same results, from a loop over loops of `size` steps, and one over what is left."""
    carries, sequences, shared = steps.split(operands)
    count, rest = divmod(steps.length, size)

    def run(length: int, *groups: Nodes) -> tuple[list[Node], list[Node]]:
        results = scan_p(*chain(*groups), body=body, steps=steps._replace(length=length))
        return results[: steps.carries], results[steps.carries :]

    start = rest if steps.reverse else 0
    main = [take_range(x, 0, start, start + count * size) for x in sequences]
    segments = [reshape(x, (count, size, *x.shape[1:])) for x in main]
    carries, stacks = scan(partial(run, size), carries, segments, shared, count, steps.reverse)
    stacks = [reshape(y, (count * size, *y.shape[2:])) for y in stacks]
    if rest:
        start = 0 if steps.reverse else count * size
        carries, ends = run(
            rest, carries, [take_range(x, 0, start, start + rest) for x in sequences], shared
        )
        stacks = [
            concat(pair[:: -1 if steps.reverse else 1]) for pair in zip(stacks, ends, strict=True)
        ]
    return carries + stacks


def _cotangent(node: Node, given: dict[int, Node], wanted: Sequence[bool]) -> list[Node | None]:
    """The loop runs again, saving what its reverse steps read. Shared operands sum in carries."""
    body, steps = node.params["body"], node.params["steps"]
    moving, _ = _spread(node, wanted, True)
    carries, sequences, shared = steps.split(node.operands)
    carried = [*compress(range(steps.carries), moving)]
    seeded = [index for index in given if index >= steps.carries]
    both = _reverse_step(body, moving, carried + seeded)
    inputs, seeds = both.inputs[: len(body.inputs)], both.inputs[len(body.inputs) :]
    terms, outputs = both.outputs[: sum(moving)], both.outputs[sum(moving) :]
    saved = residuals_of(Graph(both.inputs, terms), inputs[: steps.carries], seeds)
    sizes = (sum(map(bytes_of, nodes)) for nodes in (saved, carries))
    if size := _segment_length(steps.length, *sizes):
        operands = [
            stand_in(x) if flag else x for x, flag in zip(node.operands, wanted, strict=True)
        ]
        with setting(recording=True):
            path = Path(_in_segments(operands, body, steps, size), [*compress(operands, wanted)])
        return placed(wanted, pull_back(path, [*map(given.get, range(len(node.shape)))]))
    forward = Graph(inputs, outputs[: steps.carries] + saved)
    reverse = Graph([*saved, *inputs[steps.carries :], *seeds], terms)
    in_sequences, primal = sum(steps.split(moving)[1]), len(saved) + steps.sequences

    def save(*groups: Nodes) -> tuple[Nodes, Nodes]:
        found = forward(*chain(*groups))
        return found[: steps.carries], found[steps.carries :]

    def step(sums: Nodes, entries: Nodes, common: Nodes) -> tuple[Nodes, Nodes]:
        first, second = len(carried), len(carried) + in_sequences
        terms = reverse(*entries[:primal], *common, *sums[:first], *entries[primal:])
        return [*terms[:first], *map(add, sums[first:], terms[second:])], terms[first:second]

    tape = scan(save, carries, sequences, shared, steps.length, steps.reverse)[1] if saved else []
    starts = _or_absent([*map(given.get, carried)], [carries[index] for index in carried])
    starts += map(absent_like, compress(shared, steps.split(moving)[2]))
    entries = [*tape, *sequences, *map(given.__getitem__, seeded)]
    sums, stacked = scan(step, starts, entries, shared, steps.length, not steps.reverse)
    found = placed(moving, sums[: len(carried)] + stacked + sums[len(carried) :])
    return [term if flag else None for term, flag in zip(found, wanted, strict=True)]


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
    kernel=_run_steps,
    batch=_batch,
    tangent=_tangent,
    cotangent=_cotangent,
    reads=lambda operands: range(len(operands)),
    lower=lambda node: Repetition(**node.params),
)

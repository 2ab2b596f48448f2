"""The loop primitive. Its rules are loops too, so derivatives of any order stay loops."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np

from autodiff.control.reverse_scan import reverse_scan
from autodiff.control.reverse_while import reverse_while
from autodiff.control.steps import Step, Steps, is_while, or_absent, scan, spread
from autodiff.core.forms import Repetition
from autodiff.core.graph import Graph
from autodiff.core.node import Node, Nodes, Spec
from autodiff.core.primitive import Primitive
from autodiff.primitives.logic import cast
from autodiff.primitives.structure import batch_size, move_axis, sum_over, with_batch_axis
from autodiff.transforms.batching import run_batched
from autodiff.transforms.forward import push_forward
from autodiff.transforms.path import Path, placed


def _infer(*operands: Any, body: Graph, steps: Steps) -> tuple[list[Spec], None]:
    length: Any = steps.length
    stacked = [Spec((length, *y.shape), y.dtype) for y in body.outputs[steps.carries :]]
    return [*(y.spec for y in body.outputs[: steps.carries]), *stacked], None


def _run_steps(*values: Any, body: Graph, steps: Steps) -> tuple[Any, ...]:
    carries, sequences, shared = steps.split(values)
    stacks = [np.empty(*spec) for spec in _infer(body=body, steps=steps)[0][steps.carries :]]
    while steps.length is None and carries[0]:
        carries = body.evaluate(*carries, *shared)
    for index in range(steps.length or 0)[:: -1 if steps.reverse else 1]:
        results = body.evaluate(*carries, *[sequence[index] for sequence in sequences], *shared)
        carries = list(results[: steps.carries])
        for stack, entry in zip(stacks, results[steps.carries :], strict=True):
            stack[index] = entry
    return (*(carry[...] if carry.shape else carry for carry in carries), *stacks)


def _tangent(node: Node, given: Sequence[Node | None]) -> list[Node | None]:
    body, steps = node.params["body"], node.params["steps"]
    moving, reached = spread(node, [each is not None for each in given], True)
    primals = steps.split(node.operands)
    tangents = map(compress, steps.split(or_absent(given, node.operands)), steps.split(moving))

    def step(*groups: Nodes) -> tuple[Nodes, Nodes]:
        pairs = list(zip(groups, map(len, primals), strict=True))
        inputs = [x for group, count in pairs for x in group[:count]]
        seeds = [x for group, count in pairs for x in group[count:]]
        outputs = body(*inputs)
        path = Path([*compress(outputs, reached)], [*compress(inputs, moving)])
        pushed = or_absent(push_forward(path, seeds), path.outputs)
        count = len(groups[0]) - steps.carries
        return outputs[: steps.carries] + pushed[:count], pushed[count:]

    carries, sequences, shared = ([*old, *new] for old, new in zip(primals, tangents, strict=True))
    last, stacked = scan(step, carries, sequences, shared, steps.length, steps.reverse)
    return placed(reached, last[steps.carries :] + stacked)


def _while_any(step: Step, carries: Nodes, shared: Nodes) -> list[Node]:
    """The last carries, once the first of them is false for every sample."""

    def with_flag(own: Nodes) -> list[Node]:
        return [sum_over(cast(own[0], np.int64), [0]) > 0, *own]

    def flagged_step(own: Nodes, entries: Nodes, common: Nodes) -> tuple[Nodes, Nodes]:
        return with_flag(step(own[1:], entries, common)[0]), []

    return scan(flagged_step, with_flag(carries), [], shared, None)[0][1:]


def _batch(node: Node, operands: Nodes, batched: Sequence[bool]) -> list[Node]:
    body, steps, size = node.params["body"], node.params["steps"], batch_size(operands, batched)
    inputs, outputs = spread(node, batched, False)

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
    if is_while(node) and inputs[0]:
        return [*map(widened, _while_any(step, carries, shared), outputs)]
    last, stacked = scan(step, carries, sequences, shared, steps.length, steps.reverse)
    return [*map(widened, last + swapped(stacked, outputs[steps.carries :]), outputs)]


scan_p = Primitive(
    name="scan",
    infer=_infer,
    kernel=_run_steps,
    batch=_batch,
    tangent=_tangent,
    cotangent=lambda node, *rest: (reverse_while if is_while(node) else reverse_scan)(node, *rest),
    reads=lambda operands: range(len(operands)),
    lower=lambda node: Repetition(**node.params),
)

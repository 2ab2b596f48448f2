"""Reverse mode through a loop of known length."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from itertools import chain, compress

from autodiff.control.residuals import residuals_of
from autodiff.control.steps import or_absent, reverse_step, scan, spread
from autodiff.core.graph import Graph, bytes_of
from autodiff.core.node import Node, Nodes
from autodiff.core.state import setting
from autodiff.primitives.elementwise import add
from autodiff.primitives.identity import stand_in
from autodiff.primitives.slicing import concat, take_range
from autodiff.primitives.structure import absent_like, reshape
from autodiff.transforms.path import Path, placed
from autodiff.transforms.reverse import pull_back

MOST_SAVED_BYTES = 1 << 28
"""A loop that would save more for its reverse pass saves checkpoints, and runs its steps again."""


def _segment_length(length: int, saved: int, carried: int) -> int | None:
    """For a tape that is too long, how many steps to take from each checkpoint."""
    best = max(1, math.isqrt(length * carried // max(saved, 1)))
    if length * saved <= MOST_SAVED_BYTES or 4 * best > length:
        return None
    divisors = [n for n in range(-(-best // 2), min(2 * best, 1 << 20) + 1) if not length % n]
    return min(divisors, key=lambda n: abs(math.log(n / best)), default=best) if best > 1 else None


def _in_segments(loop: Node, operands: Nodes, size: int) -> list[Node]:
    """The same results, from a loop over loops of `size` steps, and one over what is left."""
    body, steps = loop.params["body"], loop.params["steps"]
    carries, sequences, shared = steps.split(operands)
    count, rest = divmod(steps.length, size)

    def run(length: int, *groups: Nodes) -> tuple[list[Node], list[Node]]:
        results = loop.primitive(*chain(*groups), body=body, steps=steps._replace(length=length))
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


def reverse_scan(node: Node, given: dict[int, Node], wanted: Sequence[bool]) -> list[Node | None]:
    """The cotangents of a loop's `wanted` operands, from those `given` for its results.

    The loop runs again and saves what its reverse steps read. Shared operands sum in carries.
    """
    body, steps = node.params["body"], node.params["steps"]
    moving, _ = spread(node, wanted, True)
    carries, sequences, shared = steps.split(node.operands)
    carried = [*compress(range(steps.carries), moving)]
    seeded = [index for index in given if index >= steps.carries]
    both = reverse_step(body, moving, carried + seeded)
    inputs, seeds = both.inputs[: len(body.inputs)], both.inputs[len(body.inputs) :]
    terms, outputs = both.outputs[: sum(moving)], both.outputs[sum(moving) :]
    saved = residuals_of(Graph(both.inputs, terms), inputs[: steps.carries], seeds)
    sizes = (sum(map(bytes_of, nodes)) for nodes in (saved, carries))
    if size := _segment_length(steps.length, *sizes):
        operands = [
            stand_in(x) if flag else x for x, flag in zip(node.operands, wanted, strict=True)
        ]
        with setting(recording=True):
            path = Path(_in_segments(node, operands, size), [*compress(operands, wanted)])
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
    starts = or_absent([*map(given.get, carried)], [carries[index] for index in carried])
    starts += map(absent_like, compress(shared, steps.split(moving)[2]))
    entries = [*tape, *sequences, *map(given.__getitem__, seeded)]
    sums, stacked = scan(step, starts, entries, shared, steps.length, not steps.reverse)
    found = placed(moving, sums[: len(carried)] + stacked + sums[len(carried) :])
    return [term if flag else None for term, flag in zip(found, wanted, strict=True)]

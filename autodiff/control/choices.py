"""`where` between two versions of an array, at the cost of the few entries in which they differ.

`where(c, put(x, v, i), x)` becomes `put(x, where(c, v, x[i]), i)`. A `while` makes such a choice in
each step, between the new carries and the old.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.control.guards import guarded, rewritten, under
from autodiff.control.steps import is_loop, is_while, scan, with_body
from autodiff.core.node import Node, Nodes, constant, next_serial
from autodiff.core.state import setting
from autodiff.primitives.elementwise import add
from autodiff.primitives.identity import identity, pick
from autodiff.primitives.indexing import gather, is_clearing, put, scatter_add
from autodiff.primitives.logic import where
from autodiff.primitives.slicing import assign_p, slice_p
from autodiff.primitives.structure import before_reshapes, reshape, reshape_p
from kernels_numba.absence import ABSENT

_LARGEST_WHOLE = 32
"""Up to this many entries, a choice between whole arrays costs less than one between writes."""


def scatter_in(node: Node) -> Node | None:
    """If the node adds a scatter to its first operand, that scatter."""
    if node.primitive is not add or any(x.shape != node.shape for x in node.operands):
        return None
    term = before_reshapes(node.operands[1])
    return term if term.primitive is scatter_add else None


def _earlier(node: Node) -> Node | None:
    """The version of an array that this node changes a part of, if it is such a change."""
    primitive = node.primitive
    if primitive in (reshape_p, identity) or scatter_in(node) is not None:
        return node.operands[0]
    if primitive is put:
        return None if is_clearing(node) else node.operands[0]
    if node.size <= _LARGEST_WHOLE:
        return None
    if primitive is pick and is_loop(loop := node.operands[0]):
        is_carry = node.params["index"] < loop.params["steps"].carries
        return loop.operands[node.params["index"]] if is_carry else None
    return node.operands[0] if primitive is assign_p else None


def _versions(node: Node, since: int) -> list[Node]:
    found = [node]
    while node.scope and node.serial > since and (earlier := _earlier(node)) is not None:
        found.append(node := earlier)
    return found


def _masked(node: Node, operands: Sequence[Any], taken: Node) -> Any:
    """The node's write or loop on these operands, with no effect where `taken` is false."""
    if is_loop(node):
        return guarded(node, operands, taken) if is_while(node) else _scan_if(node, operands, taken)
    if node.primitive is put:
        x, values, index = operands
        kept = gather(x, index, **node.params)
        return put(x, where(taken, values, kept), index, **node.params)
    if node.primitive is assign_p:
        x, values = operands
        return assign_p(x, where(taken, values, slice_p(x, **node.params)), **node.params)
    if node.primitive is not add:
        return None
    scatter = before_reshapes(operands[1])
    if scatter.primitive is not scatter_add:
        return operands[0] + where(taken, operands[1], ABSENT)
    updates, index = scatter.operands
    term = scatter_add(where(taken, updates, ABSENT), index, **scatter.params)
    return operands[0] + reshape(term, node.shape)


def _scan_if(loop: Node, operands: Nodes, taken: Node) -> list[Node]:
    body, count = loop.params["body"], loop.params["steps"].carries

    def step(*inputs: Node) -> Nodes:
        since = next_serial()
        found = under(taken, body(*inputs), since)
        return choose(taken, found, [*inputs[:count], *found[count:]], since)

    return with_body(loop, operands, step)


def choose(condition: Node, firsts: Nodes, seconds: Nodes, since: int) -> list[Node]:
    """`where(condition, first, second)` for each pair, for a boolean scalar.

    If both come from one array by writes that are newer than the serial `since`, the result is that
    array with all the writes, each of which has its side's condition.
    """
    changes: list[set[Node]] = [set(), set()]
    bases: dict[int, Node] = {}
    claimed: set[Node] = set()
    for position, pair in enumerate(zip(firsts, seconds, strict=True)):
        chains = [_versions(node, since) for node in pair]
        base = next((x for x in chains[0] if x in chains[1] and x.shape == pair[0].shape), None)
        if base is not None and pair[0] is not pair[1]:
            own = [chain[: chain.index(base)] for chain in chains]
            if claimed.isdisjoint([base, *own[0], *own[1]]):
                bases[position] = base
                claimed.update([base], *own)
                for side, nodes in zip(changes, own, strict=True):
                    side.update(x.operands[0] if x.primitive is pick else x for x in nodes)

    def masking(side: int, taken: Node) -> Callable[[Node, list[Any]], Any]:
        return lambda x, operands: _masked(x, operands, taken) if x in changes[side] else None

    with setting(recording=True):
        if bases:
            firsts = rewritten(firsts, since, masking(0, condition), {x: x for x in bases.values()})
            written = {base: firsts[at] for at, base in bases.items() if seconds[at] is not base}
            others = rewritten(seconds, since, masking(1, ~condition), written)
            seconds = [
                firsts[at] if bases.get(at) is old else new
                for at, (old, new) in enumerate(zip(seconds, others, strict=True))
            ]
        return [
            y if at in bases or x is y else where(condition, x, y)
            for at, (x, y) in enumerate(zip(firsts, seconds, strict=True))
        ]


def repeat_while(
    step: Callable[..., Nodes], running: Node, carries: Nodes, since: int | None = None
) -> list[Node]:
    """The last carries. `step(*carries)` gives whether to go on, and then the next carries.

    If the step was traced earlier, `since` is a serial from before that.
    """

    def guarded_step(own: Nodes, *others: Nodes) -> tuple[Nodes, Nodes]:
        start = next_serial() if since is None else since
        found = under(own[0], step(*own[1:]), start)
        return choose(own[0], found, [constant(np.False_), *own[1:]], start), []

    return scan(guarded_step, [running, *carries], [], [], None)[0][1:]

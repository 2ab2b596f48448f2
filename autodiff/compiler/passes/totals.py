"""A loop that sums from nothing, and is then added to a total, sums into that total instead.

Inside another loop, clearing and adding a whole array in each step would take quadratic time.
"""

from __future__ import annotations

from typing import Any

from autodiff.compiler.passes.loops import on_bodies, prune
from autodiff.compiler.passes.merging import merge_loops
from autodiff.compiler.passes.simplify import is_all_absent, rewrite, simplify
from autodiff.control.fates import fate_of
from autodiff.control.steps import is_loop
from autodiff.core.graph import Graph, history, reapply
from autodiff.core.node import Node, Nodes
from autodiff.primitives.elementwise import add
from autodiff.primitives.identity import pick
from autodiff.primitives.structure import before_reshapes, reshape, reshape_p

_LARGEST_APART = 64


def _is_fresh_sum(node: Node) -> bool:
    if node.primitive is not pick or not is_loop(loop := node.operands[0]):
        return False
    at, body = node.params["index"], loop.params["body"]
    if at >= loop.params["steps"].carries or not is_all_absent(loop.operands[at]):
        return False
    fate = fate_of(body, body.inputs[at], at)
    return fate.is_sum and not fate.is_read


def _terms(node: Node, uses: dict[Node, int]) -> list[Node]:
    """Of a sum of whole arrays, as far as nothing else reads its parts."""
    is_sum = node.primitive is add and all(x.shape == node.shape for x in node.operands)
    if not (is_sum or node.primitive is reshape_p):
        return [node]
    return [term for x in node.operands for term in (_terms(x, uses) if uses[x] == 1 else [x])]


def _base(terms: Nodes, sums: Nodes) -> Node | None:
    """The term that the loops can start from: one that needs none of them, and a carry if any."""
    loops = {each.operands[0] for each in sums}
    free = [x for x in terms if loops.isdisjoint(history([x], lambda part: bool(part.scope)))]
    return min(free, key=lambda x: before_reshapes(x).primitive is not None, default=None)


def continue_totals(graph: Graph) -> Graph:
    """Rewrite `total + (an inner loop's sum)` so, in the body of an outer loop."""
    uses = graph.count_uses()
    sums = {
        node
        for node in graph.nodes
        if node.primitive is pick and node.dtype.kind == "f" and node.size > _LARGEST_APART
        if uses[node] == 1 and _is_fresh_sum(node)
    }
    new: dict[Node, Any] = {}
    operands_of: dict[Node, list[Any]] = {}

    def step(node: Node, operands: list[Any]) -> Any:
        new.update(zip(node.operands, operands, strict=True))
        operands_of[node] = operands
        terms = _terms(node, uses) if node.primitive is add else []
        fresh = [term for term in terms if term in sums]
        others = [term for term in terms if term not in sums]
        if not fresh or (base := _base(others, fresh)) is None:
            return reapply(node, operands)
        others.remove(base)
        total = new[base]
        for term in fresh:
            loop, at = term.operands[0], term.params["index"]
            starts = list(operands_of[loop])
            starts[at] = reshape(total, term.shape)
            total = reapply(loop, starts)[at]
        return sum((reshape(new[x], node.shape) for x in others), reshape(total, node.shape))

    # Each total got a copy of its loop. Merged again, they must not read a carry twice.
    return on_bodies(merge_loops(prune(rewrite(graph, step))), simplify) if sums else graph

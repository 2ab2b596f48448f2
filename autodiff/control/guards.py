"""Keeps checks, solves and loops from raising for the samples that do not take their branch.

Both sides of a branch are computed for every sample, so each such operation is given a condition.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from autodiff.control.calls import call_p
from autodiff.control.own_rules import WITH_RULES, with_reverse_rule
from autodiff.control.steps import is_loop, is_while, with_body
from autodiff.core.graph import Graph, history, reapply
from autodiff.core.node import Node, Nodes, constant, next_serial
from autodiff.core.state import setting
from autodiff.primitives.callbacks import callback, callback_where
from autodiff.primitives.checks import check
from autodiff.primitives.logic import where
from autodiff.transforms.path import placed

_FACTORISATIONS = {"cholesky", "inverse", "solve", "solve_triangular"}


def can_raise(node: Node) -> bool:
    """Whether the operation can fail. A `while` may never end, and a user's rule may raise."""
    if is_loop(node):
        return is_while(node) or any(map(can_raise, node.params["body"].nodes))
    if node.primitive is call_p:
        return any(map(can_raise, node.params["routine"].graph.nodes))
    return node.primitive in (check, callback, *WITH_RULES) or node.operation in _FACTORISATIONS


def guarded(node: Node, operands: Sequence[Any], taken: Node) -> Any:
    """The node's operation on these operands, which raises nothing where `taken` is false."""
    if not can_raise(node):
        return reapply(node, operands)
    if is_while(node):
        return reapply(node, [operands[0] & taken, *operands[1:]])
    if is_loop(node):
        return with_body(node, operands, lambda *x: _guarded_graph(node.params["body"], x, taken))
    if node.primitive is call_p:
        return _guarded_graph(node.params["routine"].graph, operands, taken)
    if node.primitive is callback:
        return callback_where(taken, operands, **node.params)
    if node.primitive in WITH_RULES:
        rule = _GuardedRule(node.params["rule"], node.primitive is with_reverse_rule)
        return node.primitive(taken, *operands, rule=rule, count=node.params["count"])
    if node.primitive is check:
        condition, x = operands
        # An integer that failed its check may be an index.
        harmless = x if x.dtype.kind == "f" else where(condition, x, 0)
        return reapply(node, [condition | ~taken, harmless])
    matrix, *others = operands
    identity = constant(np.eye(*matrix.shape[-2:], dtype=matrix.dtype))
    return reapply(node, [where(taken, matrix, identity), *others])


@dataclass(frozen=True, repr=False)
class _GuardedRule:
    """A derivative rule with one more primal, the first, which says whether it may raise."""

    rule: Callable[..., Sequence[Node | None]]
    is_reverse: bool

    def __repr__(self) -> str:
        return repr(self.rule)

    def __call__(self, primals: Nodes, results: Nodes, seeds: Nodes, *options: bool) -> list[Any]:
        (taken, *own), since = primals, next_serial()
        if taken.scope is None and not taken.value:
            return [None] * len(primals if self.is_reverse else results)
        terms = self.rule(own, results, seeds if self.is_reverse else seeds[1:], *options)
        found = under(taken, [term for term in terms if term is not None], since)
        return [None] * self.is_reverse + placed([term is not None for term in terms], found)


def _guarded_graph(graph: Graph, arguments: Nodes, taken: Node) -> list[Node]:
    return graph.interpret(arguments, lambda x, on: guarded(x, on, taken), lambda node: node)


def rewritten(
    outputs: Nodes,
    since: int,
    change: Callable[[Node, list[Any]], Any],
    replaced: dict[Node, Any] | None = None,
) -> list[Node]:
    """The outputs again, with `replaced` nodes, and changes to those newer than a serial.

    `change(node, its new operands)` gives the new node, or None to leave the operation as it is.
    """
    new = dict(replaced or {})
    with setting(recording=True):
        for node in history(outputs, lambda x: x.serial > since and bool(x.scope) and x not in new):
            operands = [new.get(x, x) for x in node.operands]
            found = change(node, operands) if operands else None
            if found is None and any(x in new for x in node.operands):
                found = reapply(node, operands)
            if found is not None:
                new[node] = found
    return [new.get(node, node) for node in outputs]


def under(taken: Node, outputs: Nodes, since: int) -> list[Node]:
    """The outputs, of which nothing newer than the serial raises where `taken` is false."""
    return rewritten(outputs, since, lambda x, on: guarded(x, on, taken) if can_raise(x) else None)

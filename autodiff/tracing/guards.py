"""Every path is computed for every sample, so what can raise must be told which samples count."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.core.graph import reapply
from autodiff.core.node import Node, constant
from autodiff.primitives.checks import check
from autodiff.primitives.logic import where
from autodiff.transforms.custom import callback, callback_where
from autodiff.transforms.scan import scan, scan_p

_FACTORISATIONS = {"cholesky", "inverse", "solve", "solve_triangular"}


def can_raise(node: Node) -> bool:
    if node.primitive is scan_p:
        return any(map(can_raise, node.params["body"].nodes))
    return node.primitive in (check, callback) or node.primitive.name in _FACTORISATIONS


def guarded(node: Node, operands: Sequence[Any], taken: Node) -> Any:
    """The node's operation on these operands, which raises nothing where `taken` is false."""
    if not can_raise(node):
        return reapply(node, operands)
    if node.primitive is scan_p:
        return _guarded_loop(operands, taken, **node.params)
    if node.primitive is callback:
        return callback_where(taken, operands, **node.params)
    if node.primitive is check:
        condition, x = operands
        # An integer that failed its check may be an index.
        harmless = x if x.dtype.kind == "f" else where(taken, x, 0)
        return reapply(node, [condition | ~taken, harmless])
    matrix, *others = operands
    identity = constant(np.eye(*matrix.shape[-2:], dtype=matrix.dtype))
    return reapply(node, [where(taken, matrix, identity), *others])


def _guarded_loop(operands: Sequence[Node], taken: Node, body: Any, steps: Any) -> list[Node]:
    def step(*groups: Sequence[Node]) -> tuple[list[Node], list[Node]]:
        arguments = [node for group in groups for node in group]
        results = body.interpret(arguments, lambda x, on: guarded(x, on, taken), lambda node: node)
        return results[: steps.carries], results[steps.carries :]

    carries, sequences, shared = steps.split(operands)
    last, stacked = scan(step, carries, sequences, shared, steps.length, steps.reverse)
    return last + stacked

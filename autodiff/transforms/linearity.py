"""Proves that some outputs are linear in some inputs, from the primitives' `linear` rules.

A user's derivative rule must be linear in its tangents, and so must whatever is transposed.
"""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Any

from autodiff.core.graph import by_serial, history
from autodiff.core.node import Node, Nodes, Scope
from autodiff.primitives.identity import pick


class NotLinearError(Exception):
    """`operation` is not linear in its operands at `positions`, or if none is given, in any."""

    def __init__(self, operation: str, positions: Sequence[int] = ()) -> None:
        super().__init__(operation, positions)
        self.operation, self.positions = operation, positions


class Terms(enum.Flag):
    """The kinds of term that a value may have: constant ones, and ones linear in the inputs."""

    ZERO = 0
    CONSTANT = enum.auto()
    LINEAR = enum.auto()


def linear_part(outputs: Sequence[Node], inputs: Sequence[Node]) -> list[Node]:
    """The operations that lead from `inputs` to `outputs`. Raises unless each is linear in them.

    Stopped nodes count too: `where(v > 0, v, 0)` is not linear in `v`.
    """
    found = _classify(outputs, dict.fromkeys(inputs, Terms.LINEAR))
    return [node for node, terms in found.items() if _varies(terms) and node not in inputs]


def nonlinearity(outputs: Nodes, inputs: Nodes, one: str = "it", every: str = "it") -> str | None:
    """None if the outputs are provably linear in the inputs, with no constant term; else a reason.

    In that, `one` stands for any one of the inputs, and `every` for all.
    """
    try:
        found = _terms_of(outputs, inputs, [Terms.LINEAR] * len(inputs))
    except NotLinearError as error:
        return f"it applies {error.operation} to {every}"
    return f"it has a term without {one}" if any(Terms.CONSTANT in x for x in found) else None


def _terms_of(outputs: Sequence[Node], inputs: Sequence[Node], given: Sequence[Terms]) -> list[Any]:
    found = _classify(outputs, dict(zip(inputs, given, strict=True)))
    return [found[node] if node in found else _by_value(node) for node in outputs]


def _classify(outputs: Sequence[Node], given: dict[Node, Terms]) -> dict[Node, Any]:
    """The terms of each node on the way, or a list of them if it has several results."""
    found: dict[Node, Any] = dict(given)
    oldest = min(map(by_serial, given), default=float("inf"))
    for node in history(outputs, lambda x: x.serial > oldest and bool(x.scope) and x not in given):
        operands = [found[x] if x in found else _by_value(x) for x in node.operands]
        found[node] = _step(node, operands) if operands else Terms.CONSTANT
    return found


def _by_value(node: Node) -> Any:
    if node.dtype is None:
        return [Terms.CONSTANT] * len(node.shape)
    return Terms.CONSTANT if node.value is None or node.value.any() else Terms.ZERO


def _varies(terms: Any) -> bool:
    return any(map(_varies, terms)) if isinstance(terms, list) else Terms.LINEAR in terms


def _step(node: Node, operands: list[Any]) -> Any:
    if node.primitive is pick:
        return operands[0][node.params["index"]]
    if node.primitive.name == "scan":
        body, steps = node.params["body"], node.params["steps"]
        return steps.settle(lambda given: _terms_of(body.outputs, body.inputs, given), operands)[1]
    is_linear, flags = node.primitive.linear, list(map(_varies, operands))
    if is_linear is None:
        return _through_decomposition(node, operands) if any(flags) else _by_value(node)
    if any(flags) and not is_linear(flags):
        raise NotLinearError(node.primitive.name, [at for at, flag in enumerate(flags) if flag])
    # An operation that is linear in all its operands together adds them. Any other multiplies.
    if is_linear([True] * len(operands)):
        total = Terms.ZERO
        for x, terms in zip(node.operands, operands, strict=True):
            if x.dtype.kind == "f" or node.dtype.kind != "f":
                total |= terms
        return total
    if any(flags):
        return operands[flags.index(True)]
    zeros = [terms is Terms.ZERO for terms in operands]
    return Terms.ZERO if any(zeros) and is_linear(zeros) else Terms.CONSTANT


def _through_decomposition(node: Node, operands: list[Terms]) -> Any:
    rules, simpler = node.primitive, None
    if rules.tangent and rules.decompose:
        with Scope("a test of linearity") as scope:
            inputs = [scope.input(*operand.spec) for operand in node.operands]
            simpler = rules.decompose(*inputs, **node.params)
    if simpler is None:
        raise NotLinearError(rules.name)
    try:
        if isinstance(simpler, Node):
            return _terms_of([simpler], inputs, operands)[0]
        return _terms_of(simpler, inputs, operands)
    except NotLinearError:
        raise NotLinearError(rules.name) from None

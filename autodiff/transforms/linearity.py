"""Proving that part of a graph is linear, so that a reverse walk is its transpose."""

from __future__ import annotations

from collections.abc import Sequence

from autodiff.core.graph import by_serial, history
from autodiff.core.node import Node, Scope


def linear_part(outputs: Sequence[Node], inputs: Sequence[Node]) -> list[Node]:
    """The operations that lead from `inputs` to `outputs`. Raises unless each is linear in them.

    Stopped nodes count too: `where(v > 0, v, 0)` is not linear in `v`.
    """
    dependent = set(map(by_serial, inputs))
    oldest = min(dependent)
    nodes = []
    for node in history(outputs, lambda node: node.serial > oldest):
        flags = [operand.serial in dependent for operand in node.operands]
        if any(flags):
            _require_linear(node, flags)
            dependent.add(node.serial)
            nodes.append(node)
    return nodes


def _require_linear(node: Node, flags: Sequence[bool]) -> None:
    rules = node.primitive
    remedy = "Transpose what linearize returned, or use gradients."
    if rules.linear is None:
        if not (rules.tangent and rules.decompose and _decomposes_linearly(node, flags)):
            raise TypeError(f"Cannot transpose {rules.name}, which is not linear. {remedy}")
    elif not rules.linear(flags):
        positions = [position for position, flag in enumerate(flags) if flag]
        raise ValueError(
            f"Cannot transpose {rules.name}: its operands at {positions} depend on xs_dot, and it "
            f"is not linear in those. {remedy}"
        )


def _decomposes_linearly(node: Node, flags: Sequence[bool]) -> bool:
    with Scope("a test of linearity") as scope:
        operands = [scope.input(*operand.spec) for operand in node.operands]
        result = node.primitive.decompose(*operands, **node.params)
    if result is None:
        return False
    flagged = [operand for operand, flag in zip(operands, flags, strict=True) if flag]
    try:
        linear_part([result] if isinstance(result, Node) else result, flagged)
    except (TypeError, ValueError):
        return False
    return True


def require_homogeneous(outputs: Sequence[Node], inputs: Sequence[Node]) -> None:
    """Raise unless a rule's outputs are linear in its tangents, with no constant term."""
    remedy = "A tangent may be multiplied, moved and summed with other tangents, and nothing else."
    try:
        nodes = linear_part(outputs, inputs)
    except (TypeError, ValueError) as error:
        cause = str(error).split()[2].rstrip(":,")
        raise NonlinearRuleError(
            f"The rule is not linear in its tangents, at {cause}. {remedy}"
        ) from None
    dependent = set(map(by_serial, [*inputs, *nodes]))
    # An operation that is linear in all its operands together adds them.
    terms = [
        operand
        for node in nodes
        if node.primitive.linear and node.primitive.linear([True] * len(node.operands))
        for operand in node.operands
    ]
    for term in (*terms, *outputs):
        is_constant = term.serial not in dependent and term.dtype is not None
        if is_constant and term.dtype.kind == "f" and not _is_zero(term):
            raise NonlinearRuleError(f"The rule is not linear: it adds a constant term. {remedy}")


def _is_zero(node: Node) -> bool:
    if node.scope is None:
        return not node.value.any()
    moves = node.primitive and (node.primitive.view or node.primitive.name in ("mul", "identity"))
    return bool(moves) and any(x.dtype is not None and _is_zero(x) for x in node.operands)


class NonlinearRuleError(TypeError, ValueError):
    pass

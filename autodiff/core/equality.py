"""Compares nodes that have no values yet, by how they are computed.

For example, `difference(i + 3, i)` is 3, which shows that `x[i : i + 3]` has a fixed length.
"""

from __future__ import annotations

from autodiff.core.node import Node

_MOST_COMPARED = 64


def is_same(a: Node, b: Node) -> bool:
    """Whether two nodes are computed alike."""
    pairs, seen = [(a, b)], set()
    while pairs:
        a, b = (before_copies(node) for node in pairs.pop())
        if a is b or (a, b) in seen:
            continue
        seen.add((a, b))
        if a.spec != b.spec or len(seen) > _MOST_COMPARED:
            return False
        if not (a.scope or b.scope or a.live or b.live):
            if a.value.tobytes() != b.value.tobytes():
                return False
        elif a.primitive is b.primitive and a.scope and a.operands and a.params == b.params:
            pairs += zip(a.operands, b.operands, strict=False)
        else:
            return False
    return True


def before_copies(node: Node) -> Node:
    """The node that `node` is a plain copy of, or else `node` itself."""
    while node.operation == "identity" and node.scope and node.live == node.operands[0].live:
        node = node.operands[0]
    return node


def _terms(node: Node, factor: int) -> list[tuple[Node | None, int]]:
    """An integer as a sum of multiples of nodes. None stands for 1."""
    name, operands = node.operation, node.operands
    if node.scope is None:
        return [(None, factor * int(node.value))]
    if name in ("check", "identity"):
        return _terms(operands[-1], factor)
    if name in ("add", "sub"):
        sign = 1 if name == "add" else -1
        return _terms(operands[0], factor) + _terms(operands[1], sign * factor)
    for fixed, other in (operands, operands[::-1]) if name == "mul" else ():
        if fixed.scope is None:
            return _terms(other, factor * int(fixed.value))
    return [(node, factor)]


def difference(a: Node, b: Node) -> int | None:
    """a - b, for two integer scalars, if it is the same for all values of the unknowns."""
    sums: dict[Node | None, int] = {None: 0}
    for node, factor in _terms(a, 1) + _terms(b, -1):
        if node is not None:
            node = next((x for x in sums if x is not None and is_same(x, node)), node)
        sums[node] = sums.get(node, 0) + factor
    found = sums.pop(None)
    return None if any(sums.values()) else found

"""Even functions of a length, such as sinc(norm(w)), which are smooth where the length is not."""

from __future__ import annotations

from collections.abc import Callable

from autodiff.core.node import Node
from autodiff.core.state import state
from autodiff.primitives.elementwise import summed
from autodiff.primitives.logic import where
from autodiff.primitives.quotients import nowhere
from autodiff.primitives.structure import reshape

_NEAR = 0.125
_TERMS = 12
_MOST_STEPS = 8
"""Between the root and the function."""


def _is_kept(*nodes: Node) -> bool:
    return all(x.value is not None or x.scope is not None for x in nodes)


def _square_of_norm(root: Node, factor: Node) -> Node | None:
    """(root * factor)**2, if `root` is a norm's. Squaring either alone could overflow."""
    total = root.operands[0] if root.operation == "root" else root
    if total.operation == "reshape":
        total = total.operands[0]
    if total is root or total.operation != "sum" or total.operands[0].operation != "mul":
        return None
    entries, same = total.operands[0].operands
    if entries is not same or not _is_kept(entries) or factor.shape != root.shape:
        return None
    entries = entries * factor
    return reshape(total.primitive(entries * entries, **total.params), root.shape)


def _square(x: Node, steps: int) -> Node | None:
    """x**2 without taking a root, if x is a multiple of one."""
    name, operands = x.operation, x.operands
    if not steps or (x.notes is not None and (x.notes.released or x.notes.hooks)):
        return None
    if name in ("sqrt", "root"):
        if _is_kept(*operands):
            return operands[0]
        return None if x.value is None else operands[0].outline(x.value * x.value)
    if name in ("abs", "hypot") and _is_kept(*operands):
        return summed(each * each for each in operands)
    if name in ("neg", "reshape") and (found := _square(operands[0], steps - 1)) is not None:
        return reshape(found, x.shape)
    pairs = {"mul": [operands, operands[::-1]], "div": [operands]}.get(name, [])
    for length, factor in pairs:
        if not _is_kept(factor):
            continue
        if name == "mul" and (found := _square_of_norm(length, factor)) is not None:
            return found
        if (found := _square(length, steps - 1)) is not None:
            return x.primitive(x.primitive(found, factor), factor)
    return None


def even(x: Node, result: Node, ratio: Callable[[int], float]) -> Node:
    """`result`, which is f(x) for an even f with f(0) = 1, made smooth where x is a root of 0.

    Near 0 it becomes a series in x**2, whose term k is `ratio(k) * x**2` times the one before. That
    bypasses x, so it is done only inside a transform: the tape can differentiate by x itself.
    """
    if not (state.depth and (x.live or x.scope)) or (square := _square(x, _MOST_STEPS)) is None:
        return result
    near = abs(x) < _NEAR
    if nowhere(near):
        return result
    square = where(near, square, 0)
    total = square * ratio(_TERMS) + 1
    for k in range(_TERMS - 1, 0, -1):
        total = total * square * ratio(k) + 1
    return where(near, total, result)

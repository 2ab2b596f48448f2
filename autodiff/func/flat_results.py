"""Warns when a result depends on an argument only through comparisons in a loop.

Bisection is the usual case: its derivative is zero, which is never what was wanted.
"""

from __future__ import annotations

import functools
import operator
import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

from autodiff.control.steps import is_loop
from autodiff.core.comparisons import Comparisons
from autodiff.core.errors import user_stacklevel
from autodiff.core.node import Node
from autodiff.transforms.path import Path

_COMPARISONS = ("less", "less_equal")


class _Reach(NamedTuple):
    """A bit for each argument that a value depends on: smoothly, and through a comparison."""

    smooth: int = 0
    compared: int = 0

    def __or__(self, other: _Reach) -> _Reach:
        return _Reach(self.smooth | other.smooth, self.compared | other.compared)


def _union(reaches: Iterable[_Reach]) -> _Reach:
    return functools.reduce(operator.or_, reaches, _Reach())


def _step(node: Node, operands: list[Any]) -> Any:
    rules = node.primitive
    if rules.name == "pick":
        return operands[0][node.params["index"]]
    if is_loop(node):
        body, steps = node.params["body"], node.params["steps"]
        return steps.settle(lambda x: body.interpret(x, _step, lambda _: _Reach()), operands)[1]
    smooth, compared = _union(operands)
    if rules.name in _COMPARISONS:
        compared |= smooth
    found = _Reach(smooth if rules.tangent else 0, compared)
    return found if node.dtype is not None else [found] * len(node.shape)


def _reach(path: Path) -> _Reach:
    known: dict[int, Any] = {x.serial: _Reach(1 << at) for at, x in enumerate(path.inputs)}
    for node in path.nodes:
        if node.serial not in known:
            known[node.serial] = _step(node, [known.get(x.serial, _Reach()) for x in node.operands])
    return _union(known.get(y.serial, _Reach()) for y in path.outputs)


def warn_if_flat(path: Path, comparisons: Comparisons) -> None:
    repeated = comparisons.repeated()
    if not (repeated or comparisons.has_loop) or all(y.dtype.kind != "f" for y in path.outputs):
        return
    smooth, compared = _reach(path)
    if (compared | _reach(Path(repeated, path.inputs)).smooth) & ~smooth:
        warnings.warn(
            "The result depends on an argument only through comparisons in a loop, as in "
            "bisection, so that derivative is zero. For the derivative of what the loop searches "
            "for, state its equation with autodiff.func.implicit_root.",
            RuntimeWarning,
            stacklevel=user_stacklevel(),
        )

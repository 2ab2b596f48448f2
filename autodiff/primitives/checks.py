"""A condition that is tested when its value becomes known."""

from __future__ import annotations

from typing import Any

import numpy as np

from autodiff.core.forms import Check
from autodiff.core.node import Node
from autodiff.core.primitive import Primitive
from autodiff.primitives.elementwise import elementwise


def _check(condition: Any, x: Any, error: type[Exception], message: str) -> Any:
    if not condition.all():
        raise error(message)
    return np.broadcast_to(x, np.broadcast_shapes(condition.shape, x.shape))


def _checked_too(tangent: Node, x: Node, error: type[Exception], message: str) -> Node:
    """The tangent, under the same check, as a kernel may compute it without the value."""
    return check(x, tangent, error=error, message=message)


check: Primitive = elementwise(
    "check", _check, partials=[None, _checked_too], lower=lambda node: Check(**node.params)
)
"""(condition, x, error=, message=): x, but raises `error(message)` unless the condition holds."""


def required(condition: Node, x: Node, error: type[Exception], message: str) -> Node:
    """`check`, unless the condition follows from the bounds of the loops around it."""
    if (
        condition.scope is not None
        and condition.shape == x.shape
        and condition.scope.decides(condition)
    ):
        return x
    return check(condition, x, error=error, message=message)

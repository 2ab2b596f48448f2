"""Ways to turn an elementwise primitive into one of NumPy's ufuncs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from autodiff.core.arrays import BOOL
from autodiff.core.node import Node
from autodiff.core.primitive import Primitive
from autodiff.numpy_api.convert import promote
from autodiff.numpy_api.registry import implements


def ufunc(
    original: Any,
    operation: Callable[..., Node],
    *,
    floating: bool = False,
    boolean: Callable[..., Node] | str | None = None,
    fast: bool = False,
) -> Callable[..., Node]:
    """Register `operation`, which takes nodes of one dtype.

    With `floating`, integers and booleans become float64 first. Otherwise `boolean` takes its
    place for booleans, or if it is text, says what to write instead. A primitive skips promotion
    where none is needed, and with `fast` so does any other operation.
    """
    direct = operation if fast or isinstance(operation, Primitive) else None

    @implements(original, direct=direct)
    def implementation(*operands: Any) -> Node:
        nodes = promote(*operands, floating=floating, borrow=direct is not None)
        if boolean is None or nodes[0].dtype != BOOL:
            return operation(*nodes)
        if isinstance(boolean, str):
            raise TypeError(f"np.{original.__name__} is not defined for booleans. {boolean}")
        return boolean(*nodes)

    return implementation

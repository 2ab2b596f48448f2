"""From what users pass to nodes, with NumPy's promotion."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.core.arrays import BOOL, FLOAT64, INT64, clean_array, clean_dtype, frozen
from autodiff.core.handle import Handle
from autodiff.core.node import Node, constant
from autodiff.core.state import state
from autodiff.primitives.logic import cast
from autodiff.primitives.slicing import concat
from autodiff.primitives.structure import insert_axis

_NUMBERS = (float, int, bool)
_SEQUENCES, _TENSORS = (list, tuple), (Handle, Node)


def holds_tensors(x: Any) -> bool:
    if isinstance(x, _SEQUENCES):
        return any(holds_tensors(each) for each in x if type(each) not in _NUMBERS)
    return isinstance(x, _TENSORS)


def as_node(x: Any) -> Node:
    """A node for a tensor, a node, plain data, or nested lists and tuples of those."""
    if isinstance(x, Handle):
        return x.node
    if isinstance(x, Node):
        return x
    if type(x) is float:
        return constant(np.float64(x))
    if holds_tensors(x):
        return stack_nodes(promote(*map(as_node, x)), 0)
    array = clean_array(x)
    return constant(array if isinstance(x, list | tuple | int | np.generic) else frozen(array))


def stack_nodes(nodes: Sequence[Node], axis: int) -> Node:
    shape = nodes[0].shape
    for node in nodes:
        if node.shape != shape:
            raise ValueError(
                f"Cannot stack shapes {shape} and {node.shape}: they must be the same. Use "
                "np.broadcast_to on the smaller, or np.concatenate."
            )
    return concat([insert_axis(node, axis) for node in nodes], axis)


def is_weak(x: Any) -> bool:
    """Whether `x` takes the precision of what it meets, as a Python number does."""
    return type(x) in _NUMBERS or (isinstance(x, Handle) and x.weak)


def promote(*operands: Any, floating: bool = False, borrow: bool = False) -> list[Node]:
    """The operands as nodes of NumPy's result dtype, which with `floating` is never an integer.

    With `borrow` the caller vouches that its result shares no memory with them, so that plain
    arrays need no copy unless the graph will keep them.
    """
    if (nodes := _of_one_float(operands)) is not None:
        return nodes
    items: list[Any] = []
    types: list[Any] = []
    for x in operands:
        if type(x) in _NUMBERS:
            item = kind = x
        elif isinstance(x, Handle | Node) or holds_tensors(x):
            item = as_node(x)
            kind = item.dtype.type(0).item() if is_weak(x) else item.dtype
            borrow = borrow and item.scope is None and not (item.live and state.recording)
        else:
            item = clean_array(x)
            kind = x.dtype if isinstance(x, np.ndarray | np.generic) else item.dtype
        items.append(item)
        types.append(kind)
    dtype = np.result_type(*types)
    dtype = FLOAT64 if floating and dtype.kind != "f" else clean_dtype(dtype)
    return [_with_dtype(item, dtype, borrow) for item in items]


def _of_one_float(operands: Sequence[Any]) -> list[Node] | None:
    """The common case: a floating tensor, then tensors of its dtype and Python numbers."""
    nodes: list[Node] = []
    for x in operands:
        if isinstance(x, Handle) and not x.weak:
            nodes.append(x.node)
            if nodes[-1].dtype is not nodes[0].dtype or nodes[0].dtype.kind != "f":
                return None
        elif nodes and type(x) in _NUMBERS:
            nodes.append(constant(nodes[0].dtype.type(x)))
        else:
            return None
    return nodes or None


def _with_dtype(item: Any, dtype: np.dtype, borrow: bool) -> Node:
    if isinstance(item, Node):
        return cast(item, dtype)
    if not isinstance(item, np.ndarray):
        return constant(dtype.type(item))
    return cast(constant(item if borrow or item.dtype != dtype else frozen(item)), dtype)


def as_floating(x: Any) -> Node:
    node = as_node(x)
    return node if node.dtype.kind == "f" else cast(node, FLOAT64)


def as_numeric(node: Node) -> Node:
    """The node, with booleans as integers."""
    return cast(node, INT64) if node.dtype == BOOL else node


def as_boolean(x: Any) -> Node:
    node = as_node(x)
    return node if node.dtype == BOOL else node.differs(0)


def astype(x: Any, dtype: Any, casting: Any = "unsafe") -> Node:
    node, dtype = as_node(x), clean_dtype(dtype)
    if casting != "unsafe" and not np.can_cast(node.dtype, dtype, casting):
        raise TypeError(
            f"Cannot cast {node.dtype} to {dtype} by the rule {casting!r}. Make the target a "
            f"{node.dtype} tensor, or convert with .astype first."
        )
    return as_boolean(node) if dtype == BOOL else cast(node, dtype)

"""Follows labels, such as the input that each entry depends on, through linear operations.

A label is an integer or a boolean, and 0 is none. An array of labels has the rank of its node, and
length 1 along the axes on which it does not vary, so most are tiny however long the node is.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.compiler.passes.simplify import compact
from autodiff.core.node import Node
from autodiff.core.primitive import Axes
from kernels_numba.absence import is_absent

Targets = Sequence[int | None]
"""For each axis of an operand, the result's axis that it lines up with: see `Primitive.axes`."""

BY_POSITION = {"broadcast", "concat", "embed", "reshape", "slice", "slice_assign", "transpose"}
BY_INDEX = {"gather", "put", "scatter_add"}


def everywhere(ndim: int) -> np.ndarray:
    return np.ones((1,) * ndim, bool)


def only_moves(node: Node) -> bool:
    """Whether the operation only copies entries, to places that are known now."""
    name = node.primitive.name
    return name in BY_POSITION or (name in BY_INDEX and node.operands[-1].value is not None)


def axes_of(node: Node) -> Axes:
    """The node's `axes` rule, knowing that a `put` leaves each old entry in place or drops it."""
    axes = list(node.primitive.axes(node))
    if node.primitive.name == "put" and not only_moves(node):
        axes[0] = range(node.ndim)
    return axes


def mixed_axes(labels: np.ndarray, targets: Targets) -> list[int]:
    """The axes along which the labels vary and the operation combines different entries."""
    pairs = enumerate(zip(labels.shape, targets, strict=True))
    return [axis for axis, (length, to) in pairs if length > 1 and (to is None or to < 0)]


def aligned(labels: np.ndarray, targets: Targets, ndim: int) -> np.ndarray:
    """An operand's labels, moved to the axes of the result. They must have no mixed axes."""
    lengths: Any = {to: n for n, to in zip(labels.shape, targets, strict=True) if n != 1}
    labels = labels.reshape([*lengths.values()]).transpose(np.argsort([*lengths]))
    return labels.reshape([lengths.get(axis, 1) for axis in range(ndim)])


def moved(node: Node, labels: dict[int, np.ndarray]) -> np.ndarray:
    """The labels of the result of a node that only moves, from those of some operands.

    At most one integer label may reach a place. Of booleans, any number may.
    """
    name, axes, params = node.primitive.name, node.primitive.axes(node), dict(node.params)
    if name in ("broadcast", "transpose"):
        return aligned(labels[0], axes[0], node.ndim)
    last = len(node.operands) - 1
    given = labels | ({last: compact(node.operands[last].value)} if name in BY_INDEX else {})
    varying = {
        to for at, x in given.items() for n, to in zip(x.shape, axes[at], strict=True) if n > 1
    }
    uniform = {to for targets in axes for to in targets} - varying - {None}
    shape = tuple(1 if axis in uniform else n for axis, n in enumerate(node.shape))
    nothing = np.zeros((), next(iter(labels.values())).dtype)
    arrays = [
        np.broadcast_to(
            given.get(at, nothing),
            [1 if to in uniform else n for n, to in zip(x.shape, axes[at], strict=True)],
        )
        for at, x in enumerate(node.operands)
    ]
    if name == "gather":
        return compact(np.take_along_axis(arrays[0], arrays[1], params["axis"]))
    if name == "scatter_add":
        result = np.zeros(shape, nothing.dtype)
        places = np.take_along_axis(
            np.arange(result.size).reshape(shape), arrays[1], params["axis"]
        )
        places, terms = np.broadcast_arrays(places, arrays[0])
        result.flat[places[terms != 0]] = terms[terms != 0]
        return compact(result)
    params |= {"shape": shape} if "shape" in params else {}
    return compact(node.primitive.kernel(*arrays, **params))


def collides(node: Node) -> bool:
    """Whether two entries of one operand go to one place, for a node that only moves."""
    if node.primitive.name != "scatter_add":
        return False
    if (size := node.operands[0].size) > node.size:
        return True
    filled = moved(node, {0: everywhere(node.ndim)})
    return int(filled.sum()) * (node.size // filled.size) < size


def reached(node: Node, masks: dict[int, np.ndarray]) -> np.ndarray:
    """Where a linear operation's result can be present, given where some operands can."""
    if only_moves(node):
        return moved(node, masks)
    if node.primitive.name == "contract":
        ((at, mask),) = masks.items()
        if (other := node.operands[1 - at].value) is not None and node.params["absent"][at]:
            labels, factor = node.params["labels"], compact(other) != 0
            return compact(np.einsum(mask, labels[at], factor, labels[1 - at], labels[2]))
    axes, parts = axes_of(node), []
    for at, mask in masks.items():
        spread = np.asarray(mask.any(tuple(mixed_axes(mask, axes[at])), keepdims=True))
        parts.append(aligned(spread, axes[at], node.ndim) & _admitted(node, at))
    return compact(functools.reduce(np.logical_or, parts))


def _admitted(node: Node, position: int) -> Any:
    """Where the constant operand of an elementwise operation lets another one through."""
    name, first = node.primitive.name, node.operands[0].value
    if name == "where" and first is not None:
        return compact(first) == (position == 1)
    if name == "scale_both" or (name == "scale" and position == 1):
        other = node.operands[1 - position].value
        return other is None or ~is_absent(compact(other))
    return True

"""Checks on the operands and attributes that users give to the public primitives."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from autodiff.core.arrays import clean_array
from autodiff.core.forms import Region
from autodiff.core.handle import Handle
from autodiff.core.node import Node, Shape, constant
from autodiff.primitives.indexing import checked_index
from autodiff.primitives.logic import cast


def as_operand(value: Any) -> Node:
    if isinstance(value, Handle):
        return value.node
    return constant(np.array(clean_array(value))[()])


def as_operands(name: str, *values: Any, kinds: str = "bif") -> list[Node]:
    """Nodes of one dtype, of one of `kinds`. A Python number takes the others' floating dtype."""
    nodes = [as_operand(value) for value in values]
    weak = [type(value) in (int, float) for value in values]
    dtype = next((x for x, flag in zip(nodes, weak, strict=True) if not flag), nodes[0]).dtype
    if dtype.kind == "f":
        nodes = [cast(x, dtype) if flag else x for x, flag in zip(nodes, weak, strict=True)]
    for node in nodes:
        if node.dtype != dtype:
            raise ValueError(
                f"{name} needs operands of one dtype, but got {dtype} and {node.dtype}. "
                "Convert one with astype."
            )
    if dtype.kind not in kinds:
        raise ValueError(f"{name} is not defined for {dtype}. Convert with astype(float).")
    return nodes


def as_integer(value: Any, what: str) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise TypeError(f"{what} must be an integer, not {value!r}.")
    return operator.index(value)


def as_list(values: Any, what: str) -> list[Any]:
    if not (isinstance(values, list | tuple | range) or np.ndim(values) == 1):
        raise TypeError(f"{what} must be a list of integers, not {values!r}. Put it in brackets.")
    return list(values)


def as_shape(values: Any, what: str = "shape") -> Shape:
    shape = tuple(as_integer(length, f"Each entry of {what}") for length in as_list(values, what))
    if min(shape, default=0) < 0:
        raise ValueError(f"{what} is {list(shape)}, but cannot be negative. Give every length.")
    return shape


def as_axis(value: Any, x: Node) -> int:
    axis = as_integer(value, "An axis")
    if not -x.ndim <= axis < x.ndim:
        raise np.exceptions.AxisError(axis, x.ndim)
    return axis % x.ndim


def as_axes(values: Any, x: Node) -> list[int]:
    axes = [as_axis(value, x) for value in as_list(values, "axis")]
    if len(set(axes)) != len(axes):
        raise ValueError(f"axis is {values}, which names an axis twice. Name each only once.")
    return axes


def as_region(x: Node, axis: Any, starts: Any, ends: Any, strides: Any) -> Region:
    """Bounds wrap and are clamped as those of a NumPy slice are, and may be None."""
    lists = [
        as_axes(axis, x),
        as_list(starts, "starts"),
        as_list(ends, "ends"),
        as_list(strides, "strides"),
    ]
    if len(set(map(len, lists))) != 1:
        raise ValueError(
            f"axis, starts, ends and strides have lengths {[*map(len, lists)]}. "
            "Give each list one entry for each sliced axis."
        )
    region: list[range | None] = [None] * x.ndim
    for at, *bounds in zip(*lists, strict=True):
        region[at] = range(x.shape[at])[slice(*bounds)]
    return tuple(region)


def as_index(value: Any, length: int) -> Node:
    index = as_operand(value)
    if index.size == 0:
        index = cast(index, np.int64)  # NumPy makes floats of an empty list
    if index.dtype.kind != "i":
        raise TypeError(f"index must hold integers, not {index.dtype}. Convert with astype(int).")
    if index.ndim != 1:
        raise ValueError(f"index must be 1-D, but has shape {index.shape}. Reshape it.")
    return checked_index(cast(index, np.int64), length)

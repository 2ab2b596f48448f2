"""Jacobians and Hessians as one block for each pair of tensors."""

from __future__ import annotations

from typing import Any

from autodiff.core.errors import check_flag
from autodiff.core.node import Node
from autodiff.core.shapes import spans
from autodiff.core.state import setting
from autodiff.func.boundary import Function
from autodiff.paddle_api.call import read_inputs, unused_error
from autodiff.paddle_api.derivative import Derivative
from autodiff.primitives.slicing import take_range
from autodiff.primitives.structure import move_axis, reshape
from autodiff.tensor import Tensor, wrap


def _blocks(
    name: str, order: int, func: Function, inputs: Any, create_graph: bool, allow_unused: bool
) -> Any:
    check_flag(create_graph, "create_graph")
    check_flag(allow_unused, "allow_unused")
    with setting(recording=True):
        originals, batched = read_inputs(name, func, inputs), name.startswith("batch")
        derivative = Derivative(name, func, originals, order, batched, create_graph)
        used = [
            [derivative.uses(output, position) for position in range(len(originals))]
            for output in range(len(derivative.outputs))
        ]
        for output, flags in enumerate(used):
            if not (allow_unused or all(flags)):
                raise unused_error(output if len(used) > 1 else None, flags.index(False))
        if order == 2:
            used = [[first and second for second in used[0]] for first in used[0]]
        columns = derivative.rows(range(sum(derivative.heights)))
        table = tuple(
            tuple(
                _block(take_range(column, -2, *rows)) if flag else None
                for column, flag in zip(columns, flags, strict=True)
            )
            for rows, flags in zip(spans(derivative.heights), used, strict=True)
        )
    if len(table) > 1 and len(originals) > 1:
        return table
    flat = tuple(block for row in table for block in row)
    return flat if len(flat) > 1 else flat[0]


def _block(node: Node) -> Tensor:
    if node.ndim == 3:
        samples, height, width = node.shape
        node = reshape(move_axis(node, 1, 0), (height, samples * width))
    return wrap(node)


def jacobian(
    func: Function, inputs: Any, create_graph: bool = False, allow_unused: bool = False
) -> Any:
    """A block of shape (output size, input size) for each output and input.

    One block is a tensor, one row or column of them a tuple, and more are nested [output][input].
    """
    return _blocks("jacobian", 1, func, inputs, create_graph, allow_unused)


def batch_jacobian(
    func: Function, inputs: Any, create_graph: bool = False, allow_unused: bool = False
) -> Any:
    """Like `jacobian`, for independent samples on axis 0: each block has theirs side by side."""
    return _blocks("batch_jacobian", 1, func, inputs, create_graph, allow_unused)


def hessian(
    func: Function, inputs: Any, create_graph: bool = False, allow_unused: bool = False
) -> Any:
    """Like `jacobian`, for the gradient of a function with one value."""
    return _blocks("hessian", 2, func, inputs, create_graph, allow_unused)


def batch_hessian(
    func: Function, inputs: Any, create_graph: bool = False, allow_unused: bool = False
) -> Any:
    """Like `batch_jacobian`, for the gradient of a function with one value for each sample."""
    return _blocks("batch_hessian", 2, func, inputs, create_graph, allow_unused)

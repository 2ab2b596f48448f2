"""Derivatives as flat matrices, whose rows are all the outputs' entries joined.

`batch` is `()`, or `(B,)` if the first axis of every input and output runs over samples.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from autodiff.core.node import Node, Shape, constant, full
from autodiff.core.shapes import total_size
from autodiff.core.state import setting
from autodiff.primitives.indexing import take
from autodiff.primitives.logic import cast
from autodiff.primitives.slicing import concat
from autodiff.primitives.structure import move_axis, reshape, sum_over
from autodiff.transforms.jacobians import forward_jacobian, reverse_jacobian, settle
from autodiff.transforms.path import Path
from autodiff.transforms.reverse import pull_back


def sample_size(node: Node, batch: Shape) -> int:
    return math.prod(node.shape[len(batch) :])


def join(nodes: Sequence[Node], batch: Shape = ()) -> Node:
    """The nodes flattened and concatenated, sample by sample, in their common floating dtype."""
    dtype = np.result_type(np.float32, *(node.dtype for node in nodes))
    flat = [reshape(cast(node, dtype), (*batch, sample_size(node, batch))) for node in nodes]
    return concat(flat, -1)


def gradients(output: Node, inputs: Sequence[Node]) -> list[Node]:
    """The gradient of the sum of `output`, for each input."""
    seed = full(output.shape, 1, output.dtype)
    return list(map(settle, pull_back(Path([output], inputs), [seed]), inputs))


def row_sums(outputs: Sequence[Node], batch: Shape) -> Node:
    """The joined outputs, summed over the samples.

    Samples are independent, so one pass from an entry of this gives that row of all their
    Jacobians.
    """
    return sum_over(join(outputs, batch), range(len(batch)))


def matrix_rows(
    sums: Node, inputs: Sequence[Node], batch: Shape, rows: Sequence[int], record: bool
) -> list[Node]:
    """Some rows of the Jacobian of `row_sums`: for each input, `(*batch, len(rows), its size)`."""
    if len(rows) < sums.size:
        sums = take(sums, constant(np.array(rows, np.int64)), 0)
    with setting(recording=record or sums.scope is not None):
        is_tall = not batch and len(rows) > 2 * total_size(inputs)
        by_columns = is_tall and not Path([sums], inputs).opaque
        (blocks,) = (forward_jacobian if by_columns else reverse_jacobian)([sums], inputs)
    return [
        move_axis(reshape(block, (len(rows), *batch, sample_size(x, batch))), 0, len(batch))
        for block, x in zip(blocks, inputs, strict=True)
    ]

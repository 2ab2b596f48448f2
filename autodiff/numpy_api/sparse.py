"""Products with SciPy's sparse matrices, which are constants. SciPy is never imported."""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any

import numpy as np

from autodiff.core.arrays import BOOL, INT64
from autodiff.core.node import Node, constant
from autodiff.core.shapes import with_entry
from autodiff.numpy_api.convert import as_node, promote
from autodiff.primitives.elementwise import fill_absent
from autodiff.primitives.indexing import scatter_add, take
from autodiff.primitives.logic import cast
from autodiff.primitives.structure import reshape


def is_sparse(x: Any) -> bool:
    module = sys.modules.get("scipy.sparse")
    return module is not None and module.issparse(x)


def is_sparse_product(caller: FrameType) -> bool:
    """Whether a conversion to an array comes from `sparse @ x`.

    SciPy ignores NumPy's protocols there, and leaves the product to `x` only if `x` converts to a
    0-d array of objects.
    """
    module = caller.f_globals.get("__name__", "")
    return module.startswith("scipy.sparse.") and "mul_dispatch" in caller.f_code.co_name


def sparse_product(a: Any, b: Any) -> Node:
    """`a @ b`, where one of the two is sparse."""
    on_left = is_sparse(a)
    matrix, x = (a, as_node(b)) if on_left else (b.T, as_node(a))
    axis = max(x.ndim - 2, 0) if on_left else x.ndim - 1
    if matrix.ndim != 2 or not x.shape or x.shape[axis] != matrix.shape[1]:
        shapes = (matrix.shape, x.shape) if on_left else (x.shape, b.shape)
        raise ValueError(
            f"Cannot multiply shapes {shapes[0]} and {shapes[1]}: the sparse one must be a matrix, "
            "and their inner lengths equal. Transpose or reshape an operand."
        )
    entries = matrix.tocoo()
    weights, x = promote(entries.data, x)
    counts = x.dtype == BOOL
    weights, x = (cast(each, INT64) if counts else each for each in (weights, x))
    along = [entries.data.size if each == axis else 1 for each in range(x.ndim)]
    terms = reshape(weights, along) * take(x, constant(entries.col.astype(np.int64)), axis)
    rows = constant(entries.row.astype(np.int64).reshape(along))
    shape = with_entry(x.shape, axis, matrix.shape[0])
    sums = scatter_add(terms, rows, axis=axis, shape=shape)
    return sums.differs(0) if counts else fill_absent(sums) if x.dtype.kind == "f" else sums

"""Products and solves with sparse matrices, as triplets. SciPy is never imported here."""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any

from autodiff.core.arrays import BOOL, INT64
from autodiff.core.node import Node, Shape
from autodiff.core.shapes import with_entry
from autodiff.numpy_api.convert import as_node, as_numeric, promote
from autodiff.primitives.checks import check
from autodiff.primitives.elementwise import fill_absent
from autodiff.primitives.indexing import scatter_add, take
from autodiff.primitives.logic import cast
from autodiff.primitives.sparse_solving import sparse_solve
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
    weights, x = as_numeric(weights), as_numeric(x)
    along = [entries.data.size if each == axis else 1 for each in range(x.ndim)]
    terms = reshape(weights, along) * take(x, as_node(entries.col), axis)
    rows = reshape(as_node(entries.row), along)
    shape = with_entry(x.shape, axis, matrix.shape[0])
    sums = scatter_add(terms, rows, axis=axis, shape=shape)
    return sums.differs(0) if counts else fill_absent(sums) if x.dtype.kind == "f" else sums


def _within(given: Any, length: int, name: str) -> Node:
    index = as_node(given)
    if index.size and index.dtype != INT64:
        raise TypeError(f"The {name} of a sparse matrix must be integers, not {index.dtype}.")
    index, limits = cast(index, INT64), f"It has {length} {name}: use 0 to {length - 1}."
    if index.value is None:
        message = f"One of the {name} of a sparse matrix is out of range. {limits}"
        return check((index >= 0) & (index < length), index, error=ValueError, message=message)
    for extreme in (index.value.min(), index.value.max()) if index.size else ():
        if not 0 <= extreme < length:
            raise ValueError(
                f"{extreme} is out of range for the {name} of a sparse matrix. {limits}"
            )
    return index


def checked_places(values: Shape, rows: Any, columns: Any, shape: Shape) -> tuple[Node, Node]:
    """The rows and the columns of values of that shape, which raise unless they fit `shape`."""
    places = _within(rows, shape[0], "rows"), _within(columns, shape[1], "columns")
    if len(values) != 1 or any(each.shape != values for each in places):
        raise ValueError(
            "The values, rows and columns of a sparse matrix must be vectors of one length, but "
            f"have shapes {values}, {places[0].shape} and {places[1].shape}. Flatten them with "
            ".ravel(), or map over a batch with vmap."
        )
    return places


def solve_triplets(values: Any, rows: Any, columns: Any, b: Any) -> Node:
    """x in A x = b, where A is square and has the sum of the values at each row and column."""
    values, b = promote(as_node(values), as_node(b), floating=True)
    if b.ndim not in (1, 2):
        raise ValueError(
            f"A sparse solve needs a b of shape (n,) or (n, k), not {b.shape}. Reshape it, or map "
            "over a batch with vmap."
        )
    return sparse_solve(values, *checked_places(values.shape, rows, columns, b.shape[:1] * 2), b)

"""`solve`: a sparse linear system, with derivatives."""

from __future__ import annotations

from typing import Any

import numpy as np

from autodiff.complex_api.tensors import as_complex
from autodiff.core.complex_parts import holds_complex, join
from autodiff.func.boundary import deliver, holds_tensor
from autodiff.numpy_api.sparse import checked_places, solve_triplets
from autodiff.sparsity.matrices import scipy_sparse
from autodiff.tensor import wrap


def solve(values: Any, rows: Any, columns: Any, b: Any) -> Any:
    """`x` with `A @ x == b`, where `A[rows[i], columns[i]]` is `values[i]`, and duplicates add.

    `b` has shape (n,) or (n, k), and `A` is n by n. Derivatives in `values` and `b`, of any order,
    share the solve's factorisation. A singular matrix raises `np.linalg.LinAlgError`.
    """
    scipy_sparse()
    if holds_complex([values, b]):
        return _solve_complex(values, rows, columns, b)
    x = solve_triplets(values, rows, columns, b)
    return deliver([x], holds_tensor((values, rows, columns, b)))[0]


def _solve_complex(values: Any, rows: Any, columns: Any, b: Any) -> Any:
    """As a real system of twice the size, with a block [[x, -y], [y, x]] for each x + iy."""
    tensors = holds_tensor((values, rows, columns, b))
    values, b = as_complex(values), as_complex(b)
    row, column = map(wrap, checked_places(values.shape, rows, columns, (len(b), len(b))))
    x = solve_triplets(
        np.concatenate([values.real, -values.imag, values.imag, values.real]),
        np.concatenate([2 * row + part for part in (0, 0, 1, 1)]),
        np.concatenate([2 * column + part for part in (0, 1, 0, 1)]),
        np.stack([b.real, b.imag], 1).reshape(-1, *b.shape[1:]),
    )
    return join(*deliver([wrap(x)[part::2].node for part in (0, 1)], tensors))

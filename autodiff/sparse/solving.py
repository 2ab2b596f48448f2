"""`solve`: a sparse linear system, with derivatives."""

from __future__ import annotations

from typing import Any

from autodiff.func.boundary import deliver, holds_tensor
from autodiff.numpy_api.sparse import solve_triplets
from autodiff.sparse.matrices import scipy_sparse


def solve(values: Any, rows: Any, columns: Any, b: Any) -> Any:
    """`x` with `A @ x == b`, where `A[rows[i], columns[i]]` is `values[i]`, and duplicates add.

    `b` has shape (n,) or (n, k), and `A` is n by n. Derivatives in `values` and `b`, of any order,
    share the solve's factorisation. A singular matrix raises `np.linalg.LinAlgError`.
    """
    scipy_sparse()
    x = solve_triplets(values, rows, columns, b)
    return deliver([x], holds_tensor((values, rows, columns, b)))[0]

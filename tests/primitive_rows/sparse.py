"""Rows for the sparse solves."""

import numpy as np
from primitive_case import Case, Operand, fixed, real

from kernels_numba.sparse_lu import Keeper

ROWS, COLUMNS = np.array([0, 1, 0, 0]), np.array([0, 1, 1, 0])
PLACES = fixed(ROWS.reshape(1, 4, 1)), fixed(COLUMNS.reshape(1, 4, 1))


def dense(values):
    return np.einsum(
        "sk,ki,kj->sij", values[..., 0], *np.eye(2, dtype=values.dtype)[[ROWS, COLUMNS]]
    )


def is_singular(values, rows, columns):
    return (np.linalg.det(dense(values)) == 0).astype(values.dtype)[:, None, None]


def with_zeros(random):
    return random.integers(0, 2, (5, 4, 1)).astype(float)


# fmt: off
CASES = [
    Case("sparse_solve", lambda a, rows, columns, b: np.linalg.solve(dense(a), b),
         real(1, 4, 1, low=1.0), *PLACES, real(2, 2, 1),
         transposed=False, absent=False, keeper=Keeper()),
    Case("sparse_solve", lambda a, rows, columns, b: np.linalg.solve(dense(a).mT, b),
         real(2, 4, 1, low=1.0), *PLACES, real(1, 2, 2),
         transposed=True, absent=True, keeper=Keeper()),
    Case("sparse_singular", is_singular, Operand(with_zeros), *PLACES, size=2, keeper=Keeper()),
]
# fmt: on

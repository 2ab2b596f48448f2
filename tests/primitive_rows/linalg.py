"""Rows for the factorisations."""

import numpy as np
from primitive_case import Case, Operand, real


def regular(*stack, size, definite=False):
    """Well conditioned, with separate eigenvalues. Unless `definite`, it needs pivoting."""

    def draw(random):
        a = random.uniform(-0.15, 0.15, (*stack, size, size)) + np.diag(0.8 + 0.6 * np.arange(size))
        return a if definite else np.roll(a, 1, -2)

    return Operand(draw)


def cofactors_along(a, direction):
    inverse = np.linalg.inv(a)
    trace = np.trace(inverse @ direction, 0, -2, -1)[..., None, None]
    return np.linalg.det(a)[..., None, None] * (trace * inverse - inverse @ direction @ inverse).mT


def packed_eigh(a):
    values, vectors = np.linalg.eigh(a, "U")
    groups = np.broadcast_to(np.arange(a.shape[-1], dtype=a.dtype), values.shape)
    return np.concatenate([vectors, values[..., None, :], groups[..., None, :]], -2)


# fmt: off
CASES = [
    Case("det", np.linalg.det, regular(2, size=3)),
    Case("cofactor", cofactors_along, regular(1, size=3), real(2, 3, 3, low=-0.5, high=0.5)),
    Case("slogdet", lambda a: np.stack(np.linalg.slogdet(a), -1)[:, None], regular(2, size=2)),
    Case("inverse", np.linalg.inv, regular(2, size=2), checked=True),
    Case("solve", np.linalg.solve, regular(1, size=2), real(2, 2, 1), absent=False, checked=True),
    Case("solve_triangular", lambda a, b: np.linalg.solve(np.tril(a), b),
         regular(2, size=2, definite=True), real(1, 2, 1), lower=True, absent=True, checked=True),
    Case("cholesky", np.linalg.cholesky, regular(size=2, definite=True)),
    Case("eigh", packed_eigh, regular(2, size=2, definite=True), lower=False),
]
# fmt: on

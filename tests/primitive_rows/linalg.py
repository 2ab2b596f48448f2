"""Rows for the factorisations."""

import numpy as np
from primitive_case import Case, Operand, positive, real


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


def packed(values, *vectors):
    groups = np.broadcast_to(np.arange(values.shape[-1], 0, -1, values.dtype), values.shape)
    return np.concatenate([*vectors, values[..., None, :], groups[..., None, :]], -2)


def packed_svd(a):
    left, values, right = np.linalg.svd(a, full_matrices=False)
    return packed(values, left, right.mT)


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
    Case("eigh", lambda a: packed(*np.linalg.eigh(a, "U")), regular(2, size=2, definite=True),
         lower=False),
    Case("svd", packed_svd, regular(size=2)),
    Case("pseudoinverse", np.linalg.pinv, positive(2, 3, 1), cutoff=1e-15),
]
# fmt: on

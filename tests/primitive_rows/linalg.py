"""Rows for the factorisations."""

import numpy as np
import scipy.linalg
from primitive_case import Case, Operand, positive, real

from autodiff.core.handle import wrap
from autodiff.core.primitive import stop
from autodiff.linalg import funm
from autodiff.primitives.identity import displacement
from autodiff.primitives.kinks import bend, unknown_beyond
from autodiff.primitives.linalg.eigenpairs import eigh
from autodiff.primitives.linalg.singular_pairs import svd
from autodiff.primitives.linalg.stacks import transposed
from autodiff.primitives.linalg.sylvester import symmetric_sylvester_p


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
    return np.concatenate([*vectors, values[..., None, :]], -2)


def packed_svd(a):
    left, values, right = np.linalg.svd(a, full_matrices=False)
    return packed(values, left, right.mT)


def squared(x):
    """A compiled decomposition chooses its own signs."""
    return x * x


def sylvester(x, e):
    identity = np.eye(len(x), dtype=x.dtype)
    return np.linalg.solve(np.kron(x, identity) + np.kron(identity, x.T), e.ravel()).reshape(
        e.shape
    )


def in_double(function):
    return lambda a: function(a.astype(float)).astype(a.dtype)


def cosine_of(a):
    values, vectors = np.linalg.eigh(a + a.T)
    return vectors * np.cos(values) @ vectors.T


def marked(x):
    """What a derivative adds at a kink changes nothing elsewhere."""
    return x + bend(x, x, x, stop(x) * 0, kind="length", reverse=True)


def packed_eig(a):
    values, vectors = np.linalg.eig(a)
    blocks = [values[..., None, :], vectors, np.linalg.inv(vectors)]
    untied = np.broadcast_to(np.eye(a.shape[-1], dtype=a.dtype), a.shape)
    return np.concatenate([*(part for z in blocks for part in (z.real, z.imag)), untied], -2)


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
    Case("packed_eigh", lambda a: packed(*np.linalg.eigh(a, "U")),
         regular(2, size=4, definite=True), lower=False),
    Case("eigvalsh", np.linalg.eigvalsh, regular(2, size=2, definite=True),
         through=lambda a: eigh(a, True)[0]),
    Case("eigh", lambda a: squared(np.linalg.eigh(a)[1]), regular(size=2, definite=True),
         through=lambda a: squared(eigh(a, True)[1])),
    Case("eig", packed_eig, regular(2, size=3)),
    Case("packed_svd", packed_svd, regular(size=4)),
    Case("svdvals", np.linalg.svdvals, regular(size=2), through=lambda a: svd(a)[1]),
    Case("svd", lambda a: squared(np.linalg.svd(a)[0]), regular(size=2),
         through=lambda a: squared(svd(a)[0])),
    Case("qr", lambda a: np.concatenate(np.linalg.qr(a), -2), regular(2, size=2)),
    Case("square_root", in_double(scipy.linalg.sqrtm), regular(size=2, definite=True)),
    Case("sylvester", sylvester, regular(size=2, definite=True), real(2, 2)),
    Case("symmetric_sylvester", lambda x, e: sylvester(x + x.T, e), regular(size=2, definite=True),
         real(2, 2), through=lambda x, e: symmetric_sylvester_p(x + transposed(x), e)),
    Case("orthogonal_factor", in_double(lambda a: scipy.linalg.polar(a)[0]), regular(size=2)),
    Case("expansion", in_double(cosine_of), regular(size=2, definite=True),
         through=lambda a: funm(wrap(a + transposed(a)), np.cos).node),
    Case("displacement", lambda x: x, real(3), through=lambda x: stop(x) + displacement(x)),
    Case("limit_term", lambda x: x, real(3)),
    Case("settled", lambda x: x, real(3)),
    Case("bend", lambda x: x, real(3), through=marked),
    Case("unknown_beyond", lambda x: x, real(3), through=lambda x: x + unknown_beyond(x, order=3)),
    Case("pseudoinverse", np.linalg.pinv, positive(2, 3, 1), cutoff=1e-15),
]
# fmt: on

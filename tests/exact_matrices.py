"""Derivatives of functions of matrices by differences in 120 digits, and ours to compare."""

import itertools

import mpmath
import numpy as np

from autodiff.func import jacfwd, jacrev

SECOND_ORDER = list(itertools.product([jacfwd, jacrev], repeat=2))
GAPS = [0, *10.0 ** np.arange(-16, -5, 2), *10.0 ** np.arange(-5, -1.9, 0.5)]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def rotation(size, seed=0):
    return np.linalg.qr(normal(size, size, seed=seed)).Q


def symmetrised(a):
    return (a + a.mT) / 2


def with_spectrum(*values):
    q = rotation(len(values))
    return symmetrised(q * values @ q.T)


def along(function, directions):
    """The function at a + t[0] * directions[0] + t[1] * directions[1], of t and a."""
    return lambda t, a: function(a + t[0] * directions[0] + t[1] * directions[1])


def exact_derivatives(function, a, directions):
    """The gradient and Hessian in t of `along`, for a function of an mpmath matrix."""
    with mpmath.workdps(120):
        step, (base, u, v) = (
            mpmath.mpf(10) ** -35,
            (mpmath.matrix(x.tolist()) for x in (a, *directions)),
        )
        points = [(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1), (1, 1), (-1, -1)]
        here, right, left, up, down, forth, back = (
            function(base + (i * u + j * v) * step) for i, j in points
        )
        first, second = right + left - 2 * here, up + down - 2 * here
        mixed = (forth + back - 2 * here - first - second) / 2
        gradient = np.array([right - left, up - down]) / (2 * step)
        hessian = np.array([[first, mixed], [mixed, second]]) / step**2
        return gradient.astype(float), hessian.astype(float)


def exact_funm(a, f):
    values, vectors = mpmath.eigsy(a)
    return vectors * mpmath.diag([f(x) for x in values]) * vectors.T


def weighted(weights, a):
    """The sum of an mpmath matrix's entries, with weights."""
    return mpmath.fdot(weights.ravel().tolist(), [x for row in a.tolist() for x in row])


def assert_relatively_close(found, expected, tolerance):
    assert np.shape(found) == np.shape(expected)
    np.testing.assert_allclose(found, expected, 0, tolerance * np.max(abs(expected)), False)

"""Checks of a function with complex arguments or results, against NumPy and its differences."""

import numpy as np
from numpy.testing import assert_allclose

from autodiff import to_tensor
from autodiff.func import grad, jit, jvp, vjp, vmap


def random(*shape, seed=0, like=1j):
    real, imag = np.random.default_rng(seed).uniform(-1, 1, (2, *shape))
    return real + 1j * imag if np.iscomplexobj(like) else real


def listed(result):
    results = result if isinstance(result, tuple | list) else [result]
    return [x.numpy() if hasattr(x, "numpy") else np.asarray(x) for x in results]


def assert_same(found, expected, tolerance=1e-12):
    for ours, theirs in zip(listed(found), listed(expected), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


def differences(function, arguments, directions, step=1e-4):
    def at(t):
        return listed(function(*(x + t * v for x, v in zip(arguments, directions, strict=True))))

    ends = zip(*(at(k * step) for k in (-2, -1, 1, 2)), strict=True)
    return [(a - 8 * b + 8 * c - d) / (12 * step) for a, b, c, d in ends]


def pairing(first, second):
    """The one under which JAX's `vjp` is the transpose of its `jvp`."""
    return sum(np.sum(np.real(a * b)) for a, b in zip(first, second, strict=True))


def check(function, *arguments, plain=None):
    """The value, both modes, a second derivative, `vmap` and `jit`."""
    plain = plain or function
    expected = plain(*arguments)
    assert_same(function(*map(to_tensor, arguments)), expected)
    directions = tuple(random(*np.shape(x), seed=1 + at, like=x) for at, x in enumerate(arguments))
    weights = [random(*y.shape, seed=9, like=y) for y in listed(expected)]

    def results(*given):
        found = function(*given)
        return list(found) if isinstance(found, tuple | list) else [found]

    tangents = jvp(results, arguments, directions)[1]
    assert_same(tangents, differences(plain, arguments, directions), 1e-7)
    cotangents = vjp(results, *arguments)[1](weights)
    assert_allclose(pairing(cotangents, directions), pairing(weights, tangents), 1e-10, 1e-12)

    def loss(*given):
        return pairing(weights, [y * y for y in results(*given)])

    slope = grad(loss, tuple(range(len(arguments))))

    def everything(*given):
        return [*results(*given), *jvp(slope, given, directions)[1]]

    found, second = everything(*arguments), differences(slope, arguments, directions)
    assert_same(found, [*listed(expected), *second], 1e-6)
    assert_same(jit(everything)(*arguments), found, 1e-10)
    moved = [x + 0.01 * v for x, v in zip(arguments, directions, strict=True)]
    batch = vmap(results)(*map(np.stack, zip(arguments, moved, strict=True)))
    assert_same([y[1] for y in batch], plain(*moved))

"""Flat code, loops and whole programs all give what the uncompiled function gives."""

import numpy as np
import pytest
from random_programs.guards import scheduled

from autodiff.compiler.lower.plan import Unrolling
from autodiff.core import trees
from autodiff.func import grad, hessian, jacfwd, jacrev, jit, value_and_grad, vmap

random = np.random.default_rng(1)
W, V = random.normal(size=(37, 3)) / 2, random.normal(size=(19, 37)) / 6
ORDER = random.integers(0, 37, 50)

SAMPLE_FUNCTIONS = {
    "layers": lambda x: np.sum(np.tanh(V @ np.sin(W @ x)) ** 2),
    "branches": lambda x: np.sum(np.where(W @ x > 0, np.sqrt(W @ x), (W @ x) ** 2)),
    "gather": lambda x: np.sum((W @ x)[ORDER] ** 3),
    "joined": lambda x: np.sum(np.concatenate([W @ x, x, W[:, 0], [x[0] * x[1]]])[::-2] ** 3),
    "outer": lambda x: np.sum(np.cos(x[:, None, None] * x[:, None] - x)),
    "unused_nan": lambda x: np.sum(np.log(W[:, 0] * 0 + np.arange(-17, 20) * (3 + x[0]))[18:]),
}


def assert_same(found, expected, tolerance=1e-10):
    for a, b in zip(trees.flatten(found)[0], trees.flatten(expected)[0], strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        assert np.isfinite(b).all()
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance * np.abs(b).max(initial=1))


@pytest.fixture(params=[np.inf, 16, 1], ids=["flat", "mixed", "loops"])
def form(request):
    with scheduled(Unrolling(request.param, request.param), chunked=False):
        yield


@pytest.mark.parametrize("name", SAMPLE_FUNCTIONS)
def test_each_form_of_a_kernel(name, form):
    f = SAMPLE_FUNCTIONS[name]
    function = vmap(lambda x: (value_and_grad(f)(x), jacfwd(jacrev(f))(x)))
    x = random.uniform(-1, 1, (11, 3))
    assert_same(jit(function)(x), function(x))


@pytest.mark.parametrize("dtype", ["f8", "f4", "i8", "?"])
@pytest.mark.parametrize("shape", [(1,), (2, 3), (3, 7), (12,), (2, 17), (500,)])
def test_entries_reach_their_places_for_any_layout(shape, dtype):
    x = random.integers(0, 2 if dtype == "?" else 999, (*shape[:-1], 35, shape[-1])).astype(dtype)
    function = vmap(lambda x: (x[..., ::-1], x.T), in_axes=-2, out_axes=(0, -1))
    backward, turned = jit(function)(x)
    samples = np.moveaxis(x, -2, 0)
    np.testing.assert_array_equal(backward, samples[..., ::-1], strict=True)
    np.testing.assert_array_equal(turned, samples.T, strict=True)


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def regression(params, x):
    return np.sum((np.tanh(x @ params["w"].T + params["b"]) @ V.T - 1) ** 2)


def laplacian_loss(w, x):
    second = vmap(hessian(lambda point: np.sum(np.tanh(w @ point))))(x)
    return np.sum((second[:, 0, 0] + second[:, 1, 1]) ** 2)


def diffusion(u):
    for _ in range(3):
        around = np.concatenate([u[-1:], u[:-1]]) + np.concatenate([u[1:], u[:1]])
        u = u + 0.1 * np.sin(around - 2 * u)
    return u


def relaxed(u):
    new = np.exp(u)
    new[1:-1, 1:-1] = new[2:, 1:-1] * new[:-2, 1:-1] + new[1:-1, 2:] - u[1:-1, :-2]
    return new


PROGRAMS = {
    "periodic": (value_and_grad(lambda u: np.sum(diffusion(u) ** 2)), [(17_000,)]),
    "grid": (lambda u: (relaxed(u), grad(lambda u: np.sum(relaxed(u) ** 2))(u)), [(150, 120)]),
    "columns": (
        grad(lambda u: np.sum(np.diff(u[:, 0] * u[:, 1]) ** 2) * u[0, 1] + u[-1] @ u[0]),
        [(17_000, 2)],
    ),
    "entrywise": (lambda a, b, c: (np.sin(a) * b + c, a > b), [(70, 301), (70, 301), ()]),
    "stencil": (grad(rosenbrock), [(20_001,)]),
    "parameters": (
        lambda w, b, x: value_and_grad(regression)({"w": w, "b": b}, x),
        [(37, 5), (37,), (1003, 5)],
    ),
    "nested": (grad(laplacian_loss), [(24, 2), (1001, 2)]),
    "normalised": (grad(lambda x: np.log(np.sum(np.exp(x - np.sum(x) / x.size)))), [(9001,)]),
    "pairs": (grad(lambda x: np.sum(1 / (1 + (x[:, None] - x) ** 2))), [(150,)]),
    "rows_last": (lambda x: np.stack([x[0] * x[1], np.sin(x[2]) + 1]), [(3, 9000)]),
    "blas_between": (
        grad(lambda a, b: np.sum(np.sin(np.cos(a + 1) @ b) * 2)),
        [(40, 600), (600, 30)],
    ),
    "nested_maps": (vmap(vmap(hessian(rosenbrock))), [(30, 41, 3)]),
    "three_maps": (
        vmap(vmap(vmap(np.outer, (0, None)), (0, None)), (0, None)),
        [(9, 1, 400, 3), (2,)],
    ),
    "dense_jacobian": (jacfwd(lambda x: np.sin(x) * np.sum(x * x)), [(120,)]),
    "aliases": (lambda x: (x, x, x.T, np.ones(3), 2.0, x[:0] * 2 + 1), [(4, 5)]),
    "counts": (lambda x: np.sum(x * x > 0.25, axis=0), [(9000, 2)]),
}


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_whole_programs(name, dtype):
    function, shapes = PROGRAMS[name]
    arguments = [random.uniform(-1, 1, shape).astype(dtype) for shape in shapes]
    found = jit(function)(*arguments)
    expected = trees.map_leaves(np.asarray, function(*arguments))
    assert_same(found, expected, 1e-10 if dtype == "f8" else 1e-4)
    arrays = [leaf for leaf in trees.flatten(found)[0] if leaf.ndim]
    for position, array in enumerate(arrays):
        assert array.flags.writeable and array.flags.c_contiguous
        assert not any(np.shares_memory(array, other) for other in [*arguments, *arrays[:position]])


def test_a_kernel_rounds_plain_arithmetic_as_numpy_does():
    x = random.normal(size=100)
    assert not jit(vmap(lambda a, b: a * a - b * b))(x, x).any()

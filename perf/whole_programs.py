"""Derivatives of whole scientific programs, written once for every library.

Each builder takes an array namespace `xp`, the transforms `t` and a size. It gives the function to
compile, and its arguments.
"""

import math
from typing import Any

import numpy as np

Built = tuple[Any, tuple[Any, ...]]


def normal(*shape: int, seed: int = 0) -> Any:
    return np.random.default_rng([seed, *shape]).normal(size=shape)


def logsumexp(xp: Any, a: Any) -> Any:
    top = xp.max(a, axis=-1, keepdims=True)
    return xp.log(xp.sum(xp.exp(a - top), axis=-1)) + top[..., 0]


# Grids


def minimal_surface(xp: Any, t: Any, size: int) -> Built:
    def area(u: Any) -> Any:
        across, down = u[:-1, 1:] - u[:-1, :-1], u[1:, :-1] - u[:-1, :-1]
        return xp.sum(xp.sqrt(1.0 + across**2 + down**2))

    return t.grad(area), (normal(*[math.isqrt(size)] * 2),)


def phase_field(xp: Any, t: Any, size: int) -> Built:
    def energy(u: Any) -> Any:
        c = u[1:-1, 1:-1, 1:-1]
        laplacian = (
            u[2:, 1:-1, 1:-1] + u[:-2, 1:-1, 1:-1]
            + u[1:-1, 2:, 1:-1] + u[1:-1, :-2, 1:-1]
            + u[1:-1, 1:-1, 2:] + u[1:-1, 1:-1, :-2]
            - 6.0 * c
        )  # fmt: skip
        return xp.sum(0.5 * laplacian**2 + 0.25 * (c * c - 1.0) ** 2)

    return t.grad(energy), (normal(*[round(size ** (1 / 3))] * 3),)


def wave_inversion(xp: Any, t: Any, size: int, side: int = 128) -> Built:
    def misfit(speed: Any, start: Any, recorded: Any) -> Any:
        def step(state: Any, row: Any) -> Any:
            before, u = state
            inner = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4.0 * u[1:-1, 1:-1]
            after = 2.0 * u - before + speed * xp.pad(inner, 1)
            return (u, after), xp.sum((after[8] - row) ** 2)

        return xp.sum(t.scan(step, (start, start), recorded)[1])

    speed = 0.2 + 0.01 * normal(side, side, seed=1)
    return t.grad(misfit), (speed, normal(side, side), normal(size, side))


# Meshes and neighbour lists


def triangle_mesh(side: int) -> Any:
    index = np.arange(side * side).reshape(side, side)
    a, b, c, d = index[:-1, :-1], index[:-1, 1:], index[1:, :-1], index[1:, 1:]
    faces = np.stack([a, b, c, b, d, c], axis=-1).reshape(-1, 3)
    grid = np.stack(np.divmod(index.ravel(), side), axis=-1)[:, ::-1]
    return grid + 0.1 * normal(side * side, 2), faces


def distortion(xp: Any) -> Any:
    def energy(points: Any, faces: Any) -> Any:
        e = points[faces[:, 1]] - points[faces[:, 0]]
        f = points[faces[:, 2]] - points[faces[:, 0]]
        area = e[:, 0] * f[:, 1] - e[:, 1] * f[:, 0]
        return xp.sum(xp.sum(e * e + f * f, axis=1) * (1.0 + 1.0 / area**2))

    return energy


def mesh_gradient(xp: Any, t: Any, size: int) -> Built:
    return t.grad(distortion(xp)), triangle_mesh(math.isqrt(size))


def mesh_hvp(xp: Any, t: Any, size: int) -> Built:
    points, faces = triangle_mesh(math.isqrt(size))
    return t.hvp(distortion(xp)), (points, normal(*points.shape, seed=1), faces)


def neighbour_forces(xp: Any, t: Any, size: int) -> Built:
    def energy(x: Any, first: Any, second: Any) -> Any:
        inverse = 1.0 / xp.sum((x[first] - x[second]) ** 2, axis=1) ** 3
        return xp.sum(4.0 * (inverse * inverse - inverse))

    side = round(size ** (1 / 3))
    index = np.arange(side**3).reshape(side, side, side)
    x = 1.1 * np.argwhere(index >= 0) + 0.03 * normal(side**3, 3)
    shifts = [s for s in np.ndindex(3, 3, 3) if s > (1, 1, 1)]
    second = np.stack([np.roll(index, np.subtract(s, 1), (0, 1, 2)).ravel() for s in shifts], 1)
    return t.grad(energy), (x, np.repeat(index.ravel(), len(shifts)), second.ravel())


def bundle_cost(xp: Any, t: Any, size: int) -> Built:
    def cost(cameras: Any, points: Any, camera: Any, point: Any, seen: Any) -> Any:
        c, p = cameras[camera], points[point]
        q = p + xp.cross(c[:, :3], p) + c[:, 3:6]
        image = q[:, :2] / (q[:, 2:] + 10.0)
        scale = 1.0 + c[:, 6:7] * xp.sum(image * image, axis=1, keepdims=True)
        return xp.sum(xp.log1p(xp.sum((scale * image - seen) ** 2, axis=1)))

    rng, n = np.random.default_rng(0), size
    indices = rng.integers(50, size=n), np.sort(rng.integers(n // 10, size=n))
    return t.grad(cost, (0, 1)), (0.1 * normal(50, 7), normal(n // 10, 3), *indices, normal(n, 2))


# Time loops


def lorenz_96(xp: Any, t: Any, size: int) -> Built:
    def loss(forcing: Any, start: Any) -> Any:
        def rate(x: Any) -> Any:
            return (xp.roll(x, -1) - xp.roll(x, 2)) * xp.roll(x, 1) - x + forcing

        def step(x: Any, _: Any) -> Any:
            return x + 1e-3 * rate(x + 5e-4 * rate(x)), None

        return xp.sum(t.scan(step, start, None, length=size)[0] ** 2)

    return t.grad(loss), (2.0 + normal(200), normal(200, seed=1))


def recurrent_network(xp: Any, t: Any, size: int) -> Built:
    def loss(weights: Any, inputs: Any) -> Any:
        def step(h: Any, x: Any) -> Any:
            h = xp.tanh(weights[0] @ h + weights[1] @ x)
            return h, xp.sum(h * h)

        return xp.sum(t.scan(step, xp.zeros(64), inputs)[1])

    return t.grad(loss), ((0.1 * normal(64, 64), 0.3 * normal(64, 8)), normal(size, 8))


def gated_layers(xp: Any, t: Any, size: int) -> Built:
    def loss(weights: Any, sequence: Any) -> Any:
        def step(state: Any, x: Any) -> Any:
            new = []
            for (hidden, cell), w in zip(state, weights, strict=True):
                gates = 1.0 / (1.0 + xp.exp(-(w[0:3] * x + w[3:6] * hidden)))
                cell = gates[0] * cell + gates[1] * xp.tanh(w[6] * x + w[7] * hidden)
                x = gates[2] * xp.tanh(cell)
                new.append((x, cell))
            return new, logsumexp(xp, x) - x[0]

        start = [(xp.zeros(14), xp.zeros(14)) for _ in weights]
        return xp.mean(t.scan(step, start, sequence)[1])

    return t.grad(loss), ([normal(8, 14, seed=k) for k in range(4)], normal(size, 14))


def long_filter(xp: Any, t: Any, size: int) -> Built:
    def loss(gain: Any, signal: Any) -> Any:
        def step(level: Any, x: Any) -> Any:
            level = level + gain * xp.tanh(x - level)
            return level, level

        return xp.sum(t.scan(step, xp.zeros(64), signal)[1] ** 2)

    return t.grad(loss), (np.linspace(0.05, 0.5, 64), normal(size, 64))


def indexed_loop(xp: Any, t: Any, size: int) -> Built:
    def total(x: Any) -> Any:
        def step(level: Any, i: Any) -> Any:
            return 0.9 * level + xp.sin(x[i]) * x[i + 1], level

        return xp.sum(t.scan(step, 0.0, xp.arange(len(x) - 1))[1] ** 2)

    return t.grad(total), (normal(size),)


def indexed_writes(xp: Any, t: Any, size: int) -> Built:
    def total(x: Any) -> Any:
        def step(y: Any, i: Any) -> Any:
            return t.assigned(y, i, xp.sin(y[i - 1]) + x[i]), None

        return xp.sum(t.scan(step, xp.zeros_like(x), xp.arange(1, len(x)))[0] ** 2)

    return t.grad(total), (normal(size),)


def ensemble_fit(xp: Any, t: Any, size: int) -> Built:
    def loss(k: Any, starts: Any) -> Any:
        def run(start: Any) -> Any:
            def step(s: Any, _: Any) -> Any:
                force = -k[0] * xp.sin(s[0]) - k[1] * s[1]
                return xp.stack([s[0] + 0.01 * s[1], s[1] + 0.01 * force]), None

            return t.scan(step, start, None, length=200)[0]

        return xp.mean(t.vmap(run)(starts) ** 2)

    return t.grad(loss), (np.array([9.0, 0.2]), normal(size, 2))


# Statistics and dense algebra


def mixture_likelihood(xp: Any, t: Any, size: int) -> Built:
    def loss(parameters: Any, data: Any) -> Any:
        weights, means, factors = parameters
        whitened = xp.einsum("kij,nkj->nki", xp.tril(factors), data[:, None, :] - means)
        return xp.sum(logsumexp(xp, weights - 0.5 * xp.sum(whitened**2, axis=2)))

    parameters = normal(25), normal(25, 10), 0.3 * normal(25, 10, 10)
    return t.grad(loss), (parameters, normal(size, 10))


def cluster_curvature(xp: Any, t: Any, size: int) -> Built:
    def cost(centres: Any, data: Any) -> Any:
        return xp.sum(xp.min(xp.sum((data[:, None, :] - centres) ** 2, axis=2), axis=1))

    return t.hvp(cost), (normal(50, 16), normal(50, 16, seed=1), normal(size, 16))


def wide_network(xp: Any, t: Any, size: int) -> Built:
    def loss(layers: Any, x: Any, y: Any) -> Any:
        for w, b in layers:
            x = xp.tanh(x @ w + b)
        return xp.mean((x - y) ** 2)

    sizes = [(64, 256), (256, 256), (256, 10)]
    layers = [(normal(m, n) / m**0.5, normal(n)) for m, n in sizes]
    return t.grad(loss), (layers, normal(size, 64), normal(size, 10))


def gaussian_process(xp: Any, t: Any, size: int) -> Built:
    def evidence(scales: Any, x: Any, y: Any) -> Any:
        squared = xp.sum(((x[:, None, :] - x) / scales[:3]) ** 2, axis=2)
        kernel = scales[3] * xp.exp(-0.5 * squared) + scales[4] * xp.eye(len(y))
        return y @ xp.linalg.solve(kernel, y) + xp.linalg.slogdet(kernel)[1]

    return t.grad(evidence), (np.array([1.0, 0.7, 1.4, 1.0, 0.1]), normal(size, 3), normal(size))


def cluster_hessian(xp: Any, t: Any, size: int) -> Built:
    first, second = np.triu_indices(size, 1)

    def energy(x: Any) -> Any:
        distance = xp.sqrt(xp.sum((x[first] - x[second]) ** 2, axis=1))
        return xp.sum((1.0 - xp.exp(1.0 - distance)) ** 2)

    return t.hessian(energy), (2.0 * normal(size, 3),)

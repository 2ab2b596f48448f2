"""Loops as scientists write them for Numba, which are differentiated unchanged."""

import math
from typing import Any

import numpy as np
from numba import njit


@njit
def chain_energy(x: Any, rest: Any) -> Any:
    energy = 0.0
    for i in range(len(x) - 1):
        stretch = x[i + 1] - x[i] - rest
        if stretch > 0.0:
            energy += 0.5 * stretch**2 + 0.25 * stretch**4
        else:
            energy += 2.0 * stretch**2
    return energy


@njit
def pair_potential(positions: Any, cutoff: Any) -> Any:
    energy = 0.0
    for i in range(len(positions)):
        for j in range(i + 1, len(positions)):
            r2 = 0.0
            for k in range(3):
                r2 += (positions[i, k] - positions[j, k]) ** 2
            if r2 < cutoff * cutoff:
                energy += 4.0 * (r2**-6 - r2**-3 - cutoff**-12 + cutoff**-6)
    return energy


@njit
def free_energy(u: Any, h: Any) -> Any:
    total = 0.0
    for i in range(1, u.shape[0] - 1):
        for j in range(1, u.shape[1] - 1):
            ux, uy = (u[i + 1, j] - u[i, j]) / h, (u[i, j + 1] - u[i, j]) / h
            total += (0.5 * (ux * ux + uy * uy) + 0.25 * (u[i, j] ** 2 - 1.0) ** 2) * h * h
    return total


@njit
def surface_area(vertices: Any, triangles: Any) -> Any:
    area = 0.0
    for t in range(triangles.shape[0]):
        a = vertices[triangles[t, 0]]
        normal = np.cross(vertices[triangles[t, 1]] - a, vertices[triangles[t, 2]] - a)
        area += 0.5 * math.sqrt(normal[0] ** 2 + normal[1] ** 2 + normal[2] ** 2)
    return area


@njit
def pendulum_chain(start: Any, dt: Any, steps: int) -> Any:
    angle, speed = start.copy(), np.zeros(len(start))
    for _ in range(steps):
        for i in range(1, len(angle) - 1):
            pull = angle[i - 1] - 2.0 * angle[i] + angle[i + 1]
            speed[i] += dt * (pull - math.sin(angle[i]) - 0.01 * speed[i])
        angle += dt * speed
    return np.sum(angle**2)


def noise(*shape: int) -> Any:
    return np.random.default_rng(0).uniform(-1.0, 1.0, shape)


def atoms(n: int) -> Any:
    side = math.ceil(n ** (1 / 3))
    return 1.15 * np.indices((side,) * 3).reshape(3, -1).T[:n] + 0.05 * noise(n, 3), 2.5


def mesh(n: int) -> Any:
    side = math.ceil(math.sqrt(n / 2)) + 1
    vertices = np.indices((side, side, 1)).reshape(3, -1).T + 0.2 * noise(side * side, 3)
    corners = np.arange(side * side).reshape(side, side)[:-1, :-1].reshape(-1, 1)
    return vertices, (corners + np.array([0, side, 1, 1, side, side + 1])).reshape(-1, 3)[:n]


@njit
def eccentric_anomaly(x: Any) -> Any:
    mean, eccentricity = x[0], x[1]
    anomaly, step = mean, 1.0
    while abs(step) > 1e-13:
        residual = anomaly - eccentricity * math.sin(anomaly) - mean
        step = residual / (1.0 - eccentricity * math.cos(anomaly))
        anomaly -= step
    return anomaly


@njit
def pipe_friction(x: Any) -> Any:
    reynolds, roughness = 10.0 ** x[0], 10.0 ** x[1]
    old, new = 0.0, 7.0
    while abs(new - old) > 1e-13:
        old, new = new, -2.0 * math.log10(roughness / 3.7 + 2.51 * new / reynolds)
    return 1.0 / new**2


@njit
def incomplete_gamma(x: Any) -> Any:
    a, z = x[0], x[1]
    term = total = 1.0 / a
    k = 0
    while term > 1e-16 * total:
        k += 1
        term *= z / (a + k)
        total += term
    return total * math.exp(a * math.log(z) - z)

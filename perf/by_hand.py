"""What a careful person writes by hand in Numba, on one thread, for five of the whole programs.

Each takes that program's arguments and returns the same derivative.
"""

from typing import Any

import numpy as np
from numba import njit

compiled = njit(error_model="numpy")


@compiled
def minimal_surface(u: Any) -> Any:
    out = np.zeros_like(u)
    n = u.shape[1] - 1
    across, down = np.empty(n), np.empty(n)
    for i in range(u.shape[0] - 1):
        row, below = u[i], u[i + 1]
        for j in range(n):
            a, d = row[j + 1] - row[j], below[j] - row[j]
            scale = 1.0 / np.sqrt(1.0 + a * a + d * d)
            across[j], down[j] = a * scale, d * scale
        for j in range(n):
            out[i, j] -= across[j] + down[j]
        for j in range(n):
            out[i, j + 1] += across[j]
        for j in range(n):
            out[i + 1, j] += down[j]
    return out


@compiled
def phase_field(u: Any) -> Any:
    n, m, p = u.shape
    padded, out = np.zeros((n + 2, m + 2, p + 2)), np.empty_like(u)
    for i in range(n - 2):
        for j in range(m - 2):
            for k in range(p - 2):
                padded[i + 2, j + 2, k + 2] = (
                    u[i + 2, j + 1, k + 1] + u[i, j + 1, k + 1]
                    + u[i + 1, j + 2, k + 1] + u[i + 1, j, k + 1]
                    + u[i + 1, j + 1, k + 2] + u[i + 1, j + 1, k]
                    - 6.0 * u[i + 1, j + 1, k + 1]
                )  # fmt: skip
    for i in range(n):
        for j in range(m):
            for k in range(p):
                out[i, j, k] = (
                    padded[i + 2, j + 1, k + 1] + padded[i, j + 1, k + 1]
                    + padded[i + 1, j + 2, k + 1] + padded[i + 1, j, k + 1]
                    + padded[i + 1, j + 1, k + 2] + padded[i + 1, j + 1, k]
                    - 6.0 * padded[i + 1, j + 1, k + 1]
                )  # fmt: skip
            if 0 < i < n - 1 and 0 < j < m - 1:
                for k in range(p - 2):
                    c = u[i, j, k + 1]
                    out[i, j, k + 1] += c * (c * c - 1.0)
    return out


@compiled
def wave_inversion(speed: Any, start: Any, recorded: Any) -> Any:
    steps, (n, m) = len(recorded), start.shape
    laplacians, errors = np.empty((steps, n - 2, m - 2)), np.empty((steps, m))
    before, u = start.copy(), start.copy()
    for s in range(steps):
        for i in range(n):
            for j in range(m):
                before[i, j] = 2.0 * u[i, j] - before[i, j]
        for i in range(n - 2):
            for j in range(m - 2):
                inner = u[i + 2, j + 1] + u[i, j + 1] + u[i + 1, j + 2] + u[i + 1, j]
                inner -= 4.0 * u[i + 1, j + 1]
                laplacians[s, i, j] = inner
                before[i + 1, j + 1] += speed[i + 1, j + 1] * inner
        before, u = u, before
        for j in range(m):
            errors[s, j] = 2.0 * (u[8, j] - recorded[s, j])

    out, later, adjoint = np.zeros((n, m)), np.zeros((n, m)), np.zeros((n, m))
    pushed = np.zeros((n + 2, m + 2))
    for s in range(steps - 1, -1, -1):
        for j in range(m):
            adjoint[8, j] += errors[s, j]
        for i in range(n - 2):
            for j in range(m - 2):
                out[i + 1, j + 1] += adjoint[i + 1, j + 1] * laplacians[s, i, j]
                pushed[i + 2, j + 2] = adjoint[i + 1, j + 1] * speed[i + 1, j + 1]
        for i in range(n):
            for j in range(m):
                inner = pushed[i + 2, j + 1] + pushed[i, j + 1] + pushed[i + 1, j + 2]
                inner += pushed[i + 1, j] - 4.0 * pushed[i + 1, j + 1]
                later[i, j] = 2.0 * adjoint[i, j] - later[i, j] + inner
        later, adjoint = adjoint, later
    return out


@compiled
def mesh_gradient(points: Any, faces: Any) -> Any:
    out = np.zeros_like(points)
    for k in range(len(faces)):
        a, b, c = faces[k, 0], faces[k, 1], faces[k, 2]
        e0, e1 = points[b, 0] - points[a, 0], points[b, 1] - points[a, 1]
        f0, f1 = points[c, 0] - points[a, 0], points[c, 1] - points[a, 1]
        inverse = 1.0 / (e0 * f1 - e1 * f0)
        stretch = 2.0 * (1.0 + inverse * inverse)
        squeeze = -2.0 * (e0 * e0 + e1 * e1 + f0 * f0 + f1 * f1) * inverse**3
        b0, b1 = stretch * e0 + squeeze * f1, stretch * e1 - squeeze * f0
        c0, c1 = stretch * f0 - squeeze * e1, stretch * f1 + squeeze * e0
        out[b, 0] += b0
        out[b, 1] += b1
        out[c, 0] += c0
        out[c, 1] += c1
        out[a, 0] -= b0 + c0
        out[a, 1] -= b1 + c1
    return out


@compiled
def neighbour_forces(x: Any, first: Any, second: Any) -> Any:
    out = np.zeros_like(x)
    for k in range(len(first)):
        i, j = first[k], second[k]
        d0, d1, d2 = x[i, 0] - x[j, 0], x[i, 1] - x[j, 1], x[i, 2] - x[j, 2]
        inverse = 1.0 / (d0 * d0 + d1 * d1 + d2 * d2)
        cube = inverse**3
        scale = -24.0 * inverse * cube * (2.0 * cube - 1.0)
        for axis, d in enumerate((d0, d1, d2)):
            out[i, axis] += scale * d
            out[j, axis] -= scale * d
    return out


BY_HAND = {
    f.__name__: f
    for f in (minimal_surface, phase_field, wave_inversion, mesh_gradient, neighbour_forces)
}

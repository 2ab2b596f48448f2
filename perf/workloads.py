"""Per-sample functions from scientific computing, for the batched-derivative benchmarks.

Each takes an array namespace `xp` (numpy, jax.numpy, torch) and one sample `x`, a vector.
The same text therefore runs on this library and on every peer.
"""

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any

_rng = np.random.default_rng(0)
_LAYERS = [
    (_rng.normal(size=(m, n)) / np.sqrt(n), _rng.normal(size=m))
    for n, m in [(3, 32), (32, 32), (32, 1)]
]
_MEANS = _rng.normal(size=(5, 4))
_PRECISIONS = _rng.uniform(0.5, 2.0, size=(5, 4))


def rosenbrock(xp: ModuleType, x: Array) -> Array:
    return xp.sum(100.0 * (x[1:] - x[:-1] ** 2) ** 2 + (1.0 - x[:-1]) ** 2)


def neo_hookean(xp: ModuleType, x: Array) -> Array:
    """Strain energy of the deformation gradient I + x; its Hessian is the material tangent."""
    f = x.reshape(3, 3) + xp.asarray(np.eye(3))
    log_j = xp.log(
        f[0, 0] * (f[1, 1] * f[2, 2] - f[1, 2] * f[2, 1])
        - f[0, 1] * (f[1, 0] * f[2, 2] - f[1, 2] * f[2, 0])
        + f[0, 2] * (f[1, 0] * f[2, 1] - f[1, 1] * f[2, 0])
    )
    return 0.4 * (xp.sum(f * f) - 3.0) - 0.8 * log_j + 0.6 * log_j**2


def reprojection(xp: ModuleType, x: Array) -> Array:
    """Bundle adjustment: rotation (3), centre (3), focal length, distortion (2), point (3)."""
    rotation, p = x[0:3], x[9:12] - x[3:6] + xp.asarray(np.array([0.0, 0.0, 5.0]))
    angle = xp.sqrt(xp.sum(rotation * rotation))
    k = rotation / angle
    cross = xp.stack(
        [k[1] * p[2] - k[2] * p[1], k[2] * p[0] - k[0] * p[2], k[0] * p[1] - k[1] * p[0]]
    )
    q = p * xp.cos(angle) + cross * xp.sin(angle) + k * xp.sum(k * p) * (1.0 - xp.cos(angle))
    uv = q[0:2] / q[2]
    r2 = xp.sum(uv * uv)
    return uv * (1.0 + x[7] * r2 + x[8] * r2 * r2) * (1.0 + x[6])


def morse_cluster(xp: ModuleType, x: Array) -> Array:
    """Pair energy of four atoms, displaced by x from a tetrahedron."""
    corners = np.array([[0.0, 0, 0], [1, 1, 0], [1, 0, 1], [0, 1, 1]])
    atoms = x.reshape(4, 3) + xp.asarray(corners)
    energy = 0.0
    for i in range(4):
        for j in range(i):
            d = atoms[i] - atoms[j]
            energy = energy + (1.0 - xp.exp(-1.5 * (xp.sqrt(xp.sum(d * d)) - 1.4))) ** 2
    return energy


def cartpole_step(xp: ModuleType, x: Array) -> Array:
    """One Runge-Kutta step of a cart and pole: state (4) and force, as linearised in MPC."""

    def rate(s: Array) -> Array:
        sin, cos = xp.sin(s[1]), xp.cos(s[1])
        push = (x[4] + 0.05 * s[3] ** 2 * sin) / 1.1
        swing = (9.81 * sin - cos * push) / (0.5 * (4.0 / 3.0 - 0.1 * cos**2 / 1.1))
        return xp.stack([s[2], s[3], push - 0.05 * swing * cos / 1.1, swing])

    s, h = x[0:4], 0.02
    k1 = rate(s)
    k2 = rate(s + 0.5 * h * k1)
    k3 = rate(s + 0.5 * h * k2)
    k4 = rate(s + h * k3)
    return s + h / 6.0 * (k1 + 2.0 * k2 + 2.0 * k3 + k4)


def gaussian_mixture(xp: ModuleType, x: Array) -> Array:
    d = x - xp.asarray(_MEANS)
    return xp.log(xp.sum(xp.exp(-0.5 * xp.sum(d * d * xp.asarray(_PRECISIONS), axis=1))))


def tanh_network(xp: ModuleType, x: Array) -> Array:
    """A 3-32-32-1 network, whose input Hessian a physics-informed loss needs."""
    for weights, bias in _LAYERS[:-1]:
        x = xp.tanh(xp.asarray(weights) @ x + xp.asarray(bias))
    weights, bias = _LAYERS[-1]
    return xp.sum(xp.asarray(weights) @ x + xp.asarray(bias))


@dataclass(frozen=True)
class Workload:
    function: Callable[[ModuleType, Array], Array]
    derivative: str  # "jacobian" or "hessian"
    inputs: int
    batch: int

    @property
    def name(self) -> str:
        return self.function.__name__

    def samples(self, batch: int | None = None, seed: int = 1) -> np.ndarray:
        return np.random.default_rng(seed).uniform(-0.2, 0.2, (batch or self.batch, self.inputs))


WORKLOADS = [
    Workload(rosenbrock, "hessian", 8, 20_000),
    Workload(neo_hookean, "hessian", 9, 20_000),
    Workload(reprojection, "jacobian", 12, 20_000),
    Workload(morse_cluster, "hessian", 12, 20_000),
    Workload(cartpole_step, "jacobian", 5, 20_000),
    Workload(gaussian_mixture, "hessian", 4, 20_000),
    Workload(tanh_network, "hessian", 3, 20_000),
]
BY_NAME = {workload.name: workload for workload in WORKLOADS}

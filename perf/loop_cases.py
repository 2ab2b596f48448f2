"""Cases of two kinds: a user's own `@njit` loops, and iterations that end on data."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numba
import numpy as np

from autodiff import func

from . import checks, peers
from . import existing_code as code
from .case import EVALUATION, OURS, Case, Contender, Inputs


@dataclass
class LoopCase(Case):
    """The gradient of a scalar, in its first argument."""

    name: str
    function: Any
    arguments: Callable[[int], tuple[Any, ...]]
    default_batch: int

    def inputs(self, batch: int) -> Inputs:
        return tuple(map(np.asarray, self.arguments(self.default_batch)))

    def contenders(self, library: str, dtype: str = "float64") -> list[Contender]:
        if library == OURS:
            return [Contender(self.task, func.jit(func.grad(self.function)), _unboxed)]
        evaluation = Contender("@njit", self.function, _unboxed, check=checks.check_finite)
        return [evaluation] if library == EVALUATION else []

    def check(self, inputs: Inputs, result: np.ndarray) -> None:
        """By differences of the `@njit` function, along a direction with the result's signs."""
        x, *others = (_unboxed(x.astype(float) if x.dtype.kind == "f" else x) for x in inputs)
        direction = np.sign(result) * np.random.default_rng(2).uniform(0, 1, x.shape)
        # A cutoff or a branch makes a kink, which a step of the usual size would cross too often.
        ends = [self.function(x + step * direction, *others) for step in (1e-7, -1e-7)]
        found, expected = np.sum(result * direction), (ends[0] - ends[1]) / 2e-7
        ours, theirs = np.array([[found], [expected]], result.dtype)
        checks.check_differences(ours, theirs, "steps")


def _unboxed(array: np.ndarray) -> Any:
    return array if array.shape else array.item()


def _chain(size: int) -> tuple[Any, ...]:
    return np.arange(size) - size // 2 + 0.3 * code.noise(size), 1.0


def _grid(side: int) -> tuple[Any, ...]:
    return code.noise(side, side), 0.5


def _pendulums(steps: int) -> tuple[Any, ...]:
    return 0.5 * code.noise(64), 0.01, steps


LOOPS = [
    LoopCase("chain_energy", code.chain_energy, _chain, 1_000_000),
    LoopCase("pair_potential", code.pair_potential, code.atoms, 2000),
    LoopCase("free_energy", code.free_energy, _grid, 512),
    LoopCase("surface_area", code.surface_area, code.mesh, 200_000),
    LoopCase("pendulum_chain", code.pendulum_chain, _pendulums, 10_000),
]


@numba.njit
def _each_row(function: Any, samples: Any) -> Any:
    values = np.empty(len(samples))
    for row in range(len(samples)):
        values[row] = function(samples[row])
    return values


@dataclass
class Iteration(Case):
    """The Jacobian of an `@njit` function with a `while`, for each sample."""

    name: str
    function: Any
    low: tuple[float, ...]
    high: tuple[float, ...]
    task = "jacobian"
    default_batch = 100_000
    resizable = True

    def inputs(self, batch: int) -> Inputs:
        return (np.random.default_rng(0).uniform(self.low, self.high, (batch, len(self.low))),)

    def ours(self, dtype: str) -> Callable[..., Any]:
        return self.function

    def contenders(self, library: str, dtype: str = "float64") -> list[Contender]:
        if library == OURS:
            return [Contender(self.task, func.jit(func.vmap(func.jacobian(self.ours(dtype)))))]
        loop = Contender("@njit", partial(_each_row, self.function), check=checks.check_finite)
        return [loop] if library == EVALUATION else []

    def check(self, inputs: Inputs, result: np.ndarray) -> None:
        found = result.astype(inputs[0].dtype)  # Numba's Python floats widen float32
        checks.check_batched_derivative(self.function, 1, inputs[0], found)


def _kepler_by(xp: Any, while_loop: Any, dtype: str) -> Callable[..., Any]:
    tolerance = 1e-13 if dtype == "float64" else 1e-5

    def anomaly(x: Any) -> Any:
        def improve(state: Any) -> Any:
            step = (state[0] - x[1] * xp.sin(state[0]) - x[0]) / (1 - x[1] * xp.cos(state[0]))
            return state[0] - step, step

        start = x[0], xp.ones_like(x[0])
        return while_loop(lambda state: abs(state[1]) > tolerance, improve, start)[0]

    return anomaly


@dataclass
class Kepler(Iteration):
    """The same root by `while_loop` or `implicit_root`, against the better of both ways in JAX."""

    is_implicit: bool = False

    def ours(self, dtype: str) -> Callable[..., Any]:
        if not self.is_implicit:
            return _kepler_by(np, func.while_loop, dtype)
        root = func.implicit_root(lambda anomaly, x: anomaly - x[1] * np.sin(anomaly) - x[0])
        return lambda x: root(x[0], x)

    def contenders(self, library: str, dtype: str = "float64") -> list[Contender]:
        if library != "JAX":
            return super().contenders(library, dtype) if library == OURS else []
        jax = peers.load_jax()
        iterated = _kepler_by(jax.numpy, jax.lax.while_loop, dtype)

        def implicit(x: Any) -> Any:
            return jax.lax.custom_root(
                lambda anomaly: anomaly - x[1] * jax.numpy.sin(anomaly) - x[0],
                x[0],
                lambda residual, start: iterated(x),
                lambda linear, y: y / linear(jax.numpy.ones_like(y)),
            )

        modes = {
            "while_loop": jax.jacfwd(iterated),
            "custom_root, forward": jax.jacfwd(implicit),
            "custom_root, reverse": jax.jacrev(implicit),
        }
        return [peers.jax_contender(mode, jax.vmap(f)) for mode, f in modes.items()]


_ORBITS = code.eccentric_anomaly, (0.1, 0.0), (3.0, 0.8)
ITERATIONS = [
    Iteration("eccentric_anomaly", *_ORBITS),
    Iteration("pipe_friction", code.pipe_friction, (4.0, -6.0), (7.0, -2.0)),
    Iteration("incomplete_gamma", code.incomplete_gamma, (0.5, 0.1), (4.0, 8.0)),
    Kepler("kepler_while_loop", *_ORBITS),
    Kepler("kepler_implicit_root", *_ORBITS, is_implicit=True),
]

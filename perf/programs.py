"""Cases of one kind: a whole program under `jit`, against JAX's."""

from functools import partial
from typing import Any

import numpy as np

from autodiff import func

from . import checks, peers
from .batched import BatchedDerivative, draw_layers, network
from .case import OURS, Case, Contender, Inputs, cast, joined
from .workloads import BY_NAME, rosenbrock


class ProgramCase(Case):
    """We run the first of its `modes`, and JAX runs all of them."""

    resizable = True

    def modes(self, xp: Any, transforms: Any) -> dict[str, Any]:
        """The derivative in several ways, from the transforms of `autodiff.func` or of `jax`."""
        raise NotImplementedError

    def collect(self, result: Any) -> np.ndarray:
        return joined(result)

    def contenders(self, library: str, dtype: str = "float64") -> list[Contender]:
        if library == OURS:
            mode, function = next(iter(self.modes(np, func).items()))
            return [Contender(mode, func.jit(function), collect=self.collect)]
        if library != "JAX":
            return []
        modes = self.modes((jax := peers.load_jax()).numpy, jax)
        return [peers.jax_contender(*each, self.collect) for each in modes.items()]


class Poisson(ProgramCase):
    """The mean squared residual of laplacian(u) = -sin(x[0]), by the parameters of a network u."""

    name = "poisson_loss"
    default_batch = 4_096

    def inputs(self, batch: int) -> Inputs:
        return (*draw_layers(2, 24, 24, 1), np.random.default_rng(1).uniform(-1, 1, (batch, 2)))

    def modes(self, xp: Any, transforms: Any) -> dict[str, Any]:
        def laplacian(mode: str, u: Any, x: Any) -> Any:
            if mode == "jvp(jvp)":
                return sum(along(along(u, v), v)(x) for v in np.eye(2, dtype=x.dtype))
            hessians = {"hessian": transforms.hessian(u), **peers.nestings(transforms, u, 2)}
            return xp.trace(hessians[mode](x))

        def along(u: Any, direction: Any) -> Any:
            return lambda x: transforms.jvp(u, (x,), (direction,))[1]

        def gradient(mode: str, *inputs: Any) -> Any:
            def loss(layers: Any) -> Any:
                u = partial(network, xp, layers)
                residual = transforms.vmap(lambda x: laplacian(mode, u, x) + xp.sin(x[0]))
                return xp.mean(residual(inputs[-1]) ** 2)

            return transforms.grad(loss)(inputs[:-1])

        modes = ("hessian", "jacfwd(jacfwd)", "jacrev(jacrev)", "jvp(jvp)")
        return {mode: partial(gradient, mode) for mode in modes}

    def check(self, inputs: Inputs, result: np.ndarray) -> None:
        """Along a random direction in each array of parameters."""
        layers, random = inputs[:-1], np.random.default_rng(2)
        loss = partial(self._written_out, inputs[-1].astype(float))
        found, expected = [], []
        for moved in layers:
            direction = tuple(random.normal(size=each.shape) * (each is moved) for each in layers)
            found.append(result @ joined(direction))
            expected.append(checks.complex_step(loss, layers, direction))
        slopes = np.array(found, result.dtype)
        checks.check_agreement(slopes, expected, "a complex step", inputs[0].dtype)

    def _written_out(self, points: np.ndarray, *layers: np.ndarray) -> complex:
        value, slopes, laplacian = points, np.eye(2)[:, None], np.zeros_like(points)
        for weights, bias in zip(layers[:-2:2], layers[1:-2:2], strict=True):
            value, slopes = np.tanh(value @ weights.T + bias), slopes @ weights.T
            rate = 1 - value**2
            laplacian = rate * (laplacian @ weights.T - 2 * value * np.sum(slopes**2, axis=0))
            slopes = rate * slopes
        return np.mean((laplacian @ layers[-2][0] + np.sin(points[:, 0])) ** 2)


class Pendulum(ProgramCase):
    """Where a damped pendulum ends, by its first angle and speed, gravity and friction."""

    name = "pendulum_scan"
    default_batch = 10_000
    resizable = False

    def inputs(self, batch: int) -> Inputs:
        return (np.array([1.0, 0.0, 9.8, 0.1]),)

    def loss(self, xp: Any, scan: Any, parameters: Any) -> Any:
        def step(state: Any, _: None) -> Any:
            angle, speed = state
            speed = speed - 1e-3 * (parameters[2] * xp.sin(angle) + parameters[3] * speed)
            return (angle + 1e-3 * speed, speed), None

        start = parameters[0], parameters[1]
        (angle, speed), _ = scan(step, start, None, length=self.default_batch)
        return angle * angle + speed * speed

    def modes(self, xp: Any, transforms: Any) -> dict[str, Any]:
        scan = getattr(transforms, "lax", transforms).scan
        loss = partial(self.loss, xp, scan)
        return {
            "grad": transforms.grad(loss),
            "jacfwd": transforms.jacfwd(loss),
            "grad, unroll 4": transforms.grad(partial(self.loss, xp, partial(scan, unroll=4))),
        }

    def check(self, inputs: Inputs, result: np.ndarray) -> None:
        loss = partial(self.loss, np, checks.plain_scan)
        expected = [checks.complex_step(loss, inputs, (axis,)) for axis in np.eye(4)]
        checks.check_agreement(result, expected, "a complex step", inputs[0].dtype)


class LongRosenbrock(ProgramCase):
    name = "long_rosenbrock"
    default_batch = 1_000_000

    def inputs(self, batch: int) -> Inputs:
        return (np.random.default_rng(1).uniform(-1, 1, batch),)

    def modes(self, xp: Any, transforms: Any) -> dict[str, Any]:
        return {"grad": transforms.grad(partial(rosenbrock, xp))}

    def check(self, inputs: Inputs, result: np.ndarray) -> None:
        (x,) = cast(inputs, "float64")
        valley, expected = x[1:] - x[:-1] ** 2, np.zeros_like(x)
        expected[:-1] -= 400 * x[:-1] * valley + 2 * (1 - x[:-1])
        expected[1:] += 200 * valley
        checks.check_agreement(result, expected, "the closed form", inputs[0].dtype)


class SingleSample(Case):
    """One call as a solver's callback makes it: NumPy in and NumPy out, for both libraries."""

    name = "single_sample"
    task = "hessian"
    default_batch = 1
    batched = BatchedDerivative(BY_NAME["rosenbrock"])

    def inputs(self, batch: int) -> Inputs:
        return (self.batched.inputs(1)[0][0],)

    def contenders(self, library: str, dtype: str = "float64") -> list[Contender]:
        if library == OURS:
            return [Contender("hessian", func.jit(func.hessian(self.batched.function(np, dtype))))]
        if library != "JAX":
            return []
        jax = peers.load_jax()
        modes = peers.nestings(jax, self.batched.function(jax.numpy, dtype), 2)
        return [Contender(mode, partial(_to_numpy, jax.jit(each))) for mode, each in modes.items()]

    def check(self, inputs: Inputs, result: np.ndarray) -> None:
        self.batched.check((inputs[0][None],), result[None])


def _to_numpy(compiled: Any, x: np.ndarray) -> np.ndarray:
    return np.asarray(compiled(x))


CASES = [Poisson(), Pendulum(), LongRosenbrock(), SingleSample()]

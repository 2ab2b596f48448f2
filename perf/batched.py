"""Cases of one kind: the Jacobian or Hessian of a small function, at each sample of a batch."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from . import checks, peers
from .case import OURS, Contender, Inputs
from .workloads import WORKLOADS, Workload, tanh_network


@dataclass(frozen=True)
class BatchedDerivative:
    workload: Workload
    resizable = True

    @property
    def name(self) -> str:
        return self.workload.name

    @property
    def task(self) -> str:
        return self.workload.derivative

    @property
    def default_batch(self) -> int:
        return self.workload.batch

    @property
    def in_mean(self) -> bool:
        # A network's time goes to matrix products, which says nothing of small functions.
        return self.workload.function is not tanh_network

    def inputs(self, batch: int) -> Inputs:
        return (self.workload.samples(batch),)

    def contenders(self, library: str) -> list[Contender]:
        builders = {OURS: _our_contenders, "JAX": _jax_contenders}
        return builders[library](self.workload) if library in builders else []

    def check(self, inputs: Inputs, result: np.ndarray) -> None:
        order = {"jacobian": 1, "hessian": 2}[self.task]
        function = partial(self.workload.function, np)
        checks.check_batched_derivative(function, order, inputs[0], result)


def _our_contenders(workload: Workload) -> list[Contender]:
    from autodiff.func import hessian, jacobian, jit, vmap

    derivative = hessian if workload.derivative == "hessian" else jacobian
    compiled = jit(vmap(derivative(lambda x: workload.function(np, x))))
    return [Contender(workload.derivative, compiled)]


def _jax_contenders(workload: Workload) -> list[Contender]:
    jax = peers.load_jax()
    function = partial(workload.function, jax.numpy)
    transforms = {"jacfwd": jax.jacfwd, "jacrev": jax.jacrev}
    modes = {name: transform(function) for name, transform in transforms.items()}
    if workload.derivative == "hessian":
        # jax.hessian is jacfwd(jacrev), so these four include it.
        modes = {
            f"{outer}({inner})": transform(first_derivative)
            for outer, transform in transforms.items()
            for inner, first_derivative in modes.items()
        }
    return [
        peers.jax_contender(mode, jax.jit(jax.vmap(derivative)))
        for mode, derivative in modes.items()
    ]


CASES = [BatchedDerivative(workload) for workload in WORKLOADS]

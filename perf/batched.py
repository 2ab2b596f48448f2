"""Cases of one kind: the Jacobian or Hessian of a small function, at each sample of a batch."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from autodiff import func

from . import casadi_peer, checks, drjit_peer, peers
from .case import OURS, Case, Contender, Inputs, Namespace
from .workloads import WORKLOADS, Workload, tanh_network


def _operations(compiled: Any, inputs: Inputs) -> float | None:
    kernels = compiled.explain(*inputs).kernels
    return kernels[0].work * len(inputs[0]) if kernels and kernels[0].rows is None else None


class BatchedDerivative(Case):
    """It is named after its workload, with a `suffix` if that has several cases."""

    resizable = True
    step = checks.STEP
    """Of the check's finite differences."""

    def __init__(self, workload: Workload, suffix: str = "", in_mean: bool = False) -> None:
        self.workload, self.name, self.in_mean = workload, workload.name + suffix, in_mean
        self.task, self.default_batch = workload.derivative, workload.batch
        self.order = 2 if self.task == "hessian" else 1

    def inputs(self, batch: int) -> Inputs:
        return (self.workload.samples(batch),)

    def function(self, module: Any, dtype: str) -> Callable[[Any], Any]:
        """The function of one sample, on a library's array namespace."""
        xp: Any = Namespace(module, dtype)
        return lambda x: self.workload.function(xp, x)

    def contenders(self, library: str, dtype: str = "float64") -> list[Contender]:
        if library == OURS:
            derivative = getattr(func, "grad" if self.task == "gradient" else self.task)
            compiled = func.jit(func.vmap(derivative(self.function(np, dtype))))
            return [Contender(self.task, compiled, operations=partial(_operations, compiled))]
        if library == "JAX":
            jax = peers.load_jax()
            modes = peers.nestings(jax, self.function(jax.numpy, dtype), self.order)
            return [peers.jax_contender(mode, jax.vmap(each)) for mode, each in modes.items()]
        if library == "PyTorch":
            torch = peers.load_torch()
            modes = peers.nestings(torch.func, self.function(torch, dtype), self.order)
            return [peers.torch_contender(mode, torch.vmap(each)) for mode, each in modes.items()]
        shape = self.inputs(1)[0].shape[1:]
        if library == "CasADi":
            return casadi_peer.contenders(self.function(np, dtype), shape, self.order, dtype)
        if library == "Dr.Jit" and self.order == 1:
            return drjit_peer.contenders(self.function(np, dtype), shape, dtype)
        return []

    def check(self, inputs: Inputs, result: np.ndarray) -> None:
        function = self.function(np, "float64")
        checks.check_batched_derivative(function, self.order, inputs[0], result, self.step)


def draw_layers(*widths: int) -> list[np.ndarray]:
    """The weights and then the bias of each layer."""
    normal = np.random.default_rng(0).normal
    pairs = pairwise(widths)
    return [each for n, m in pairs for each in (normal(0, n**-0.5, (m, n)), normal(0, 1, m))]


def network(xp: Any, layers: Any, x: Any) -> Any:
    for weights, bias in zip(layers[:-2:2], layers[1:-2:2], strict=True):
        x = xp.tanh(weights @ x + bias)
    return xp.sum(layers[-2] @ x + layers[-1])


_WIDE = draw_layers(3, 128, 128, 1)


def tanh_network_128(xp: Any, x: Any) -> Any:
    return network(xp, [xp.asarray(each) for each in _WIDE], x)


# A network's time goes to matrix products, which says nothing of small functions.
CASES = [
    BatchedDerivative(workload, in_mean=workload.function is not tanh_network)
    for workload in WORKLOADS
]
FIRST = [
    case
    if case.order == 1
    else BatchedDerivative(replace(case.workload, derivative="gradient"), "_gradient")
    for case in CASES
    if case.in_mean
]
"""The first derivatives of the small functions."""
WIDE_NETWORK = BatchedDerivative(Workload(tanh_network_128, "hessian", 3, 5_000))

"""Cases of one kind: the lazy `Hessian` of a function that is written for a whole batch."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from . import peers
from .batched import BatchedDerivative
from .case import OURS, OURS_PER_SAMPLE, Contender, Inputs, Namespace
from .workloads import WORKLOADS


def rosenbrock(xp: Any, x: Any) -> Any:
    return xp.sum(100.0 * (x[:, 1:] - x[:, :-1] ** 2) ** 2 + (1.0 - x[:, :-1]) ** 2, axis=1)


def neo_hookean(xp: Any, x: Any) -> Any:
    f = x.reshape(-1, 3, 3) + xp.asarray(np.eye(3))
    log_j = xp.log(
        f[:, 0, 0] * (f[:, 1, 1] * f[:, 2, 2] - f[:, 1, 2] * f[:, 2, 1])
        - f[:, 0, 1] * (f[:, 1, 0] * f[:, 2, 2] - f[:, 1, 2] * f[:, 2, 0])
        + f[:, 0, 2] * (f[:, 1, 0] * f[:, 2, 1] - f[:, 1, 1] * f[:, 2, 0])
    )
    return 0.4 * (xp.sum(f * f, axis=(1, 2)) - 3.0) - 0.8 * log_j + 0.6 * log_j**2


@dataclass(frozen=True)
class LazyHessian:
    function: Callable[..., Any]
    per_sample: BatchedDerivative
    task = "Hessian(...)[:]"
    default_batch = 200_000
    resizable = True
    in_mean = False

    @property
    def name(self) -> str:
        return f"{self.per_sample.name}_lazy"

    def inputs(self, batch: int) -> Inputs:
        return self.per_sample.inputs(batch)

    def contenders(self, library: str, dtype: str = "float64") -> list[Contender]:
        if library == OURS:
            from autodiff import Hessian

            function = partial(self.function, Namespace(np, dtype))
            return [Contender("lazy", lambda x: Hessian(function, x, is_batched=True)[:])]
        if library == "PyTorch":
            torch = peers.load_torch()
            leaf = partial(torch.tensor, requires_grad=True)
            function = partial(self.function, Namespace(torch, dtype))
            return [Contender("row by row", partial(self._by_rows, torch, function), leaf)]
        return self.per_sample.contenders(OURS, dtype) if library == OURS_PER_SAMPLE else []

    def _by_rows(self, torch: Any, function: Callable[..., Any], x: Any) -> Any:
        (slope,) = torch.autograd.grad(function(x).sum(), x, create_graph=True)
        rows = [torch.autograd.grad(row.sum(), x, retain_graph=True)[0] for row in slope.unbind(1)]
        return torch.stack(rows, 1).numpy()

    def check(self, inputs: Inputs, result: np.ndarray) -> None:
        self.per_sample.check(inputs, result)


CASES = [
    LazyHessian(function, BatchedDerivative(workload))
    for function in (rosenbrock, neo_hookean)
    for workload in WORKLOADS
    if workload.name == function.__name__
]

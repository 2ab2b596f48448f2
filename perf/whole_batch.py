"""Cases of one kind: the lazy `Hessian` of a function that is written for a whole batch."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from autodiff import Hessian

from . import peers
from .batched import BatchedDerivative
from .case import OURS, OURS_PER_SAMPLE, Contender, Namespace
from .workloads import BY_NAME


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


class LazyHessian(BatchedDerivative):
    """The workload of the same name is its peer, and gives the differences for its check."""

    def __init__(self, whole: Callable[..., Any]) -> None:
        super().__init__(replace(BY_NAME[whole.__name__], batch=200_000), "_lazy")
        self.whole, self.task = whole, "Hessian(...)[:]"

    def contenders(self, library: str, dtype: str = "float64") -> list[Contender]:
        if library == OURS:
            function = partial(self.whole, Namespace(np, dtype))
            return [Contender("lazy", lambda x: Hessian(function, x, is_batched=True)[:])]
        if library == "PyTorch":
            torch = peers.load_torch()
            by_rows = partial(_by_rows, torch, partial(self.whole, Namespace(torch, dtype)))
            return [Contender("row by row", by_rows, partial(torch.tensor, requires_grad=True))]
        per_sample = BatchedDerivative(self.workload)
        return per_sample.contenders(OURS, dtype) if library == OURS_PER_SAMPLE else []


def _by_rows(torch: Any, function: Callable[..., Any], x: Any) -> Any:
    (slope,) = torch.autograd.grad(function(x).sum(), x, create_graph=True)
    rows = [torch.autograd.grad(row.sum(), x, retain_graph=True)[0] for row in slope.unbind(1)]
    return torch.stack(rows, 1).numpy()


CASES = [LazyHessian(rosenbrock), LazyHessian(neo_hookean)]

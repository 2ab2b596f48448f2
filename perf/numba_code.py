"""Cases of one kind: a workload written for Numba, with loops, against its array form.

In Numba a Python float widens float32, so constants are given the type of the data.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numba
import numpy as np

from autodiff import func

from .batched import BatchedDerivative
from .case import OURS, OURS_PER_SAMPLE, Contender
from .workloads import BY_NAME


@numba.njit
def determinant(a: Any) -> Any:
    total = a.dtype.type(0)
    for j in range(3):
        k, m = (j + 1) % 3, (j + 2) % 3
        total += a[0, j] * (a[1, k] * a[2, m] - a[1, m] * a[2, k])
    return total


@numba.njit
def neo_hookean(x: Any) -> Any:
    real = x.dtype.type
    f = np.empty((3, 3), x.dtype)
    invariant = real(0)
    for i in range(3):
        for j in range(3):
            f[i, j] = x[3 * i + j]
        f[i, i] += real(1)
        for j in range(3):
            invariant += f[i, j] ** 2
    log_j = math.log(determinant(f))
    return real(0.4) * (invariant - real(3)) - real(0.8) * log_j + real(0.6) * log_j**2


@numba.njit
def cartpole_rate(s: Any, force: Any, out: Any) -> None:
    real = s.dtype.type
    sin, cos = math.sin(s[1]), math.cos(s[1])
    push = (force + real(0.05) * s[3] ** 2 * sin) / real(1.1)
    inertia = real(0.5) * (real(4 / 3) - real(0.1) * cos**2 / real(1.1))
    swing = (real(9.81) * sin - cos * push) / inertia
    out[0] = s[2]
    out[1] = s[3]
    out[2] = push - real(0.05) * swing * cos / real(1.1)
    out[3] = swing


@numba.njit
def cartpole_step(x: Any) -> Any:
    real, h = x.dtype.type, 0.02
    reaches, weights = (0.0, 0.5, 0.5, 1.0), (1.0, 2.0, 2.0, 1.0)
    s, k, total = x[:4].copy(), np.empty(4, x.dtype), np.zeros(4, x.dtype)
    for stage in range(4):
        if stage > 0:
            for i in range(4):
                s[i] = x[i] + real(reaches[stage] * h) * k[i]
        cartpole_rate(s, x[4], k)
        for i in range(4):
            total[i] += real(weights[stage]) * k[i]
    out = np.empty(4, x.dtype)
    for i in range(4):
        out[i] = x[i] + real(h / 6) * total[i]
    return out


class WithLoops(BatchedDerivative):
    """The workload of the same name is its peer, and gives the differences for its check."""

    def __init__(self, loops: Callable[[Any], Any]) -> None:
        super().__init__(BY_NAME[loops.__name__], "_njit")
        self.loops = loops

    def contenders(self, library: str, dtype: str = "float64") -> list[Contender]:
        if library == OURS:
            return [Contender(self.task, func.jit(func.vmap(getattr(func, self.task)(self.loops))))]
        arrays = super().contenders(OURS, dtype) if library == OURS_PER_SAMPLE else []
        return [replace(each, mode="array form") for each in arrays]


CASES = [WithLoops(neo_hookean), WithLoops(cartpole_step)]

"""One case: an `@njit` loop that calls our gradient, against one that calls a hand-written one."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numba
import numpy as np

from autodiff.func import grad, jit

from .batched import BatchedDerivative
from .case import NUMBA, OURS, Contender
from .workloads import BY_NAME


@numba.njit(error_model="numpy")
def gradient_by_hand(x: Any) -> Any:
    """0.8 F + (1.2 log J - 0.8) cof(F) / J, where F = I + x and J = det F."""
    real = x.dtype.type
    a, b, c = x[0] + real(1), x[1], x[2]
    d, e, f = x[3], x[4] + real(1), x[5]
    g, h, i = x[6], x[7], x[8] + real(1)
    cofactors = (
        *(e * i - f * h, f * g - d * i, d * h - e * g),
        *(c * h - b * i, a * i - c * g, b * g - a * h),
        *(b * f - c * e, c * d - a * f, a * e - b * d),
    )
    volume = a * cofactors[0] + b * cofactors[1] + c * cofactors[2]
    factor = (real(1.2) * np.log(volume) - real(0.8)) / volume
    entries, result = (a, b, c, d, e, f, g, h, i), np.empty(9, x.dtype)
    for at in range(9):
        result[at] = real(0.8) * entries[at] + factor * cofactors[at]
    return result


def _loop_over(gradient: Any) -> Callable[[np.ndarray], np.ndarray]:
    @numba.njit
    def loop(samples: Any) -> Any:
        results = np.empty_like(samples)
        for row in range(len(samples)):
            found = gradient(samples[row])
            for column in range(9):  # assigning a slice would cost more than the gradient
                results[row, column] = found[column]
        return results

    return loop


class CalledFromNumba(BatchedDerivative):
    def contenders(self, library: str, dtype: str = "float64") -> list[Contender]:
        if library != OURS:
            return [Contender("by hand", _loop_over(gradient_by_hand))] if library == NUMBA else []
        loops: list[Any] = []

        def run(samples: np.ndarray) -> np.ndarray:
            if not loops:  # tracing counts towards the first call
                loops.append(_loop_over(jit(grad(self.function(np, dtype))).to_numba(samples[0])))
            return loops[0](samples)

        return [Contender("to_numba", run)]


CASE = CalledFromNumba(replace(BY_NAME["neo_hookean"], derivative="gradient"), "_caller")

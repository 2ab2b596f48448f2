"""Cases of one kind: a workload that calls np.linalg, against the same one written out."""

from dataclasses import replace
from types import ModuleType
from typing import Any

import numpy as np

from .batched import BatchedDerivative
from .case import OURS, OURS_PER_SAMPLE, Contender
from .workloads import BY_NAME


def neo_hookean_det(xp: ModuleType, x: Any) -> Any:
    f = x.reshape(3, 3) + xp.asarray(np.eye(3))
    log_j = xp.log(xp.linalg.det(f))
    return 0.4 * (xp.sum(f * f) - 3.0) - 0.8 * log_j + 0.6 * log_j**2


class Respelled(BatchedDerivative):
    """Its peers are JAX on the same text, and ourselves on the written-out one."""

    def contenders(self, library: str, dtype: str = "float64") -> list[Contender]:
        if library == OURS_PER_SAMPLE:
            (peer,) = BatchedDerivative(BY_NAME["neo_hookean"]).contenders(OURS, dtype)
            return [replace(peer, mode="written out")]
        return super().contenders(library, dtype) if library in (OURS, "JAX") else []


CASES = [Respelled(replace(BY_NAME["neo_hookean"], function=neo_hookean_det))]

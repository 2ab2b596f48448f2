"""Cases of one kind: a workload that calls np.linalg, against the same one written out."""

from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

import numpy as np

from .batched import BatchedDerivative
from .case import OURS, OURS_PER_SAMPLE, Contender
from .workloads import WORKLOADS, Workload, neo_hookean


def neo_hookean_det(xp: ModuleType, x: Any) -> Any:
    f = x.reshape(3, 3) + xp.asarray(np.eye(3))
    log_j = xp.log(xp.linalg.det(f))
    return 0.4 * (xp.sum(f * f) - 3.0) - 0.8 * log_j + 0.6 * log_j**2


@dataclass(frozen=True)
class Respelled(BatchedDerivative):
    written_out: Workload
    peer_mode = "written out"

    def contenders(self, library: str, dtype: str = "float64") -> list[Contender]:
        if library != OURS_PER_SAMPLE:
            return super().contenders(library, dtype) if library in (OURS, "JAX") else []
        (peer,) = BatchedDerivative(self.written_out).contenders(OURS, dtype)
        return [replace(peer, mode=self.peer_mode)]


CASES = [
    Respelled(replace(workload, function=neo_hookean_det), workload)
    for workload in WORKLOADS
    if workload.function is neo_hookean
]

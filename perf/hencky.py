"""The material tangent of Hencky's energy, which is quadratic in the logarithmic strain."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .batched import BatchedDerivative
from .case import OURS, Contender, Inputs
from .workloads import Workload

_SHEAR, _LAME = 0.8, 1.2


def hencky(xp: Any, x: Any) -> Any:
    """From the principal stretches of the deformation gradient I + x."""
    f = x.reshape(3, 3) + xp.asarray(np.eye(3))
    strains = 0.5 * xp.log(xp.linalg.eigvalsh(f.T @ f))
    return _SHEAR * xp.sum(strains * strains) + 0.5 * _LAME * xp.sum(strains) ** 2


def hencky_logm(xp: Any, x: Any) -> Any:
    """The same from the strain tensor."""
    from autodiff.linalg import logm

    f = x.reshape(3, 3) + xp.asarray(np.eye(3))
    strain = 0.5 * logm(f.T @ f)
    return _SHEAR * xp.sum(strain * strain) + 0.5 * _LAME * xp.trace(strain) ** 2


@dataclass(frozen=True)
class ThroughLogm(BatchedDerivative):
    """The peers have no logm with derivatives, so they take the stretches, as the check does."""

    def contenders(self, library: str, dtype: str = "float64") -> list[Contender]:
        if library == OURS:
            return super().contenders(library, dtype)
        return STRETCHES.contenders(library, dtype)

    def check(self, inputs: Inputs, result: np.ndarray) -> None:
        STRETCHES.check(inputs, result)


@dataclass(frozen=True)
class ThroughStretches(BatchedDerivative):
    def contenders(self, library: str, dtype: str = "float64") -> list[Contender]:
        return [] if library == "CasADi" else super().contenders(library, dtype)


STRETCHES = ThroughStretches(Workload(hencky, "hessian", 9, 20_000))
CASES = [STRETCHES, ThroughLogm(Workload(hencky_logm, "hessian", 9, 20_000))]

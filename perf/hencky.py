"""The material tangent of Hencky's energy, which is quadratic in the logarithmic strain."""

from typing import Any

import numpy as np

from autodiff.linalg import logm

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
    f = x.reshape(3, 3) + xp.asarray(np.eye(3))
    strain = 0.5 * logm(f.T @ f)
    return _SHEAR * xp.sum(strain * strain) + 0.5 * _LAME * xp.trace(strain) ** 2


class Hencky(BatchedDerivative):
    """Peers and the check take the stretches, as none has a logm. CasADi has no eigenvalues."""

    def contenders(self, library: str, dtype: str = "float64") -> list[Contender]:
        if library == OURS:
            return super().contenders(library, dtype)
        return [] if library == "CasADi" else _STRETCHES.contenders(library, dtype)

    def check(self, inputs: Inputs, result: np.ndarray) -> None:
        _STRETCHES.check(inputs, result)


_STRETCHES = BatchedDerivative(Workload(hencky, "hessian", 9, 20_000))
CASES = [Hencky(Workload(each, "hessian", 9, 20_000)) for each in (hencky, hencky_logm)]

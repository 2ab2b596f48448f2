"""One case: the sparse Jacobian of a reaction and diffusion on a periodic square grid."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from . import casadi_peer, checks
from .case import EVALUATION, OURS, SCIPY, Contender, Inputs, SkippedError

DIFFUSION = 10.0


def _rates(u: Any, v: Any, roll: Callable[[Any, int, int], Any]) -> list[Any]:
    def diffusion(w: Any) -> Any:
        return DIFFUSION * (roll(w, 1, 0) + roll(w, -1, 0) + roll(w, 1, 1) + roll(w, -1, 1) - 4 * w)

    reaction = u * u * v
    return [1 + reaction - 4.4 * u + diffusion(u), 3.4 * u - reaction + diffusion(v)]


@dataclass(frozen=True)
class Brusselator:
    side: int = 224
    name = "brusselator"
    task = "sparse jacobian"
    resizable = False
    in_mean = False

    @property
    def default_batch(self) -> int:
        return 2 * self.side**2

    def inputs(self, batch: int) -> Inputs:
        return (np.random.default_rng(1).uniform(1, 3, self.default_batch),)

    def function(self, y: Any) -> Any:
        u, v = y.reshape(2, self.side, self.side)
        return np.stack(_rates(u, v, np.roll)).ravel()

    def contenders(self, library: str, dtype: str = "float64") -> list[Contender]:
        if library == OURS:
            from autodiff import sparse

            return [
                Contender(
                    "assembled", sparse.jacobian(self.function), collect=checks.stored_entries
                )
            ]
        if library == EVALUATION:
            return [Contender("NumPy", self.function, check=lambda inputs, result: None)]
        if library not in (SCIPY, "CasADi"):
            return []
        if dtype != "float64":
            raise SkippedError("it is compared in float64 only")
        if library == SCIPY:
            return [self._differences()]
        return [self._casadi(expand) for expand in (False, True)]

    def _differences(self) -> Contender:
        """What `least_squares(jac_sparsity=)` runs at each step. It has no public name."""
        from scipy.optimize._numdiff import approx_derivative, group_columns

        pattern = self._closed_form(np.ones(self.default_batch))
        # Its default, a shuffled order, needs more groups than the grid's own.
        groups = group_columns(pattern, np.arange(self.default_batch))
        run = partial(
            approx_derivative, self.function, method="2-point", sparsity=(pattern, groups)
        )

        def check(inputs: Inputs, result: np.ndarray) -> None:
            checks.check_differences(
                result, checks.stored_entries(self._closed_form(*inputs)), "the closed form"
            )

        return Contender("2-point", run, collect=checks.stored_entries, check=check)

    def _casadi(self, expand: bool) -> Contender:
        casadi = casadi_peer.load()

        def roll(w: Any, shift: int, axis: int) -> Any:
            # Its matrices are stored by columns, so its axes are NumPy's, swapped.
            if axis:
                return casadi.vertcat(w[-shift:, :], w[:-shift, :])
            return casadi.horzcat(w[:, -shift:], w[:, :-shift])

        def derive() -> Any:
            y = casadi.MX.sym("y", self.default_batch)
            u, v = (
                casadi.reshape(w, self.side, self.side) for w in casadi.vertsplit(y, self.side**2)
            )
            rates = casadi.vertcat(*map(casadi.vec, _rates(u, v, roll)))
            function = casadi.Function("jacobian", [y], [casadi.jacobian(rates, y)])
            return function.expand() if expand else function

        return casadi_peer.sparse_contender("SX" if expand else "MX", derive)

    def _closed_form(self, y: np.ndarray) -> Any:
        from scipy import sparse

        offsets = [1 - self.side, -1, 0, 1, self.side - 1]
        ring = sparse.diags_array([1.0, 1, -2, 1, 1], offsets=offsets, shape=(self.side,) * 2)
        diffusion, diagonal = DIFFUSION * sparse.kronsum(ring, ring), sparse.diags_array
        u, v = y.astype(float).reshape(2, -1)
        blocks = [
            [diffusion + diagonal(2 * u * v - 4.4), diagonal(u * u)],
            [diagonal(3.4 - 2 * u * v), diffusion - diagonal(u * u)],
        ]
        return sparse.block_array(blocks, format="csr").astype(y.dtype)

    def check(self, inputs: Inputs, result: np.ndarray) -> None:
        checks.check_agreement(
            result, checks.stored_entries(self._closed_form(*inputs)), "the closed form"
        )


CASE = Brusselator()

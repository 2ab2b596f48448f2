"""One case: the sparse Jacobian of a reaction and diffusion on a periodic square grid."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from autodiff import sparse

from . import casadi_peer, checks
from .case import EVALUATION, OURS, SCIPY, Case, Contender, Inputs, SkippedError

DIFFUSION = 10.0


def _rates(u: Any, v: Any, roll: Callable[[Any, int, int], Any]) -> list[Any]:
    def diffusion(w: Any) -> Any:
        return DIFFUSION * (roll(w, 1, 0) + roll(w, -1, 0) + roll(w, 1, 1) + roll(w, -1, 1) - 4 * w)

    reaction = u * u * v
    return [1 + reaction - 4.4 * u + diffusion(u), 3.4 * u - reaction + diffusion(v)]


class Brusselator(Case):
    name = "brusselator"
    task = "sparse jacobian"

    def __init__(self, side: int = 224) -> None:
        self.side, self.default_batch = side, 2 * side**2

    def inputs(self, batch: int) -> Inputs:
        return (np.random.default_rng(1).uniform(1, 3, self.default_batch),)

    def function(self, y: Any) -> Any:
        u, v = y.reshape(2, self.side, self.side)
        return np.stack(_rates(u, v, np.roll)).ravel()

    def contenders(self, library: str, dtype: str = "float64") -> list[Contender]:
        if library == OURS:
            jacobian = sparse.jacobian(self.function)
            return [Contender("assembled", jacobian, collect=checks.stored_entries)]
        if library == EVALUATION:
            return [Contender("NumPy", self.function, check=checks.check_finite)]
        if library not in (SCIPY, "CasADi"):
            return []
        if dtype != "float64":
            raise SkippedError("it is compared in float64 only")
        if library == SCIPY:
            return [self._differences()]
        return [casadi_peer.sparse_contender(x, partial(self._casadi, x)) for x in ("MX", "SX")]

    def _differences(self) -> Contender:
        """What `least_squares(jac_sparsity=)` runs at each step. It has no public name."""
        from scipy.optimize._numdiff import approx_derivative, group_columns

        pattern = self._closed_form(np.ones(self.default_batch))
        # Its default, a shuffled order, needs more groups than the grid's own.
        groups = group_columns(pattern, np.arange(self.default_batch))
        run = partial(
            approx_derivative, self.function, method="2-point", sparsity=(pattern, groups)
        )
        check = partial(self.check, compare=checks.check_differences)
        return Contender("2-point", run, collect=checks.stored_entries, check=check)

    def _casadi(self, mode: str) -> Any:
        casadi = casadi_peer.load()

        def roll(w: Any, shift: int, axis: int) -> Any:
            # Its matrices are stored by columns, so its axes are NumPy's, swapped.
            if axis:
                return casadi.vertcat(w[-shift:, :], w[:-shift, :])
            return casadi.horzcat(w[:, -shift:], w[:, :-shift])

        y = casadi.MX.sym("y", self.default_batch)
        u, v = (casadi.reshape(w, self.side, self.side) for w in casadi.vertsplit(y, self.side**2))
        rates = casadi.vertcat(*map(casadi.vec, _rates(u, v, roll)))
        function = casadi.Function("jacobian", [y], [casadi.jacobian(rates, y)])
        return function.expand() if mode == "SX" else function

    def _closed_form(self, y: np.ndarray) -> Any:
        import scipy.sparse

        offsets = [1 - self.side, -1, 0, 1, self.side - 1]
        ring = scipy.sparse.diags_array([1.0, 1, -2, 1, 1], offsets=offsets, shape=(self.side,) * 2)
        diffusion, diagonal = DIFFUSION * scipy.sparse.kronsum(ring, ring), scipy.sparse.diags_array
        u, v = y.astype(float).reshape(2, -1)
        blocks = [
            [diffusion + diagonal(2 * u * v - 4.4), diagonal(u * u)],
            [diagonal(3.4 - 2 * u * v), diffusion - diagonal(u * u)],
        ]
        return scipy.sparse.block_array(blocks, format="csr").astype(y.dtype)

    def check(self, inputs: Inputs, result: Any, compare: Any = checks.check_agreement) -> None:
        compare(result, checks.stored_entries(self._closed_form(*inputs)), "the closed form")


CASE = Brusselator()

"""One case: the gradient through a sparse solve, in units of the solve alone."""

import itertools
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from autodiff import func, sparse

from . import checks
from .case import EVALUATION, OURS, Case, Contender, Inputs


def _by_scipy(values: np.ndarray, rows: np.ndarray, columns: np.ndarray, b: np.ndarray) -> Any:
    from scipy.sparse import csc_array
    from scipy.sparse.linalg import spsolve

    return spsolve(csc_array((values, (rows, columns))), b)


def _with_new_matrices(function: Callable[..., Any], *gains: float) -> Callable[[np.ndarray], Any]:
    """Scale each call's system by the next gain, or it would find the last factorisation kept.

    A power of 2 changes no result.
    """
    endless = itertools.cycle(gains)
    return lambda conductances: function(conductances, next(endless))


class Conduction(Case):
    """Heat flows along the links of a square grid, and each point loses a little."""

    name = "conduction"
    task = "solve gradient"

    def __init__(self, side: int = 200) -> None:
        self.side, self.default_batch = side, side**2

    @cached_property
    def _links(self) -> np.ndarray:
        grid = np.arange(self.default_batch).reshape(self.side, self.side)
        pairs = (grid[1:], grid[:-1]), (grid[:, 1:], grid[:, :-1])
        return np.hstack([np.reshape(pair, (2, -1)) for pair in pairs])

    def inputs(self, batch: int) -> Inputs:
        return (np.random.default_rng(1).uniform(1, 3, 2 * self.side * (self.side - 1)),)

    def function(self, solve: Callable[..., Any], conductances: Any, gain: Any) -> Any:
        """The mean square of the temperature, under a source that varies from point to point."""
        (first, second), points = self._links, np.arange(self.default_batch)
        rows = np.concatenate([first, second, first, second, points])
        columns = np.concatenate([first, second, second, first, points])
        losses = np.full(points.size, 0.125, conductances.dtype)
        values = np.concatenate([conductances, conductances, -conductances, -conductances, losses])
        source = np.sin(points * points).astype(conductances.dtype)
        return np.mean(solve(gain * values, rows, columns, gain * source) ** 2)

    def contenders(self, library: str, dtype: str = "float64") -> list[Contender]:
        ours, scipys = (partial(self.function, solve) for solve in (sparse.solve, _by_scipy))
        if library == OURS:
            return [Contender("jit", _with_new_matrices(func.jit(func.grad(ours)), 1.0, 2.0))]
        modes: dict[str, Any] = {"sparse.solve": func.jit(ours), "spsolve": scipys}
        return [
            Contender(mode, _with_new_matrices(function, 4.0, 8.0), check=checks.check_finite)
            for mode, function in modes.items()
            if library == EVALUATION
        ]

    def check(self, inputs: Inputs, result: np.ndarray) -> None:
        direction = np.random.default_rng(2).uniform(0, 1, result.shape)
        function = partial(self.function, _by_scipy, gain=1.0)
        expected = checks.complex_step(function, inputs, (direction,))
        found = np.array([result.astype(float) @ direction], result.dtype)
        checks.check_agreement(found, [expected], "a complex step", result.dtype)


CASE = Conduction()

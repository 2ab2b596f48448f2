"""The calls of `@njit` code that each thread is inside."""

from __future__ import annotations

from typing import Any

from autodiff.core.state import ThreadState
from autodiff.tracing.njit import internals


class NumbaCall:
    """One call of an `@njit` function. `arguments()` gives the values of its parameters."""

    def __init__(self, function: Any, arguments: Any, declared: Any, dialect: Any) -> None:
        self.dialect = dialect
        self.function, self.declared, self._arguments = function, declared, arguments
        self._inferred: internals.Inferred | None = None
        self.unrounded: dict[int, tuple[Any, Any]] = {}
        """By the id of a part of an array expression: it, and its entries at their full width."""

    def inferred(self) -> internals.Inferred:
        """Numba's types for this call. Finding them takes about as long as compiling."""
        if self._inferred is None:
            given = tuple(map(internals.type_of, self._arguments()))
            self._inferred = internals.infer(self.function, given, self.declared.variables)
        return self._inferred


class _Running(ThreadState):
    call: NumbaCall | None = None


running = _Running()

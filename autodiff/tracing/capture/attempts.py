"""What the runs of one traceable call have learnt about its loops and branches.

Whether a loop should or can be captured shows only while it runs. That is noted here, and the call
starts over.
"""

from __future__ import annotations

import enum
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from autodiff.core.errors import TraceError
from autodiff.core.state import ThreadState, state
from autodiff.tracing.capture.sites import CodeSite
from autodiff.tracing.paths.explorer import Explorer, StartOver

MOST_UNROLLED = 2000
"""A loop of up to this many operations is unrolled."""


class TooLongError(StartOver):
    """A loop on known values would take longer than compiling it."""


class Strategy(enum.Enum):
    """How a call is run."""

    EAGER = enum.auto()
    """Values are known, and loops run as Python's."""
    MAY_COMPILE = enum.auto()
    """Values are known, but a long `@njit` loop raises `TooLongError`."""
    TRACED = enum.auto()
    COMPILING = enum.auto()
    """Traced after a `TooLongError`. A long loop that cannot be captured then raises."""


class Attempts:
    def __init__(self, explorer: Explorer, strategy: Strategy) -> None:
        self.explorer, self.strategy = explorer, strategy
        self.is_traced = strategy in (Strategy.TRACED, Strategy.COMPILING)
        self.rewrites = strategy is not Strategy.EAGER
        """Whether the rewritten code runs at all."""
        self.lengths: dict[CodeSite, int] = {}
        """The loops to capture, from this many steps on."""
        self.peeled: set[CodeSite] = set()
        """The loops whose first step differs in kind, and so runs by itself."""
        self.refused: dict[CodeSite, str] = {}
        self.integer_tensors = False
        """Whether new integer arrays that are assigned to become tensors."""
        self._counts = [(scope, scope.count) for scope in state.scopes]
        self.begin()

    def begin(self) -> None:
        """Reset what holds for one run alone."""
        for scope, count in self._counts:
            scope.count = count
        self.depth, self.loops = state.depth, 0
        """How many transforms are around the call, and how many captured loops are open."""
        self.used: dict[CodeSite, bool] = {}
        """The captured sites, with whether each has made an integer or a boolean unknown."""
        self.unrolled: dict[tuple[str, int], str] = {}
        """By file and line, why a long loop was not captured."""
        self.has_integer_arrays = False
        self.spoilt: list[Any] = []
        self.entangled: list[Any] = []
        self.sources: dict[Any, set[Any]] = {}
        """For the storage of an array that a branch or a loop left, those that it may be."""
        self.twins: set[frozenset[Any]] = set()
        """The pairs of such storages that may be one. Two that may have swapped are no pair."""
        self.rounded: set[Any] = set()
        """The floats that stand for Python's long integers, and the places that make them."""
        self.rows: list[tuple[list[Any], list[Any]]] = []
        """The lists that stand for a table's row at an unknown index, with their first entries."""
        self.shared: dict[int, Any] = {}
        """By id, the returned lists and dicts that were made before the code that returned them."""
        self.arrays: dict[int, tuple[Any, Any]] = {}
        """The plain arrays that the open loops index, with their tensors."""

    @property
    def can_start_over(self) -> bool:
        return not any(self.explorer.ledger.draws())

    def obstacle(self, site: CodeSite) -> str:
        """Why the site cannot be captured, or an empty string."""
        drawn = "" if self.can_start_over else "the function draws from a generator or an iterator"
        return site.obstacle or self.refused.get(site) or drawn

    def start_over(self, site: CodeSite) -> NoReturn:
        self.explorer.require_no_draws(str(site))
        raise StartOver

    def refuse(self, site: CodeSite, reason: str) -> NoReturn:
        """Start over without capturing the site, or first with integer arrays as tensors."""
        if self.has_integer_arrays and not self.integer_tensors:
            self.integer_tensors = True
        else:
            self.refused[site] = reason
        self.start_over(site)

    def retreat(self, error: Exception) -> bool:
        """After a run that raised, capture less. Gives False if there is nothing to give up."""
        if not (self.is_traced and self.rewrites and self.can_start_over) or self.unrolled:
            return False
        if self.has_integer_arrays and not self.integer_tensors:
            self.integer_tensors = True
        elif suspects := [site for site, flag in self.used.items() if flag]:
            self.refused |= dict.fromkeys(suspects, f"then {error}")
        elif self.used or self.integer_tensors or isinstance(error, RecursionError):
            self.rewrites = False
        else:
            return False
        return True

    def note_unrolled(self, filename: str, line: int, reason: str) -> None:
        self.unrolled[filename, line] = reason
        if self.strategy is Strategy.COMPILING and not self.loops:
            raise TraceError(f"{filename}:{line}: this loop cannot be captured, because {reason}")

    def notes(self) -> Iterator[str]:
        for site, reason in self.refused.items():
            yield f"The loop or branch at {site} was not captured: {reason}"

    def warn(self) -> None:
        for (filename, line), reason in self.unrolled.items():
            message = (
                f"{filename}:{line}: this long loop is unrolled, which is slow to trace and to "
                f"compile, because {reason.rstrip('.')}. Change that, or use autodiff.func.scan."
            )
            warnings.warn_explicit(message, RuntimeWarning, filename, line)


class _Current(ThreadState):
    attempts: Attempts | None = None


_current = _Current()


@contextmanager
def attempting(attempts: Attempts) -> Iterator[None]:
    attempts.begin()
    try:
        with _current.setting(attempts=attempts):
            yield
    finally:
        for storage in attempts.entangled:
            storage.on_write = None


def current() -> Attempts | None:
    """The attempts of the running traceable call. None inside a transform that it calls."""
    attempts = _current.attempts
    return attempts if attempts and attempts.depth == state.depth else None


def tracing() -> Attempts | None:
    """As `current`, but None unless values are unknown and the rewritten code runs."""
    attempts = current()
    return attempts if attempts and attempts.is_traced and attempts.rewrites else None

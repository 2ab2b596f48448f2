"""Runs a function once for each way through its `if`s on unknown values.

`bool()` of an unknown tensor asks `Explorer.decide`, which answers True at first. The function is
then run again with its last True turned to False, until every path has been taken.
"""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.complex_api.tensors import ComplexTensor
from autodiff.core import trees
from autodiff.core.catching import Watching
from autodiff.core.complex_parts import split
from autodiff.core.errors import Noted, TraceError, UnsupportedError, user_line
from autodiff.core.node import Node, next_serial
from autodiff.core.state import state
from autodiff.primitives.structure import reshape
from autodiff.tensor import Tensor
from autodiff.tracing.paths.effects import traits
from autodiff.tracing.paths.identity import with_identity_by_value
from autodiff.tracing.paths.ledger import Ledger, version
from autodiff.tracing.paths.merging import (
    CannotMergeError,
    Decision,
    Failure,
    Outcome,
    checked,
    failures,
    number_nodes,
    select,
)
from autodiff.tracing.paths.repeats import Repeats

_WAY_OUT = (
    "Select with np.where, repeat with autodiff.func.while_loop or scan, or solve with "
    "autodiff.func.implicit_root."
)


class StartOver(Noted):
    """The traceable function must be run again, in a way that has just been found to suit it."""


def _not_repeatable(line: str) -> TraceError:
    return TraceError(
        f"{line}: the function is run once for each way of this branch, but computes something "
        "else each time. Pass in what it draws from random generators, iterators or queues, or "
        "select with np.where."
    )


class _Level:
    """The paths of one call. `script` has the decisions that the next run must repeat."""

    def __init__(self) -> None:
        self.start = next_serial()
        self.script: list[Decision] = []
        self.decisions: list[Decision] = []
        self.outcomes: list[Outcome] = []
        self.paths = 1


class Explorer:
    """Serves one call of a traceable function, over all its runs.

    A helper that only computes a result has its paths merged where it returns. So n calls of one
    with an `if` cost 2n runs of it, and not 2**n runs of everything.
    """

    def __init__(self, max_paths: int) -> None:
        self.max_paths = max_paths
        self.ledger = Ledger()
        self.branched = False
        self.share = Repeats()
        self._levels: list[_Level] = []
        self._unmergeable: set[types.CodeType] = set()
        self.effects = 0
        """Counts the calls of functions that may assign to something outside themselves."""
        self._catches = False
        self._repeated: set[str] = set()

    def _decisions(self) -> list[Decision]:
        return [decision for level in self._levels for decision in level.decisions]

    @property
    def decisions_made(self) -> int:
        return len(self._levels[-1].decisions)

    def _assume(self) -> None:
        self.share.assume([decision.side for decision in self._decisions()])

    def _decision(self, condition: Node, taken: bool, line: str) -> Decision:
        return Decision(condition, taken, line, condition if taken else self.share(~condition))

    def is_open(self, node: Node) -> bool:
        """Whether the node is unknown, and does not belong to a transform further in."""
        return node.scope is not None and node.scope.serial < self._levels[-1].start

    def decided(self, condition: Node) -> bool | None:
        """Which way this path has gone at that condition, if it has met it."""
        condition = self.share(reshape(condition, ()))
        return next((x.taken for x in self._decisions() if x.condition is condition), None)

    def decide(self, condition: Node, error: Exception | None = None) -> bool | None:
        """Which way to go now, or None if the condition belongs to a transform further in.

        If the true side is known to end in `error`, it is noted and not run.
        """
        level = self._levels[-1]
        if not self.is_open(condition):
            return None
        if (taken := self.decided(condition)) is not None:
            return taken
        condition = self.share(reshape(condition, ()))
        line, position = user_line(), len(level.decisions)
        if position < len(level.script):
            if level.script[position].line != line:
                raise TraceError(
                    f"{line}: the function took another path when it was run again with the same "
                    "decisions. Remove its randomness or hidden state, or select with np.where."
                )
            taken = level.script[position].taken
        elif error is not None and not self._catches:
            failing = self._decision(condition, True, line)
            level.outcomes.append(Outcome([*level.decisions, failing], None, error))
            taken = False
        else:
            level.paths += 1
            if level.paths > self.max_paths:
                raise TraceError(
                    f"{line}: with this branch there are more than max_paths={self.max_paths} "
                    "paths, as there always are for a `while` on data that is not captured; that "
                    f"needs the function's source file. {_WAY_OUT} Or pass traceable a larger "
                    "max_paths."
                )
            taken = True
        self.branched = True
        level.decisions.append(self._decision(condition, taken, line))
        self._assume()
        return taken

    def explore(
        self, run: Callable[[], Any], undo: Callable[[], None], only: Sequence[Decision] = ()
    ) -> list[Outcome]:
        """What `run()` gives on each path, or on `only` one. `undo()` follows any that branched."""
        level, before = _Level(), state.decide
        outcomes, level.script = level.outcomes, list(only)
        self._levels.append(level)
        state.decide = self.decide
        try:
            while True:
                level.decisions = []
                self._assume()
                try:
                    with Watching():
                        result = run()
                    outcomes.append(Outcome(level.decisions, result, None))
                except Exception as error:
                    if not level.decisions or isinstance(error, TraceError | UnsupportedError):
                        raise
                    outcomes.append(Outcome(level.decisions, None, error))
                if level.decisions:
                    if len(self._levels) == 1:
                        self.require_no_draws(level.decisions[0].line)
                    undo()
                level.script = list(level.decisions)
                while level.script and not level.script[-1].taken:
                    level.script.pop()
                if only or not level.script:
                    return outcomes
                level.script[-1] = level.script[-1]._replace(taken=False)
        finally:
            self._levels.pop()
            self._assume()
            state.decide = before

    def require_no_draws(self, line: str) -> None:
        if any(self.ledger.draws()):
            raise _not_repeatable(line)

    def require_repeatable(
        self, run: Callable[[], Any], undo: Callable[[], None], outcomes: Sequence[Outcome]
    ) -> None:
        """Run one path again, and raise if it makes new constants, as hidden state would."""

        def constants_with(outcome: Outcome) -> int:
            for node in number_nodes(outcome.result).values():
                self.share(node)
            return self.share.constants

        for first in [each for each in outcomes if each.error is None][:1]:
            line = first.decisions[0].line
            if line in self._repeated:
                return
            self._repeated.add(line)
            if constants_with(first) != constants_with(self.explore(run, undo, first.decisions)[0]):
                raise _not_repeatable(line)

    def merge(self, outcomes: Sequence[Outcome], arguments: Any = ()) -> Any:
        """One result for all paths, which raises at run time where a failing one is taken."""
        result = select(outcomes, self.share)
        failed = failures(outcomes)
        return checked(result, failed, self.share, arguments) if failed else result

    def fail(self, failed: Sequence[Failure], returns: bool) -> None:
        """Raise each error on a new path of its own, so that the caller may catch it.

        `returns` says that some other path gave a result. If none did, the last error is certain.
        """
        for condition, error in failed if returns else failed[:-1]:
            if self.decide(condition, error) if condition.scope else condition.value:
                raise error
        if not returns:
            raise failed[-1][1]

    def merging_calls(self, function: types.FunctionType) -> Callable[..., Any]:
        """The function, with its paths merged where it returns if it has no side effect."""
        code = function.__code__
        function.__code__ = with_identity_by_value(code)
        has_effects, _, catches = traits(code)
        self._catches |= catches

        @functools.wraps(function)
        def helper(*args: Any, **kwargs: Any) -> Any:
            self.effects += has_effects
            leaves = None if has_effects else _plain_leaves((*args, *kwargs.values()), self.ledger)
            if leaves is None or code in self._unmergeable or not (self._levels and state.depth):
                return function(*args, **kwargs)
            arrays = [leaf for leaf in leaves if isinstance(leaf, Tensor | np.ndarray)]
            try:
                return self._merged(lambda: function(*args, **kwargs), arrays)
            except CannotMergeError:
                self._unmergeable.add(code)
                raise StartOver from None

        vars(helper)["is_converted"] = True
        return helper

    def _merged(self, run: Callable[[], Any], arrays: list[Any]) -> Any:
        def versions() -> list[Any]:
            return [self.effects, *map(version, arrays), *self.ledger.versions()]

        def require_no_edit() -> None:
            is_same = _is_same(before, versions()) and _is_same(draws, self.ledger.draws())
            if not is_same or self.ledger.changed():
                raise CannotMergeError("It may have changed something of its caller's.")

        before, draws = versions(), self.ledger.draws()
        outcomes = self.explore(run, require_no_edit)
        if len(outcomes) == 1:
            return outcomes[0].result
        self.require_repeatable(run, require_no_edit, outcomes)
        for outcome in outcomes:
            others = arrays + self.ledger.arrays
            for x in trees.flatten(outcome.result)[0]:
                if isinstance(x, Tensor | np.ndarray) and x.shape:
                    if any(np.may_share_memory(x, y) for y in others):
                        raise CannotMergeError("It returned a view, and merging would copy it.")
                    others.append(x)
        failed = failures(outcomes)
        returns = len(failed) < len(outcomes)
        result = select(outcomes, self.share, exact=False) if returns else None
        self.fail(failed, returns)
        return result


def _is_same(before: list[Any], now: list[Any]) -> bool:
    """Whether no version has changed, and those that were added since show no change either."""
    return now[: len(before)] == before and not any(now[len(before) :])


def _plain_leaves(values: Any, ledger: Ledger) -> list[Any] | None:
    """The numbers and arrays among the arguments, if a change to any argument would be seen."""
    leaves = []
    for value in values:
        if isinstance(value, tuple) or type(value) is ComplexTensor:
            inner = _plain_leaves(value if isinstance(value, tuple) else split(value), ledger)
            if inner is None:
                return None
            leaves += inner
        elif isinstance(value, types.FunctionType):
            # One that was defined during the run may write to its maker's variables unseen.
            if not hasattr(value, "is_converted") and (
                value.__closure__ or value.__defaults__ or traits(value.__code__).has_effects
            ):
                return None
        elif isinstance(
            value, Tensor | np.ndarray | np.generic | int | float | complex | str | None
        ):
            leaves.append(value)
        elif not ledger.watches(value):
            return None
    return leaves

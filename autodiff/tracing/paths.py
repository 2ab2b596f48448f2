"""A Python `if` on an unknown value: run the function once for each path, and merge with `where`."""

from __future__ import annotations

import dis
import functools
import linecache
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from autodiff.core import trees
from autodiff.core.errors import TraceError, UnsupportedError, user_frame, user_line
from autodiff.core.node import Node, next_serial
from autodiff.core.state import state
from autodiff.numpy_api.convert import as_node, is_weak
from autodiff.primitives.checks import check
from autodiff.primitives.logic import both
from autodiff.primitives.structure import reshape
from autodiff.tensor import Tensor, wrap
from autodiff.tensor.contents import branching
from autodiff.tracing.sharing import Sharing
from autodiff.tracing.state import Ledger, version

_WAY_OUT = (
    "Select with np.where, run a fixed number of steps with autodiff.func.scan, or solve with "
    "autodiff.func.implicit_root."
)
_NUMBERS = (Tensor, np.ndarray, np.generic, int, float)


class Decision(NamedTuple):
    condition: Node
    taken: bool
    line: str


class Outcome(NamedTuple):
    decisions: list[Decision]
    result: Any
    error: Exception | None


class CannotMergeError(TraceError):
    pass


class StartOver(BaseException):  # noqa: N818 (it is no error, and `except Exception` must miss it)
    """A helper's paths cannot be merged where it returns, so its caller must branch with it."""


class _Level:
    """The paths of one call."""

    def __init__(self) -> None:
        self.start = next_serial()
        self.script: list[Decision] = []
        self.decisions: list[Decision] = []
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
        self._share = Sharing()
        self._levels: list[_Level] = []
        self._unmergeable: set[types.CodeType] = set()

    def decide(self, condition: Node) -> bool | None:
        """Which way to go now, or None if the condition belongs to a transform further in."""
        level = self._levels[-1]
        if condition.scope is None or condition.scope.serial > level.start:
            return None
        condition = self._share(reshape(condition, ()))
        for earlier in (each for outer in self._levels for each in outer.decisions):
            if earlier.condition is condition:
                return earlier.taken
        frame, line, position = user_frame(), user_line(), len(level.decisions)
        if frame and _is_while(frame):
            raise TraceError(f"{line}: this `while` depends on a value that is unknown. {_WAY_OUT}")
        if position < len(level.script):
            if level.script[position].line != line:
                raise TraceError(
                    f"{line}: the function took another path when it was run again with the same "
                    "decisions. Remove its randomness or hidden state, or select with np.where."
                )
        else:
            level.paths += 1
            if level.paths > self.max_paths:
                raise TraceError(
                    f"{line}: with this branch there are more than max_paths={self.max_paths} "
                    f"paths. {_WAY_OUT} Or move the `if` into a helper that returns its result, "
                    "or pass traceable a larger max_paths."
                )
        self.branched = True
        taken = level.script[position].taken if position < len(level.script) else True
        level.decisions.append(Decision(condition, taken, line))
        return taken

    def explore(self, run: Callable[[], Any], undo: Callable[[], None]) -> list[Outcome]:
        """Every path, true branches first. `undo` is called after each, if there are several."""
        level, outcomes, before = _Level(), [], branching.decide
        self._levels.append(level)
        branching.decide = self.decide
        try:
            while True:
                level.decisions = []
                try:
                    outcomes.append(Outcome(level.decisions, run(), None))
                except Exception as error:
                    if not level.decisions or isinstance(error, TraceError | UnsupportedError):
                        raise
                    outcomes.append(Outcome(level.decisions, None, error))
                if level.decisions:
                    undo()
                level.script = list(level.decisions)
                while level.script and not level.script[-1].taken:
                    level.script.pop()
                if not level.script:
                    return outcomes
                level.script[-1] = level.script[-1]._replace(taken=False)
        finally:
            self._levels.pop()
            branching.decide = before

    def merge(self, outcomes: Sequence[Outcome], exact: bool = True) -> Any:
        """One result for all paths. Unless `exact`, only floats may differ between them."""
        if all(outcome.error for outcome in outcomes):
            raise outcomes[0].error or AssertionError
        result = self._select([each for each in outcomes if not each.error], 0, exact)
        enclosing = [decision for level in self._levels for decision in level.decisions]
        for decisions, _, error in outcomes:
            if error is not None:
                sides = [d.condition if d.taken else ~d.condition for d in enclosing + decisions]
                result = _checked(result, ~functools.reduce(both, sides), error, exact)
        return result

    def _select(self, outcomes: Sequence[Outcome], depth: int, exact: bool) -> Any:
        if len(outcomes) == 1:
            return outcomes[0].result
        sides = [
            [x for x in outcomes if x.decisions[depth].taken == side] for side in (True, False)
        ]
        if not all(sides):
            return self._select(outcomes, depth + 1, exact)
        condition, _, line = outcomes[0].decisions[depth]
        (first, nesting), (second, other) = (
            trees.flatten(self._select(side, depth + 1, exact)) for side in sides
        )
        if nesting != other:
            found = f"{trees.describe(nesting)} and {trees.describe(other)}"
            raise CannotMergeError(f"{line}: the branches return {found}. Nest them alike.")
        pairs = zip(first, second, strict=True)
        return trees.unflatten(
            nesting, [self._choose(condition, *pair, line, exact) for pair in pairs]
        )

    def _choose(self, condition: Node, a: Any, b: Any, line: str, exact: bool) -> Any:
        if a is b or (type(a) is type(b) and isinstance(a, str | int) and a == b):
            return a
        if not (isinstance(a, _NUMBERS) and isinstance(b, _NUMBERS)) or np.shape(a) != np.shape(b):
            found = " and ".join(
                f"shape {np.shape(x)}" if isinstance(x, _NUMBERS) else repr(x) for x in (a, b)
            )
            raise CannotMergeError(f"{line}: the branches return {found}. Give them one shape.")
        x, y = (wrap(self._share(as_node(each)), is_weak(each)) for each in (a, b))
        if not exact and "f" not in (x.dtype.kind, y.dtype.kind):
            raise CannotMergeError("The caller may need a plain integer.")
        chosen = x if x.node is y.node else np.where(wrap(condition), x, y)
        return wrap(chosen.node, x.weak and y.weak)  # type: ignore[union-attr]

    def merging_calls(self, function: types.FunctionType) -> Callable[..., Any]:
        code = function.__code__
        if _has_effects(code):
            return function

        @functools.wraps(function)
        def helper(*args: Any, **kwargs: Any) -> Any:
            leaves = _plain_leaves((*args, *kwargs.values()))
            if leaves is None or code in self._unmergeable or not (self._levels and state.depth):
                return function(*args, **kwargs)
            tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
            before = [*map(version, tensors), *self.ledger.versions()]

            def require_no_edit() -> None:
                now = [*map(version, tensors), *self.ledger.versions()]
                if now[: len(before)] != before or any(now[len(before) :]):
                    raise CannotMergeError("It wrote to an array of its caller's.")

            try:
                outcomes = self.explore(lambda: function(*args, **kwargs), require_no_edit)
                if len(outcomes) == 1:
                    return outcomes[0].result
                results = [x for outcome in outcomes for x in trees.flatten(outcome.result)[0]]
                if any(
                    np.may_share_memory(x, y)
                    for x in results
                    if isinstance(x, Tensor) and x.shape
                    for y in tensors
                ):
                    raise CannotMergeError("It returned a view of an array of its caller's.")
                return self.merge(outcomes, exact=False)
            except CannotMergeError:
                self._unmergeable.add(code)
                raise StartOver from None

        return helper


def _plain_leaves(values: Any) -> list[Any] | None:
    """The arguments, if a function can change none of them but by writing to a tensor."""
    leaves = []
    for value in values:
        if isinstance(value, tuple):
            inner = _plain_leaves(value)
            if inner is None:
                return None
            leaves += inner
        elif value is None or isinstance(
            value, Tensor | np.generic | int | float | str | types.FunctionType
        ):
            leaves.append(value)
        else:
            return None
    return leaves


@functools.lru_cache(maxsize=4096)
def _has_effects(code: types.CodeType) -> bool:
    """Whether it assigns to anything but its own variables and items, or is a generator."""
    return any(
        each.opname in ("STORE_GLOBAL", "STORE_ATTR", "YIELD_VALUE")
        or (each.opname == "STORE_DEREF" and each.argval in code.co_freevars)
        for each in dis.get_instructions(code)
    )


def _is_while(frame: types.FrameType) -> bool:
    """Without the source, such a loop runs into `max_paths` instead."""
    text = linecache.getline(frame.f_code.co_filename, frame.f_lineno)
    return text.lstrip().startswith(("while ", "while("))


def _checked(result: Any, condition: Node, error: Exception, exact: bool) -> Any:
    """The result, which now raises like `error` when it is computed where `condition` fails."""
    kind: type[Exception] = type(error)
    try:
        kind("")
    except Exception:
        kind = RuntimeError
    leaves, nesting = trees.flatten(result)
    carriers = [isinstance(x, _NUMBERS) and (exact or as_node(x).dtype.kind == "f") for x in leaves]
    if not any(carriers):
        raise CannotMergeError(
            f"A path raises {error!r}, and the function returns no number that could carry that "
            "check. Return its result."
        )
    checked = [
        wrap(check(condition, as_node(x), error=kind, message=str(error)), is_weak(x))
        if flag
        else x
        for x, flag in zip(leaves, carriers, strict=True)
    ]
    return trees.unflatten(nesting, checked)

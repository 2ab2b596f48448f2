"""Comparing a run with what the real dispatcher gives, where asking it compiles nothing."""

from __future__ import annotations

import itertools
import operator
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.core import trees
from autodiff.core.errors import user_stacklevel
from autodiff.tensor import Tensor
from autodiff.tracing.njit import internals

_NUMBERS = (np.ndarray, np.generic, int, float)
_MOST_COMPARISONS = 2
"""In one run, for a function whose globals seem unchanged."""


def _snapshot(tree: Any) -> Any:
    """A copy of plain arrays and numbers, or None if it holds anything else."""
    leaves, nesting = trees.flatten(tree)
    copies: list[Any] = []
    for leaf in leaves:
        if isinstance(leaf, Tensor) and leaf.node.scope is None:
            copies.append(leaf.numpy()[()])
        elif isinstance(leaf, _NUMBERS):
            copies.append(leaf.copy("K") if isinstance(leaf, np.ndarray) else leaf)
        elif leaf is None or isinstance(leaf, str):
            copies.append(leaf)
        else:
            return None
    return trees.unflatten(nesting, copies)


def _overlap(arguments: Any) -> bool:
    arrays = [x for x in trees.flatten(arguments)[0] if isinstance(x, Tensor | np.ndarray)]
    pairs = itertools.combinations([x for x in arrays if x.shape], 2)
    return any(type(a) is type(b) and np.may_share_memory(a, b) for a, b in pairs)


def _entries(tree: Any) -> np.ndarray:
    numbers = [np.ravel(x) for x in trees.flatten(tree)[0] if isinstance(x, _NUMBERS)]
    return np.concatenate([np.zeros(0), *numbers])


def _is_same(then: Any, now: Any) -> bool:
    if then is not now and hasattr(then, "py_func") and hasattr(now, "py_func"):
        steps = operator.attrgetter("co_code", "co_consts", "co_names")
        return bool(steps(then.py_func.__code__) == steps(now.py_func.__code__))
    if then is now or not isinstance(then, (*_NUMBERS, tuple)):
        return True
    a, b = _entries(then), _entries(now)
    return np.array_equal(a, b, equal_nan=True)


class Oracle:
    """Serves one dispatcher during one run."""

    def __init__(self, dispatcher: Any) -> None:
        self._dispatcher, self._changed = dispatcher, _changed_names(dispatcher)
        self._left = _MOST_COMPARISONS if dispatcher.overloads else 0

    def run(self, call: Callable[[], Any], args: Sequence[Any], effects: Callable[[], int]) -> Any:
        """`call()`, with a warning if the dispatcher gives something else for `args`.

        If `effects()` changes, the call printed or drew random numbers, and is not to be repeated.
        """
        if not self._left:
            return call()
        self._left -= not self._changed
        given: Any = None if _overlap(args) else _snapshot(tuple(args))
        before = effects()
        result = call()
        can_ask = given is not None and effects() == before
        # Parallel code that is called from two threads at once can abort the process.
        can_ask = can_ask and threading.current_thread() is threading.main_thread()
        can_ask = can_ask and internals.is_compiled_for(self._dispatcher, given)
        found = _snapshot((result, tuple(args))) if can_ask else None
        if found is not None:
            difference = self._difference(given, found)
            if difference:
                self._warn("gives {1!r} here, but {0!r} when Numba runs it".format(*difference))
        elif self._changed:
            self._warn("is not the function that Numba compiled")
        return result

    def _ask(self, given: Any) -> np.ndarray:
        copies = _snapshot(given)
        return _entries((self._dispatcher(*copies), copies))

    def _difference(self, given: Any, found: Any) -> tuple[float, float] | None:
        """Numba's value and ours for some entry, if rounding cannot explain the gap."""
        leaves = [x for x in trees.flatten((given, found))[0] if isinstance(x, _NUMBERS)]
        is_single = any(np.result_type(x) == np.float32 for x in leaves)
        unit = float(np.finfo(np.float32 if is_single else np.float64).eps)

        def nudged(factor: float) -> Any:
            def nudge(x: Any) -> Any:
                if not isinstance(x, _NUMBERS) or np.result_type(x).kind != "f":
                    return x
                steps = factor * np.random.default_rng(0).choice([-1, -0.5, 0.5, 1], np.shape(x))
                return (x * (1 + steps)).astype(np.result_type(x))[()]

            return trees.map_leaves(nudge, given)

        try:
            with np.errstate(all="ignore"):
                right, ours = self._ask(given), _entries(found)
                if right.shape != ours.shape or np.iscomplexobj(right):
                    return None
                scale = np.max(abs(right), initial=0, where=np.isfinite(right))
                # A changed global is no accident of rounding, however small the result.
                slack = 0.0 if self._changed else 1000 * unit * max(scale, 1.0)
                wrong = ~np.isclose(ours, right, unit**0.4, slack, equal_nan=True)
                for factor in (-100 * unit, 100 * unit) if wrong.any() else ():
                    # An ill-conditioned function makes as much of a change in the last digits.
                    wrong &= ~(abs(ours - right) <= 10 * abs(self._ask(nudged(factor)) - right))
        except Exception:  # where the dispatcher raises, there is no value to compare
            return None
        return (right[wrong][0].item(), ours[wrong][0].item()) if wrong.any() else None

    def _warn(self, finding: str) -> None:
        self._left = 0
        cause = (
            f"`{'`, `'.join(self._changed)}` changed after Numba froze the globals"
            if self._changed
            else "Either a global changed after Numba froze it, or Numba computes a step otherwise"
        )
        warnings.warn(
            f"The @njit function {self._dispatcher.__name__} {finding}. {cause}. Derivatives use "
            "today's globals: pass what changes as an argument, or call .recompile().",
            RuntimeWarning,
            stacklevel=user_stacklevel(),
        )


def _changed_names(dispatcher: Any) -> list[str]:
    function, changed = dispatcher.py_func, set()
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    for name, then in internals.frozen_values(dispatcher):
        now = cells[name].cell_contents if name in cells else function.__globals__.get(name, then)
        if not _is_same(then, now):
            changed.add(name)
    return sorted(changed)

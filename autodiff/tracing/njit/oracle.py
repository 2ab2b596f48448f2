"""Comparing a run with what the real dispatcher gives, where asking it compiles nothing."""

from __future__ import annotations

import collections
import contextlib
import hashlib
import operator
import threading
import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.core import trees
from autodiff.core.errors import user_stacklevel
from autodiff.core.user_code import closed_over
from autodiff.tensor import Tensor
from autodiff.tensor.overlaps import overlaps_among
from autodiff.tracing.constants import as_tensor, is_unknown
from autodiff.tracing.njit import internals
from autodiff.tracing.njit.widths import dtype_for_numba
from autodiff.tracing.reach import named_by

_NUMBERS = (np.ndarray, np.generic, int, float)
_MOST_COMPARISONS = 2
"""In one run, for a function whose globals seem unchanged."""

_agreed: weakref.WeakKeyDictionary[Any, bytes] = weakref.WeakKeyDictionary()
"""By dispatcher, the digest of the globals with which a trial last found no difference."""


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


def _example(leaf: Any) -> Any:
    """Made-up entries for an unknown tensor: inside most domains, or valid indices."""
    if not is_unknown(leaf):
        return leaf
    entries = np.random.default_rng(leaf.node.size).uniform(0.25, 0.75, leaf.shape)
    return entries.astype(dtype_for_numba(leaf))[()]


def _digest(function: Any) -> bytes | None:
    """Of the globals whose frozen values Numba does not keep, if the function names any."""
    values = [
        np.asarray(value).tobytes()
        for value, holder in named_by(function)
        if isinstance(value, np.ndarray) or (isinstance(value, _NUMBERS) and holder is not function)
    ]
    return hashlib.sha256(b"".join(values)).digest() if values else None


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
    """Warns where our run of an `@njit` function differs from its dispatcher's."""

    def __init__(self, dispatcher: Any) -> None:
        self._dispatcher, self._changed = dispatcher, _changed_names(dispatcher)
        self._left = _MOST_COMPARISONS if dispatcher.overloads else 0

    def run(
        self, call: Callable[[Any], Any], args: Sequence[Any], effects: Callable[[], int]
    ) -> Any:
        """`call(args)`, with a warning if the dispatcher gives something else for `args`.

        If `effects()` changes, the call printed or drew random numbers, and is not to be repeated.
        """
        if not self._left:
            return call(args)
        self._left -= not self._changed
        given: Any = None if overlaps_among(trees.flatten(args)[0]) else _snapshot(tuple(args))
        before = effects()
        result = call(args)
        is_repeatable = effects() == before
        found = _snapshot((result, args)) if is_repeatable and self._can_ask(given) else None
        if found is not None:
            if difference := self._difference(given, found):
                self._warn("gives {1!r} here, but {0!r} when Numba runs it".format(*difference))
        elif not self.warn_if_changed() and is_repeatable and given is None:
            self._try_example(call, args)
        return result

    def warn_if_changed(self) -> bool:
        """If a name that the function uses has been given a new value. Returns whether it has."""
        if self._changed:
            self._warn("is not the function that Numba compiled")
        return bool(self._changed)

    def _can_ask(self, given: Any) -> bool:
        # Parallel code that is called from two threads at once can abort the process.
        is_alone = threading.current_thread() is threading.main_thread()
        return is_alone and given is not None and internals.is_compiled_for(self._dispatcher, given)

    def _try_example(self, call: Callable[[Any], Any], args: Sequence[Any]) -> None:
        """Compare on made-up arguments, which can show that a global array was edited."""
        digest = _digest(self._dispatcher.py_func)
        if digest is None or _agreed.get(self._dispatcher) == digest:
            return
        given, difference = _snapshot(trees.map_leaves(_example, tuple(args))), None
        if not self._can_ask(given):
            return
        # Ours runs first, as it raises where Numba would read out of bounds.
        with contextlib.suppress(Exception), np.errstate(all="ignore"):
            tensors = trees.map_leaves(as_tensor, _snapshot(given))
            difference = self._difference(given, _snapshot((call(tensors), tensors)))
        if difference:
            self._warn("is not the function that Numba compiled")
        else:
            _agreed[self._dispatcher] = digest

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
            f"The @njit function {self._dispatcher.py_func.__name__} {finding}. {cause}. "
            "Derivatives use today's globals: pass what changes as an argument, or call "
            ".recompile().",
            RuntimeWarning,
            stacklevel=user_stacklevel(),
        )


def _changed_names(dispatcher: Any) -> list[str]:
    names = collections.ChainMap(closed_over(dispatcher.py_func), dispatcher.py_func.__globals__)
    frozen = internals.frozen_values(dispatcher)
    return sorted({name for name, then in frozen if not _is_same(then, names.get(name, then))})

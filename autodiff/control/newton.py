"""Newton's method as a `while`, with steps that are halved until they make progress."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from autodiff.control.choices import repeat_while
from autodiff.control.slopes import Slope, everywhere
from autodiff.core.errors import user_line
from autodiff.core.node import Node, Nodes, Shape, constant, full
from autodiff.core.primitive import stop
from autodiff.core.state import setting
from autodiff.primitives.checks import check
from autodiff.primitives.extrema import maximum
from autodiff.primitives.identity import stand_in
from autodiff.primitives.logic import cast, isfinite, where
from autodiff.primitives.reductions import max_p
from autodiff.primitives.structure import reshape

MOST_EVALUATIONS = 250
_SMALLEST_SHARE = 2.0**-40
_SUFFICIENT = 1e-4
"""The share of the promised fall that a step must achieve."""

Equations = Callable[..., list[Node]]
"""(x, *parameters) -> [the residual]."""


def _largest(x: Node) -> Node:
    return reshape(abs(x), ()) if x.size == 1 else max_p(abs(x), axes=tuple(range(x.ndim)))


class _Iterate(NamedTuple):
    x: Node
    norm: Node
    entries: Node
    step: Node
    """The residual's size at x, its slope, and the full step to subtract."""
    share: Node
    evaluations: Node
    is_strict: Node
    """Whether only a smaller residual counts as progress."""
    has_risen: Node


def _either(condition: Node, first: Nodes, second: Nodes) -> list[Node]:
    return [where(condition, *pair) for pair in zip(first, second, strict=True)]


def newton(equations: Equations, slope: Slope, guess: Node, parameters: Nodes) -> Node:
    """A root, which has no derivative. Where none is found, computing it raises RuntimeError."""
    if not guess.size:
        return stop(guess)
    precision = float(np.finfo(guess.dtype).eps)
    guess, parameters = stop(guess), [*map(stop, parameters)]
    # Next to a root at 0, only the guess gives a scale.
    scale = where(_largest(guess) > 0, _largest(guess), 1) * precision**0.5
    yes = constant(np.True_)

    def filled(value: float, shape: Shape = ()) -> Node:
        return full(shape, value, guess.dtype)

    unknown = filled(np.inf), filled(np.nan, slope.shape(guess)), filled(0, guess.shape)
    first = _Iterate(guess, *unknown, filled(1), constant(np.int64(1)), ~yes, ~yes)

    def advance(_: Node, *carries: Node) -> Nodes:
        last = _Iterate(*carries)
        trial, promised = last.x - last.share * last.step, 1 - _SUFFICIENT * last.share
        moving = stand_in(trial)
        (value,) = equations(moving, *parameters)
        entries = stop(cast(slope.entries(value, moving, parameters), guess.dtype))
        value = stop(cast(value, guess.dtype))
        norm, length = _largest(value), _largest(last.step)
        is_tiny = length <= precision**0.5 * maximum(_largest(last.x), scale)
        is_better = falls = norm < promised * last.norm
        if guess.size > 1:
            # Deuflhard's test, which no scaling of the equations alters: would the last slope now
            # take a shorter step? A grid's boundary and interior differ in scale by 1 / h**2.
            is_nearer = _largest(slope.solve(last.entries, value)) < promised * length
            is_better = falls | (is_nearer & ~is_tiny & ~last.is_strict)
            entries = where(is_better, entries, np.nan)  # which spares a sparse factorisation
        step = where(norm.equals(0), 0, reshape(slope.solve(entries, value), guess.shape))
        moves = is_better & everywhere(isfinite(step))
        # Convergence is quadratic, so the step that is still to be taken leaves no error.
        converged = moves & everywhere(abs(step) <= precision**0.65 * abs(trial))
        # A full step that is tiny, and still does not help, is lost in the residual's rounding.
        found = converged | (~moves & is_tiny & (last.norm < np.inf))
        share = where(moves, 1, last.share * 0.5)
        is_stuck = (share < _SMALLEST_SHARE) | ~(moves | (last.norm < np.inf))
        goes_on = ~(found | is_stuck) & (last.evaluations < MOST_EVALUATIONS)
        following = _either(moves, [trial, norm, entries, step], last[:4])
        has_risen = last.has_risen | (moves & ~falls)
        following += [share, last.evaluations + 1, last.is_strict, has_risen]
        if guess.size > 1:
            # Steps that raised the residual may have led astray, so start again without them.
            again = ~(goes_on | found) & last.has_risen
            following = _either(again, first._replace(is_strict=yes), following)
            goes_on = goes_on | again
        return [goes_on, found, *following]

    with setting(recording=True):
        found, *carries = repeat_while(advance, yes, [~yes, *first])
    last = _Iterate(*carries)
    message = (
        f"{user_line()}: Newton's method found no root: the residual is not finite, stopped "
        f"falling, or needs more than {MOST_EVALUATIONS} evaluations. Start nearer a root, or give "
        "implicit_root a solver."
    )
    return stop(check(found, last.x - last.step, error=RuntimeError, message=message))

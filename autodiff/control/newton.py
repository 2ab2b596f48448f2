"""Newton's method as a `while`, with steps that are halved until the residual falls."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from autodiff.control.choices import repeat_while
from autodiff.control.slopes import Slope, everywhere
from autodiff.core.errors import user_line
from autodiff.core.node import Node, Nodes, full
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


def newton(equations: Equations, slope: Slope, guess: Node, parameters: Nodes) -> Node:
    """A root, which has no derivative. Where none is found, computing it raises RuntimeError."""
    if not guess.size:
        return stop(guess)
    precision = float(np.finfo(guess.dtype).eps)
    guess, parameters = stop(guess), [*map(stop, parameters)]
    # Next to a root at 0, only the guess gives a scale.
    scale = where(_largest(guess) > 0, _largest(guess), 1) * precision**0.5

    def advance(x: Node, step: Node, share: Node, norm: Node, _: Node, count: Node) -> Nodes:
        trial = x - share * step
        moving = stand_in(trial)
        (value,) = equations(moving, *parameters)
        new_norm = _largest(stop(cast(value, x.dtype)))
        falls = new_norm < (1 - _SUFFICIENT * share) * norm
        new_step = reshape(slope.step(value, moving, parameters, falls), x.shape)
        new_step = where(new_norm.equals(0), 0, new_step)
        falls = falls & everywhere(isfinite(new_step))
        # Convergence is quadratic, so the step that is still to be taken leaves no error.
        converged = falls & everywhere(abs(new_step) <= precision**0.65 * abs(trial))
        # A full step that is tiny, and still does not help, is lost in the residual's rounding.
        is_tiny = _largest(step) <= precision**0.5 * maximum(_largest(x), scale)
        found = converged | (~falls & is_tiny & (norm < np.inf))
        share = where(falls, 1, share * 0.5)
        is_stuck = (share < _SMALLEST_SHARE) | ~(falls | (norm < np.inf))
        goes_on = ~(found | is_stuck) & (count < MOST_EVALUATIONS)
        kept = [where(falls, *pair) for pair in ((trial, x), (new_step, step))]
        return [goes_on, *kept, share, where(falls, new_norm, norm), found, count + 1]

    def number(value: float, dtype: np.dtype = guess.dtype) -> Node:
        return full((), value, dtype)

    yes = number(True, np.dtype(bool))
    first = [guess, full(guess.shape, 0, guess.dtype), number(1), number(np.inf), ~yes]
    with setting(recording=True):
        x, step, _, _, found, _ = repeat_while(advance, yes, [*first, number(1, np.dtype(int))])
    message = (
        f"{user_line()}: Newton's method found no root: the residual is not finite, stopped "
        f"falling, or needs more than {MOST_EVALUATIONS} evaluations. Start nearer a root, or give "
        "implicit_root a solver."
    )
    return stop(check(found, x - step, error=RuntimeError, message=message))

"""Newton's method as a `while`, with steps that are halved until the residual falls."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from autodiff.control.choices import repeat_while
from autodiff.core.errors import user_line
from autodiff.core.node import Node, Nodes, full
from autodiff.core.primitive import stop
from autodiff.core.state import setting
from autodiff.primitives.checks import check
from autodiff.primitives.extrema import maximum
from autodiff.primitives.identity import stand_in
from autodiff.primitives.linalg.solving import solve_p
from autodiff.primitives.logic import cast, isfinite, where
from autodiff.primitives.reductions import max_p
from autodiff.primitives.structure import reshape, sum_over
from autodiff.transforms.jacobians import forward_jacobian

MOST_EVALUATIONS = 250
_SMALLEST_SHARE = 2.0**-40
_SUFFICIENT = 1e-4
"""The share of the promised fall that a step must achieve."""

Equations = Callable[..., list[Node]]
"""(x, *parameters) -> [the residual]."""


def _largest(x: Node) -> Node:
    return reshape(abs(x), ()) if x.size == 1 else max_p(abs(x), axes=tuple(range(x.ndim)))


def _everywhere(condition: Node) -> Node:
    if condition.size == 1:
        return reshape(condition, ())
    return sum_over(cast(~condition, np.int64), range(condition.ndim)).equals(0)


def _linearised(equations: Equations, point: Node, parameters: Nodes) -> tuple[Node, Node]:
    """The residual's size there, and the full step to subtract."""
    x, size = stand_in(point), point.size
    (value,) = equations(x, *parameters)
    slope = cast(reshape(forward_jacobian([value], [x])[0][0], (size, size)), x.dtype)
    value, slope = stop(cast(reshape(value, (size, 1)), x.dtype)), stop(slope)
    step = value / slope if size == 1 else solve_p(slope, value, absent=False, checked=False)
    # An infinite slope would pass for convergence.
    step = where(_everywhere(isfinite(slope)), step, np.nan)
    norm = _largest(value)
    return norm, reshape(where(norm.equals(0), 0, step), x.shape)


def newton(equations: Equations, guess: Node, parameters: Nodes) -> Node:
    """A root, which has no derivative. Where none is found, computing it raises RuntimeError."""
    if not guess.size:
        return stop(guess)
    precision = float(np.finfo(guess.dtype).eps)
    guess, parameters = stop(guess), [*map(stop, parameters)]
    # Next to a root at 0, only the guess gives a scale.
    scale = where(_largest(guess) > 0, _largest(guess), 1) * precision**0.5

    def advance(x: Node, step: Node, share: Node, norm: Node, _: Node, count: Node) -> Nodes:
        trial = x - share * step
        new_norm, new_step = _linearised(equations, trial, parameters)
        falls = (new_norm < (1 - _SUFFICIENT * share) * norm) & _everywhere(isfinite(new_step))
        # Convergence is quadratic, so the step that is still to be taken leaves no error.
        converged = falls & _everywhere(abs(new_step) <= precision**0.65 * abs(trial))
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

"""Comparisons of a result with a reference. A time counts only if the result is right."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .case import Inputs

# Second differences lose eps / step**2 to rounding and step**2 to truncation: equal at eps**(1/4).
STEP = 1e-4
_DIFFERENCE_TOLERANCE = {"float64": 1e-5, "float32": 1e-3}
_PEER_TOLERANCE = {"float64": 1e-9, "float32": 1e-3}

Function = Callable[[np.ndarray], np.ndarray]


class WrongResultError(Exception):
    """A result disagrees with a reference."""


def central_difference(function: Function, order: int, step: float, x: np.ndarray) -> np.ndarray:
    if order == 0:
        return np.asarray(function(x))
    lower = partial(central_difference, function, order - 1, step)
    moves = step * np.eye(x.size).reshape(-1, *x.shape)
    columns = [lower(x + move) - lower(x - move) for move in moves]
    return np.stack(columns, axis=-1).reshape(np.shape(columns[0]) + x.shape) / (2 * step)


def complex_step(function: Callable[..., complex], inputs: Inputs, direction: Inputs) -> float:
    """The slope of an analytic function along a direction, exact to rounding."""
    step = 1e-30
    moved = [x.astype(float) + 1j * step * v for x, v in zip(inputs, direction, strict=True)]
    return function(*moved).imag / step


def plain_scan(step: Any, carry: Any, entries: Any, length: int | None = None) -> Any:
    """`scan` as a Python loop, for references that use none of the libraries."""
    results = []
    for entry in [None] * length if length else entries:
        carry, result = step(carry, entry)
        results.append(result)
    return carry, np.array(results)


def check_batched_derivative(
    function: Function, order: int, samples: np.ndarray, result: np.ndarray, step: float = STEP
) -> None:
    """Compare with finite differences across the batch and in its last, partly filled vector."""
    batch, shape = len(samples), np.shape(function(samples[0])) + samples.shape[1:] * order
    _check_form(result, (batch, *shape), samples.dtype)
    tolerance = _DIFFERENCE_TOLERANCE[samples.dtype.name]
    spread = np.linspace(0, batch - 1, 6).astype(int)
    for row in np.union1d(spread, np.arange(max(0, batch - 4), batch)):
        x = samples[row].astype(float)
        fine, coarse = (central_difference(function, order, h, x) for h in (step, 2 * step))
        # The differences' own error: truncation, as the two steps show it, and rounding.
        slack = np.abs(fine - coarse) + 1e-15 * np.abs(function(x)).max() / step**order
        _check_close(result[row], fine, tolerance, f"differences at sample {row}", slack)
    if not np.isfinite(result).all():
        raise WrongResultError(f"entry {np.argwhere(~np.isfinite(result))[0]} is not finite")


def stored_entries(matrix: Any) -> np.ndarray:
    """The stored values in row order, then their columns, so that a check covers the pattern."""
    rows = matrix.tocsr().sorted_indices()
    return np.concatenate([rows.data, rows.indices / rows.shape[1]], dtype=rows.dtype)


def check_agreement(
    result: Any, expected: Any, source: str, dtype: Any = None, tolerances: Any = _PEER_TOLERANCE
) -> None:
    """Compare every entry, up to rounding. `expected` is first rounded to `dtype`, if given."""
    expected = np.asarray(expected, dtype)
    _check_form(result, expected.shape, expected.dtype)
    _check_close(result, expected, tolerances[expected.dtype.name], source)


check_differences = partial(check_agreement, tolerances=_DIFFERENCE_TOLERANCE)
"""The same, with the wider tolerance that finite differences on either side need."""


def check_finite(inputs: Inputs, result: np.ndarray) -> None:
    """The check of a contender that times the function itself, and so has no derivative."""
    if not np.isfinite(result).all():
        raise WrongResultError("the function itself is not finite")


def _check_form(result: np.ndarray, shape: tuple[int, ...], dtype: np.dtype) -> None:
    if (result.shape, result.dtype) != (shape, dtype):
        raise WrongResultError(f"got {result.dtype} {result.shape}, expected {dtype} {shape}")


def _check_close(
    result: np.ndarray,
    expected: np.ndarray,
    tolerance: float,
    source: str,
    slack: np.ndarray | float = 0.0,
) -> None:
    # An entry that cancels keeps the error of its terms, so the largest entry sets the scale.
    wrong = ~(np.abs(result - expected) <= tolerance * np.abs(expected).max() + slack)
    if wrong.any():
        entry = tuple(np.argwhere(wrong)[0].tolist())
        raise WrongResultError(
            f"entry {entry} is {result[entry]:.12g}, against {expected[entry]:.12g} from {source}"
        )

"""A time counts only if the result is right."""

from collections.abc import Callable
from functools import partial

import numpy as np

# Second differences lose eps / step**2 to rounding and step**2 to truncation: equal at eps**(1/4).
_STEP = 1e-4
_DIFFERENCE_TOLERANCE = 1e-5
_PEER_TOLERANCE = 1e-9

Function = Callable[[np.ndarray], np.ndarray]


class WrongResultError(Exception):
    """A result disagrees with a reference."""


def central_difference(function: Function, x: np.ndarray) -> np.ndarray:
    columns = [function(x + step) - function(x - step) for step in _STEP * np.eye(x.size)]
    return np.stack(columns, axis=-1) / (2 * _STEP)


def check_batched_derivative(
    function: Function, order: int, samples: np.ndarray, result: np.ndarray
) -> None:
    """Compare with finite differences across the batch and in its last, partly filled vector."""
    for _ in range(order):
        function = partial(central_difference, function)
    batch = len(samples)
    _check_form(result, (batch, *function(samples[0]).shape), samples.dtype)
    spread = np.linspace(0, batch - 1, 6).astype(int)
    for row in np.union1d(spread, np.arange(max(0, batch - 4), batch)):
        expected = function(samples[row])
        _check_close(result[row], expected, _DIFFERENCE_TOLERANCE, f"differences at sample {row}")
    if not np.isfinite(result).all():
        raise WrongResultError(f"entry {np.argwhere(~np.isfinite(result))[0]} is not finite")


def check_agreement(result: np.ndarray, expected: np.ndarray, peer: str) -> None:
    """Compare every entry with a peer's."""
    _check_form(result, expected.shape, expected.dtype)
    _check_close(result, expected, _PEER_TOLERANCE, peer)


def _check_form(result: np.ndarray, shape: tuple[int, ...], dtype: np.dtype) -> None:
    if (result.shape, result.dtype) != (shape, dtype):
        raise WrongResultError(f"got {result.dtype} {result.shape}, expected {dtype} {shape}")


def _check_close(result: np.ndarray, expected: np.ndarray, tolerance: float, source: str) -> None:
    # An entry that cancels keeps the error of its terms, so the largest entry sets the scale.
    wrong = ~(np.abs(result - expected) <= tolerance * np.abs(expected).max())
    if wrong.any():
        entry = tuple(np.argwhere(wrong)[0].tolist())
        raise WrongResultError(
            f"entry {entry} is {result[entry]:.12g}, against {expected[entry]:.12g} from {source}"
        )

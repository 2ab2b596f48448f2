"""What the runner asks of a benchmark case, and of each library that competes in it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from autodiff.core import trees

OURS = "autodiff"
OURS_PER_SAMPLE = "jit(vmap)"
"""Our compiled transforms, as a peer of our other interfaces."""
NUMBA = "Numba"
"""A kernel written by hand, as a peer of our start and of whole programs."""
SCIPY = "SciPy"
"""Its finite differences, as a peer of our sparse derivatives."""
EVALUATION = "one evaluation"
"""The function itself, as the unit in which a derivative's cost is given."""
BUILT_IN = (OURS, OURS_PER_SAMPLE, NUMBA, SCIPY, EVALUATION)
"""The "libraries" that take part whatever `--peers` says."""

Inputs = tuple[np.ndarray, ...]


class UsageError(Exception):
    """A mistake in the command line or in a file that it names, found before the run."""


class SkippedError(Exception):
    """A peer cannot take part, for the reason given."""


class Namespace:
    """A library's `xp`, whose `asarray` keeps float64 constants from promoting float32 samples."""

    def __init__(self, module: Any, dtype: str) -> None:
        self._module, self._dtype = module, getattr(module, dtype)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)

    def asarray(self, value: Any, **options: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic | list | tuple | float):
            if not options and np.asarray(value).dtype.kind == "f":
                options = {"dtype": self._dtype}
        elif not options and hasattr(value, "shape"):
            return value  # traced, and the library's own already
        return self._module.asarray(value, **options)


@dataclass(frozen=True)
class Contender:
    """One way in which one library computes a case."""

    mode: str
    function: Callable[..., Any]
    """Timed. It allocates its result, and returns only once that is complete."""
    place: Callable[[np.ndarray], Any] = np.asarray
    """Not timed. It turns an input into the library's own kind of array."""
    collect: Callable[[Any], np.ndarray] = np.asarray
    """Not timed. It turns the result into one array, to be checked."""
    check: Callable[[Inputs, np.ndarray], None] | None = None
    """In place of the comparison with ours, for a peer whose result is not meant to equal it."""
    operations: Callable[[Inputs], float | None] = lambda inputs: None
    """How many vector instructions a call runs, or None if they cannot be counted."""

    def bind(self, inputs: Inputs) -> Callable[[], Any]:
        function, arguments = self.function, [self.place(array) for array in inputs]
        return lambda: function(*arguments)


class Case:
    """A job to measure. It must pickle, because memory is measured in another process."""

    name: str
    default_batch: int
    task = "gradient"
    """What is computed, in a word or two."""
    resizable = False
    """Whether it may run at another batch than its default."""
    in_mean = False
    """Whether the geometric mean counts it."""

    def inputs(self, batch: int) -> Inputs:
        """The arguments of every contender, in float64."""
        raise NotImplementedError

    def contenders(self, library: str, dtype: str = "float64") -> list[Contender]:
        """Every mode worth trying: exactly one of ours, none of a peer that cannot do the job."""
        raise NotImplementedError

    def check(self, inputs: Inputs, result: np.ndarray) -> None:
        """Raise `WrongResultError` unless a method that uses none of the libraries agrees."""
        raise NotImplementedError


def joined(result: Any) -> np.ndarray:
    """The entries of nested arrays, as one vector."""
    return np.concatenate([np.ravel(leaf) for leaf in trees.flatten(result)[0]])


def cast(inputs: Inputs, dtype: str) -> Inputs:
    """The inputs in that dtype, except for indices, which stay integers."""
    return tuple(x if x.dtype.kind == "i" else x.astype(dtype, copy=False) for x in inputs)


def explain(error: Exception) -> str:
    """An error in one line, for the report."""
    first_line = str(error).strip().partition("\n")[0]
    return (
        str(error) if isinstance(error, SkippedError) else f"{type(error).__name__}: {first_line}"
    )

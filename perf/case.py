"""What the runner asks of a benchmark case, and of each library that competes in it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

OURS = "autodiff"
OURS_PER_SAMPLE = "jit(vmap)"
"""Our compiled transforms, as a peer of our other interfaces."""

Inputs = tuple[np.ndarray, ...]


@dataclass(frozen=True)
class Contender:
    """One way in which one library computes a case."""

    mode: str
    function: Callable[..., Any]
    """Timed. It allocates its result, and returns only once that is complete."""
    place: Callable[[np.ndarray], Any] = np.asarray
    """Not timed. It turns an input into the library's own kind of array."""

    def bind(self, inputs: Inputs) -> Callable[[], Any]:
        function, arguments = self.function, [self.place(array) for array in inputs]
        return lambda: function(*arguments)


class Case(Protocol):
    """A job to measure. It must pickle, because memory is measured in another process."""

    @property
    def name(self) -> str: ...

    @property
    def task(self) -> str:
        """What is computed, in a word or two."""

    @property
    def default_batch(self) -> int: ...

    @property
    def resizable(self) -> bool:
        """Whether it may run at another batch than its default."""

    @property
    def in_mean(self) -> bool:
        """Whether the geometric mean counts it."""

    def inputs(self, batch: int) -> Inputs: ...

    def contenders(self, library: str) -> list[Contender]:
        """Every mode worth trying: exactly one of ours, none of a peer that cannot do the job."""

    def check(self, inputs: Inputs, result: np.ndarray) -> None:
        """Raise `WrongResultError` unless a method that uses none of the libraries agrees."""

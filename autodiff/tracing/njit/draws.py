"""Random numbers in `@njit` code."""

from __future__ import annotations

import random
from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.core.errors import TraceError, UnsupportedError, user_line
from autodiff.tracing.constants import is_constant
from autodiff.tracing.njit.library import native


class Draws:
    """Numba's generators, which are not those of NumPy and `random`, during one run."""

    def __init__(self, is_traced: Callable[[], bool]) -> None:
        self._is_traced, self._seeded = is_traced, set[bool]()
        self.count = 0

    @staticmethod
    def serves(thing: Any) -> bool:
        name = getattr(thing, "__name__", None)
        if not isinstance(name, str) or isinstance(thing, type):
            return False
        return any(thing is vars(module).get(name) for module in (np.random, random))

    def __call__(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        self.count += 1
        name = original.__name__
        is_pythons = original is vars(random).get(name)
        if not all(map(is_constant, (*args, *kwargs.values()))):
            raise UnsupportedError(
                f"{user_line()}: Numba's random `{name}` takes only constants here. Draw outside "
                "and pass the numbers in, or scale a standard draw, as in mu + sigma * randn()."
            )
        if name == "seed":
            self._seeded.add(is_pythons)
        elif is_pythons not in self._seeded and self._is_traced():
            raise TraceError(
                f"{user_line()}: under jit, vmap or scan, `{name}` would be drawn once, and every "
                "sample, step and call would get that number. Pass the numbers in."
            )
        return native(original, *args, **kwargs)

"""Work that a function and its derivative have in common is emitted once."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TypeVar

from kernels_numba.lanes import Lanes

Result = TypeVar("Result")


def shared(emit: Callable[[Lanes], Result]) -> Callable[[Lanes], Result]:
    """Remember the result on the operand. The first call's code must dominate every later use."""
    key = f"shared{emit.__name__}"

    @functools.wraps(emit)
    def remembering(x: Lanes) -> Result:
        if key not in vars(x):
            vars(x)[key] = emit(x)
        return vars(x)[key]

    return remembering

"""What a lowering rule may ask of the compiler."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from autodiff.core.node import Shape
from autodiff.core.primitive import Primitive


class Machine(Protocol):
    """Builds the program for one sample. Its arrays are opaque, but have a shape and a dtype."""

    def constant(self, value: Any) -> Any: ...

    def move(self, rearrange: Callable[..., Any], *arrays: Any) -> Any:
        """Apply a NumPy function that only copies entries from place to place."""

    def elementwise(
        self, primitive: Primitive, arrays: Sequence[Any], dtype: np.dtype, params: dict[str, Any]
    ) -> Any: ...

    def reduce(self, combine: Primitive, array: Any, axes: Sequence[int], start: Any) -> Any:
        """Fold `axes` away with an elementwise primitive, of which `start` is the identity."""

    def scatter(self, array: Any, positions: np.ndarray, shape: Shape) -> Any:
        """Sum each entry into its flat position of an array that starts absent."""

    def require(self, condition: Any, error: type[Exception], message: str) -> None:
        """Make the kernel's caller raise `error(message)` if any entry of `condition` is false."""

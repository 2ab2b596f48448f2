"""An array as a dictionary's key."""

from __future__ import annotations

import numpy as np

_SAMPLED_BYTES = 256


class ArrayKey:
    """A copy of an array. Comparing all the bytes is much faster than hashing them all."""

    def __init__(self, array: np.ndarray) -> None:
        self._kind, self._bytes = (array.shape, array.dtype), array.tobytes()

    def __hash__(self) -> int:
        return hash((self._kind, self._bytes[:: len(self._bytes) // _SAMPLED_BYTES | 1]))

    def __eq__(self, other: object) -> bool:
        is_alike = isinstance(other, ArrayKey) and self._kind == other._kind
        return is_alike and self._bytes == other._bytes  # type: ignore[attr-defined]

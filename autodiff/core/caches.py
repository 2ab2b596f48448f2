"""Parts for the caches that `functools.lru_cache` cannot be: a bounded dict, and an array key."""

from __future__ import annotations

from typing import Any

import numpy as np

_SAMPLED_BYTES = 256


class BoundedDict(dict[Any, Any]):
    """A dict that drops its oldest entry when it has more than `limit`. Threads may share it."""

    limit = 256

    def __init__(self, limit: int = limit) -> None:
        self.limit = limit

    def __setitem__(self, key: Any, value: Any) -> None:
        super().__setitem__(key, value)
        self._trim()

    def setdefault(self, key: Any, default: Any = None) -> Any:
        found = super().setdefault(key, default)
        self._trim()
        return found

    def _trim(self) -> None:
        # Another thread may add to the dict while it is iterated, but not to a copy.
        for key in [*self.copy()][: -self.limit] if len(self) > self.limit else ():
            self.pop(key, None)


class ArrayKey:
    """An array's present contents as a key. It hashes a sample of the bytes, which is faster."""

    def __init__(self, array: np.ndarray) -> None:
        self._kind, self._bytes = (array.shape, array.dtype), array.tobytes()

    def __hash__(self) -> int:
        return hash((self._kind, self._bytes[:: len(self._bytes) // _SAMPLED_BYTES | 1]))

    def __eq__(self, other: object) -> bool:
        is_alike = isinstance(other, ArrayKey) and self._kind == other._kind
        return is_alike and self._bytes == other._bytes  # type: ignore[attr-defined]

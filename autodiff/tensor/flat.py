"""`Tensor.flat`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np


class Flat:
    """The entries in C order, to iterate over, read and assign."""

    def __init__(self, base: Any) -> None:
        self.base = base
        self._indices = np.ndindex(base.shape)

    def __len__(self) -> int:
        return self.base.size

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        return self.base[next(self._indices)]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.copy(), dtype, copy=copy)

    def copy(self) -> Any:
        return self.base.flatten()

    def _entry(self, position: Any) -> tuple[Any, ...]:
        if not -len(self) <= position < len(self):
            raise IndexError(f"Index {position} is out of range for {len(self)} entries.")
        return np.unravel_index(position % len(self), self.base.shape)

    def __getitem__(self, key: Any) -> Any:
        return self.base[self._entry(key)] if _is_integer(key) else self.copy()[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        if _is_integer(key):
            self.base[self._entry(key)] = value
        else:
            np.put(self.base, np.arange(len(self), like=self.base)[key], value)


def _is_integer(key: Any) -> bool:
    return type(key) is int or isinstance(key, np.integer)

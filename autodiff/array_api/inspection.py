"""What a library may ask about dtypes, devices and capabilities."""

from __future__ import annotations

from typing import Any

import numpy as np

from autodiff.array_api.creation import check_device

_DTYPES = ("bool", "int64", "float32", "float64", "complex64", "complex128")


def finfo(type: Any, /) -> Any:
    return np.finfo(np.result_type(type))


def iinfo(type: Any, /) -> Any:
    return np.iinfo(np.result_type(type))


class Info:
    def capabilities(self) -> dict[str, Any]:
        """Shapes that depend on data need values, and so are not for `jit` or `vmap`."""
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> str:
        return "cpu"

    def devices(self) -> tuple[str, ...]:
        return ("cpu",)

    def default_dtypes(self, *, device: Any = None) -> dict[str, np.dtype]:
        return np.__array_namespace_info__().default_dtypes(device=device)  # type: ignore[return-value]

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, np.dtype]:
        """The dtypes that a tensor can have. Any other integers become int64."""
        check_device(device)
        dtypes = {name: np.dtype(name) for name in _DTYPES}
        return {name: x for name, x in dtypes.items() if kind is None or np.isdtype(x, kind)}

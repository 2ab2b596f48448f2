"""The standard's options that NumPy's functions lack on tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

from autodiff.array_api.creation import asarray


def reshape(x: Any, /, shape: Any, order: str = "C", *, copy: bool | None = None) -> Any:
    x = asarray(x)
    result = (x.copy(order) if copy else x).reshape(shape, order=order)
    if copy is False and x.size and not np.may_share_memory(result, x):
        raise ValueError(f"Shape {shape} needs a copy of this tensor. Leave out copy=False.")
    return result

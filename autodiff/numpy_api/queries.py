"""Questions about an array's dtype."""

from __future__ import annotations

from typing import Any

import numpy as np

from autodiff.core.handle import Handle
from autodiff.numpy_api.registry import implements


def _of_its_type(x: Any) -> Any:
    if not isinstance(x, Handle):
        return x
    return np.zeros((), x.dtype)


@implements(np.common_type)
def common_type(*arrays: Any) -> type:
    return np.common_type(*map(_of_its_type, arrays))


@implements(np.result_type)
def result_type(*arrays_and_dtypes: Any) -> np.dtype:
    return np.result_type(
        *(
            _of_its_type(x).item() if isinstance(x, Handle) and x.weak else _of_its_type(x)
            for x in arrays_and_dtypes
        )
    )


@implements(np.can_cast)
def can_cast(from_: Any, to: Any, casting: Any = "safe") -> bool:
    return np.can_cast(_of_its_type(from_), to, casting)

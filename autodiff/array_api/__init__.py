"""What `Tensor.__array_namespace__` returns: the Array API standard, on tensors.

It defines what NumPy's own functions would not do on tensors. Every other name is NumPy's.
"""

from typing import Any

import numpy as np

from autodiff.array_api import fft, linalg, special  # noqa: F401
from autodiff.array_api.creation import (  # noqa: F401
    arange,
    asarray,
    astype,
    empty,
    empty_like,
    eye,
    from_dlpack,
    full,
    full_like,
    linspace,
    ones,
    ones_like,
    reshape,
    zeros,
    zeros_like,
)
from autodiff.array_api.inspection import Info as __array_namespace_info__  # noqa: F401
from autodiff.array_api.inspection import finfo, iinfo  # noqa: F401
from autodiff.array_api.ordering import (  # noqa: F401
    argsort,
    isin,
    max,
    sort,
    unique_all,
    unique_counts,
    unique_inverse,
    unique_values,
)

__array_api_version__ = "2025.12"


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    return getattr(np, name)

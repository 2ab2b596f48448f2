"""Where SciPy looks for a special function on tensors, before it tries a formula of its own."""

from __future__ import annotations

import sys
from typing import Any

import autodiff.special
from autodiff.numpy_api.registry import SCIPY_UFUNCS


def __getattr__(name: str) -> Any:
    # The public module holds wrappers, which would come back here.
    ufunc = getattr(sys.modules.get("scipy.special._ufuncs"), name, None)
    if name in SCIPY_UFUNCS and ufunc is not None:
        return ufunc
    if name in autodiff.special.__all__:
        return getattr(autodiff.special, name)
    raise AttributeError(f"There is no special function {name!r} for tensors.")

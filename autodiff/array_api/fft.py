"""The standard's `fft` extension. A name that is not defined here is `np.fft`'s."""

from __future__ import annotations

from typing import Any

import numpy as np

from autodiff.array_api.creation import asarray


def fftfreq(n: int, /, d: Any = 1.0, *, dtype: Any = None, device: Any = None) -> Any:
    return asarray(asarray(np.fft.fftfreq(n)) / d, dtype, device=device)


def rfftfreq(n: int, /, d: Any = 1.0, *, dtype: Any = None, device: Any = None) -> Any:
    return asarray(asarray(np.fft.rfftfreq(n)) / d, dtype, device=device)


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    return getattr(np.fft, name)

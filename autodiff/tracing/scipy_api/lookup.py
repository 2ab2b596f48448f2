"""Finds what stands for one of SciPy's objects."""

from __future__ import annotations

import importlib
from typing import Any

from autodiff import special
from autodiff.complex_api.fourier import TRANSFORMS
from autodiff.tracing.constants import Function
from autodiff.tracing.scipy_api import linalg


def _fourier(transform: Function) -> Function:
    """NumPy's transform, which now takes SciPy's options of speed and ignores them."""

    def function(
        x: Any, *args: Any, overwrite_x: Any = False, workers: Any = None, **options: Any
    ) -> Any:
        return transform(x, *args[:3], **options)

    return function


FUNCTIONS: dict[tuple[str, str], Function] = {
    **{("special", name): getattr(special, name) for name in special.__all__},
    **{("fft", name): _fourier(transform) for name, transform in TRANSFORMS.items()},
    **{("linalg", name): getattr(linalg, name) for name in linalg.NAMES},
}
"""By SciPy's package and name, the functions that take the place of SciPy's on tensors."""


def substitute(original: Any, package: str) -> Any:
    """What stands for an object of `scipy.<package>` that is more than a function, or else None.

    Our module of that name is loaded only now, since it may import SciPy.
    """
    if package not in ("integrate", "optimize", "sparse", "stats"):
        return None
    return importlib.import_module(f"{__package__}.{package}").substitute(original)

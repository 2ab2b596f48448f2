"""The functions whose results are complex. They take their values from SciPy."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from autodiff.complex_api.tensors import as_pairs, from_pair
from autodiff.core.arrays import clean_array
from autodiff.core.node import Node
from autodiff.numpy_api.convert import holds_tensors
from autodiff.numpy_api.registry import COMPLEX_SCIPY_UFUNCS
from autodiff.primitives.complex_pairs import Pair
from autodiff.special.results import for_each_integer


def _apply(part: Callable[..., Node], z: Any) -> Any:
    (pair,) = as_pairs(z)
    found = from_pair(Pair(*(part(pair.real, pair.imag, imaginary=flag) for flag in (False, True))))
    return found if holds_tensors(z) else found.numpy()[()]


def wofz(z: Any) -> Any:
    """The Faddeeva function, exp(-z**2) erfc(-iz)."""
    from autodiff.primitives.scipy_special import normal

    return _apply(lambda *parts, **which: normal.wofz(*parts, order=0, options=(), **which), z)


def lambertw(z: Any, k: Any = 0, tol: float = 1e-8) -> Any:
    """The w with w exp(w) = z on branch `k`, which is plain whole numbers. `tol` is SciPy's."""
    from autodiff.primitives.scipy_special import lambert

    branches = clean_array(k).astype(int)

    def part(x: Node, y: Node, imaginary: bool) -> Node:
        def on(branch: int) -> Node:
            options = branch, float(tol)
            return lambert.lambertw(x, y, order=0, imaginary=imaginary, options=options)

        return for_each_integer(branches, on, x)

    return _apply(part, z)


COMPLEX_SCIPY_UFUNCS.update({"wofz": wofz, "_lambertw": lambertw})

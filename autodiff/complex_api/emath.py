"""`np.emath`: functions that turn complex where the real ones would give NaN."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.complex_api.tensors import as_complex, implements_complex
from autodiff.core.complex_parts import holds_complex
from autodiff.numpy_api.convert import as_node
from autodiff.numpy_api.registry import implements
from autodiff.tensor import wrap


def _widened(x: Any, is_outside: Callable[[Any], Any] = lambda x: x < 0) -> Any:
    """Complex if an entry is outside the real domain, or may be, since its value is unknown."""
    if holds_complex(x):
        return as_complex(x)
    node = as_node(x)
    may_be_outside = node.value is None or is_outside(node.value).any()
    return as_complex(wrap(node)) if may_be_outside else wrap(node)


def _power(x: Any, p: Any) -> Any:
    exponent = as_complex(p) if holds_complex(p) else wrap(as_node(p))
    if exponent.dtype.kind == "i" and ((known := exponent.node.value) is None or (known < 0).any()):
        exponent = exponent * 1.0
    return np.power(_widened(x), exponent)


def _register(name: str, function: Callable[..., Any]) -> None:
    original = getattr(np.emath, name)
    implements_complex(original)(implements(original)(function))


def _of_one(ufunc: np.ufunc, *domain: Callable[[Any], Any]) -> None:
    _register(ufunc.__name__, lambda x: ufunc(_widened(x, *domain)))


_ufunc: np.ufunc
for _ufunc in (np.sqrt, np.log, np.log2, np.log10):
    _of_one(_ufunc)
for _ufunc in (np.arccos, np.arcsin, np.arctanh):
    _of_one(_ufunc, lambda x: abs(x) > 1)
_register("logn", lambda n, x: np.log(_widened(x)) / np.log(_widened(n)))
_register("power", _power)

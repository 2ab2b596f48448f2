"""Conversions between plain arrays and the tensors that stand for them in a traceable function."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.complex_api.tensors import ComplexTensor, as_complex, joined
from autodiff.core import complex_parts, trees
from autodiff.core.complex_parts import holds_complex
from autodiff.numpy_api.convert import as_node, holds_tensors
from autodiff.tensor import Tensor, wrap
from autodiff.tensor.dispatch import lay_out
from autodiff.tensor.stand_ins import spacing_in

Function = Callable[..., Any]


def as_tensor(x: Any) -> Any:
    """A float array as a tensor, which can then take a tensor's entries. Anything else stays."""
    if type(x) in (np.ndarray, np.memmap) and x.dtype.kind == "c" and x.itemsize in (8, 16):
        return joined(*map(as_tensor, map(np.asarray, complex_parts.split(x))))
    is_floats = type(x) in (np.ndarray, np.memmap) and x.dtype.kind == "f" and x.itemsize in (4, 8)
    return lay_out(Tensor(x), spacing_in(x)) if is_floats else x


def stacked(x: Any) -> Any:
    """A list or a tuple that holds tensors, as one tensor. Anything else stays."""
    if not (isinstance(x, list | tuple) and holds_tensors(x)):
        return x
    return as_complex(x) if holds_complex(x) else wrap(as_node(x))


def is_constant(x: Any) -> bool:
    """Whether its value is known and has no derivative, so that plain code may have it."""
    if type(x) is ComplexTensor:
        return is_constant(x.real) and is_constant(x.imag)
    return not isinstance(x, Tensor) or not (x.node.live or x.node.scope)


def is_unknown(x: Any) -> bool:
    """Whether it is a tensor that has no value, as under `jit` and `vmap`."""
    if type(x) is ComplexTensor:
        return is_unknown(x.real) or is_unknown(x.imag)
    return isinstance(x, Tensor) and x.node.scope is not None


def all_constant(tree: Any) -> bool:
    return all(map(is_constant, trees.flatten(tree)[0]))


def plain(x: Any) -> Any:
    """A tensor's array or NumPy number. Anything else stays."""
    return x.numpy()[()] if isinstance(x, Tensor) else x

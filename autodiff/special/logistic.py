"""The logistic function."""

from __future__ import annotations

from typing import Any

from autodiff.numpy_api.convert import holds_tensors, promote
from autodiff.primitives import transcendental
from autodiff.tensor import wrap


def expit(x: Any) -> Any:
    """1 / (1 + exp(-x)). It and all its derivatives keep their relative accuracy in both tails.

    A tensor gives a tensor, and plain data gives an array.
    """
    node = transcendental.sigmoid(*promote(x, floating=True, borrow=True))
    return wrap(node) if holds_tensors(x) else node.value


sigmoid = expit

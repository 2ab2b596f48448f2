"""Tensors in, a tensor out; plain data in, an array out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.core.node import Node
from autodiff.numpy_api.convert import holds_tensors
from autodiff.tensor import wrap


def result(node: Node, operands: Sequence[Any]) -> Any:
    if holds_tensors(operands):
        return wrap(node)
    return np.require(node.value, requirements="W") if node.shape else node.value[()]

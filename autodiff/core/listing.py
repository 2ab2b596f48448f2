"""A program as text: one line for each input and operation."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from autodiff.core.node import Node, Spec

_LARGEST_SHOWN = 6
"""A constant with more entries than this is shown by its dtype and shape."""


def _spec(spec: Spec) -> str:
    return f"{spec.dtype}{list(spec.shape)}"


def _constant(node: Node) -> str:
    if node.value is None or node.size > _LARGEST_SHOWN:
        return f"constant({_spec(node.spec)})"
    return str(node.value.tolist())


def _parameter(value: Any) -> str:
    if isinstance(value, np.dtype):
        return str(value)
    return value.__name__ if hasattr(value, "__name__") else " ".join(repr(value).split())


def listing(nodes: Sequence[Node], inputs: Mapping[Node, str], seeds: Collection[Node]) -> str:
    names, numbers = dict(inputs), itertools.count(1)
    lines = []
    for node in nodes:
        arguments = [names.get(operand) or _constant(operand) for operand in node.operands]
        if node.primitive is None:
            operation = "data(default=1)" if node in seeds else "data()"
        elif node.primitive.name == "identity":
            names[node] = arguments[0]
            continue
        else:
            names[node] = f"%{next(numbers)}"
            arguments += [f"{key}={_parameter(value)}" for key, value in node.params.items()]
            operation = f"{node.primitive.name}({', '.join(arguments)})"
        specs = node.shape if node.dtype is None else [node.spec]
        lines.append(f"  {names[node]}: {', '.join(_spec(Spec(*s)) for s in specs)} = {operation}")
    return "\n".join(["program {", *lines, "}"])

"""`jit(f).to_numba`: the source of an `@njit` function that checks its arguments and runs a graph."""

from __future__ import annotations

import inspect
import itertools
import sys
import types
import uuid
from collections.abc import Iterator
from typing import Any

import numpy as np

from autodiff.compiler.inline import as_intrinsic
from autodiff.compiler.tiles import OUT_OF_MEMORY
from autodiff.core import trees
from autodiff.core.graph import Graph
from autodiff.core.node import Node
from autodiff.func.boundary import Function
from autodiff.func.calls import Call
from kernels_numba import jit


def _parameter_names(function: Function, count: int) -> list[str]:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    return (names + [f"argument_{position}" for position in range(len(names), count)])[:count]


def _paths(structure: trees.Structure, prefix: str) -> Iterator[str]:
    """An expression for each leaf of an argument."""
    if structure == trees.LEAF:
        yield prefix
    elif structure is not None:
        if not issubclass(structure[0], tuple):
            raise TypeError(
                f"to_numba got a {structure[0].__name__} for {prefix}. Pass arrays, numbers and "
                "tuples of them."
            )
        for position, part in enumerate(structure[2]):
            yield from _paths(part, f"{prefix}[{position}]")


def _nested(structure: trees.Structure, leaves: Iterator[str]) -> str:
    if structure is None or structure == trees.LEAF:
        return next(leaves) if structure else "None"
    if structure[1] is not None:
        raise TypeError("to_numba got a function that returns a dict. Return a tuple.")
    return f"({''.join(f'{_nested(part, leaves)}, ' for part in structure[2])})"


def _read(path: str, node: Node, name: str) -> list[str]:
    """Lines that check an argument and bring it to the one form that the kernel reads."""
    kind = f"_np.{node.dtype.type.__name__}".replace("_np.bool", "_np.bool_")
    message = f"{path} must have shape {node.shape}, as the example given to to_numba had."
    lines = [f"if _np.shape({path}) != {node.shape}: raise ValueError({message!r})"]
    if node.dtype.kind != "f":
        message = f"{path} must be of kind {node.dtype}, as its example was. Give a float example."
        lines.append(
            f"if _np.any(_np.asarray({path}, {kind}) != {path}): raise TypeError({message!r})"
        )
    convert = (
        f"_np.ascontiguousarray(_np.asarray({path}, {kind}))"
        if node.shape
        else f"{kind}({path} * 1)"  # the product turns a 0-d array into a number
    )
    return [*lines, f"{name} = {convert}"]


def make_dispatcher(function: Function, key: Call, graph: Graph, nesting: trees.Structure) -> Any:
    parts = key.structure[2][0][2]
    parameters, (body, program) = _parameter_names(function, len(parts)), as_intrinsic(graph)
    paths = itertools.chain(*map(_paths, parts, parameters))
    inputs = [f"_in{position}" for position in range(len(graph.inputs))]
    lines = [
        line for each in zip(paths, graph.inputs, inputs, strict=True) for line in _read(*each)
    ]
    module = types.ModuleType(f"autodiff.generated_{uuid.uuid4().hex}")
    names = vars(module)
    names.update(_np=np, _body=body)
    for place, _, value in key.statics:
        parameter, names[f"_static{place}"] = parameters[int(place)], value
        message = f"{parameter} is static, and must be {value!r}."
        lines += [f"if {parameter} != _static{place}: raise ValueError({message!r})"]
    results, arrays, scalars = [], [], itertools.count(1)
    for position, node in enumerate(graph.outputs):
        results.append(f"_out{position}" if node.shape else f"_found[{next(scalars)}]")
        if node.shape:
            arrays.append(results[-1])
            names[f"_kind{position}"] = node.dtype.type
            lines.append(f"{results[-1]} = _np.empty({node.shape}, _kind{position})")
    lines.append(f"_found = _body(({''.join(f'{name}, ' for name in inputs + arrays)}))")
    failures = {**dict(enumerate(program.machine.failures, 1)), OUT_OF_MEMORY: (MemoryError, "")}
    for status, (error, message) in failures.items():
        names[f"_error{status}"] = error
        lines.append(f"if _found[0] == {status}: raise _error{status}({message!r})")
    lines.append(f"return {_nested(nesting, iter(results))}")
    sys.modules[module.__name__] = module
    exec("\n    ".join([f"def derivative({', '.join(parameters)}):", *lines]), names)
    return jit.compile_lazily(names["derivative"])

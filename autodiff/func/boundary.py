"""Where a transform meets the user: calling their function, and handing results back."""

from __future__ import annotations

import functools
import operator
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from autodiff.core import trees
from autodiff.core.catching import run_watched
from autodiff.core.node import Node
from autodiff.core.state import setting, state
from autodiff.func.pickling import Transformed
from autodiff.numpy_api.convert import as_node
from autodiff.tensor import Tensor, wrap
from autodiff.tracing.traceable import for_transform

Function = Callable[..., Any]
Wrapper = TypeVar("Wrapper")


def accept(function: Any, transform: str) -> Function:
    """Check that `transform` was given a function, and give it in the form that runs on tensors."""
    if not callable(function):
        raise TypeError(
            f"{transform} takes a function, but got {type(function).__name__}. "
            f"Write {transform}(f), not {transform}(f(x))."
        )
    return for_transform(function)


def named_after(function: Function, wrapper: Wrapper) -> Wrapper:
    """The wrapper, made to pickle, and with the name and signature of `function`."""
    named: Any = Transformed(wrapper) if isinstance(wrapper, types.FunctionType) else wrapper
    functools.update_wrapper(named, function, updated=())
    return named


def call(function: Function, *args: Any, **kwargs: Any) -> Any:
    """Run the user's function inside a transform."""
    with setting(recording=True, depth=state.depth + 1):
        return run_watched(function, *args, **kwargs)


def positions(numbers: Any, what: str) -> tuple[int, ...]:
    """An option such as `argnums`, which is an int or several, as a tuple."""
    try:
        listed = numbers if isinstance(numbers, Iterable) else [numbers]
        return tuple(map(operator.index, listed))
    except TypeError:
        raise TypeError(f"{what} must be an int or a tuple of ints, not {numbers!r}.") from None


def resolve(numbers: Sequence[int], count: int, what: str) -> list[int]:
    """The positions counted from 0, after a check that a call with `count` arguments has them."""
    if any(not -count <= number < count for number in numbers):
        raise TypeError(
            f"{what}={tuple(numbers)} names an argument that is missing: the call has {count} "
            f"positional arguments. Pass it by position, or change {what}."
        )
    resolved = [number % count for number in numbers]
    if len(set(resolved)) < len(resolved):
        raise ValueError(f"{what}={tuple(numbers)} names an argument twice; list each once.")
    return resolved


def result_nodes(result: Any, transform: str) -> tuple[list[Node], trees.Structure]:
    """The nodes of what a user's function returned, and its structure."""
    leaves, structure = trees.flatten_results(result)
    if not all(type(leaf) is Tensor for leaf in leaves):
        leaves, structure = trees.flatten_results(trees.in_parts(result))
    for leaf in leaves:
        if not isinstance(leaf, Tensor | np.ndarray | np.generic | int | float):
            raise TypeError(
                f"The function given to {transform} returned a {type(leaf).__name__}. Return "
                "arrays or numbers, or tuples, lists, dicts and dataclasses of them."
            )
    nodes = list(map(as_node, leaves))
    for node in nodes:
        if node.scope is not None:
            node.scope.check_open()
    return nodes, structure


def holds_tensor(tree: Any) -> bool:
    return any(isinstance(leaf, Tensor) for leaf in trees.flatten(tree)[0])


def deliver(nodes: Sequence[Node], tensors: bool) -> list[Any]:
    """A transform's results for the user: fresh arrays, or tensors if `tensors` is set.

    They are tensors too inside another transform, and whenever they are live or have no value.
    """
    if tensors or state.depth or any(node.live or node.scope for node in nodes):
        return [wrap(node) for node in nodes]
    return [node.value.copy() if node.shape else node.value[()] for node in nodes]


def as_pair(answer: Any, who: str, pair: str) -> Sequence[Any]:
    """What a user's function returned, if that is two things. The texts are for the error."""
    if not (isinstance(answer, tuple | list) and len(answer) == 2):
        found = trees.describe(trees.flatten(answer)[1])
        raise TypeError(f"{who} must return a pair, {pair}, but it returned {found}.")
    return answer

"""Lets plain `pickle` send transformed functions, with the lambdas and closures inside them.

A pickle is for another process of the same release. A compiled function travels without its traces,
so its copy checks that it captures the same values as the original did.
"""

from __future__ import annotations

import copy
import copyreg
import pickle
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from autodiff.compiler.passes.simplify import compact
from autodiff.core import trees
from autodiff.core.graph import Graph
from autodiff.core.user_code import Bindable
from kernels_numba import internals

_ROUNDINGS = 64
"""A constant that is computed while tracing may round differently on another processor."""


class Portable(Bindable):
    """Binds as a method, as a function does, and pickles with all that it refers to."""

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (self._pickled(),)

    def _pickled(self) -> bytes:
        return internals.pickle_by_value(self, _reduce_within)

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state)

    def __deepcopy__(self, memo: dict[int, Any]) -> Portable:
        twin = memo[id(self)] = object.__new__(type(self))
        twin.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return twin


def _reduce_within(thing: Any) -> Any:
    """One pickle holds all the functions inside another, so they may refer to each other."""
    if not isinstance(thing, Portable):
        return None
    return copyreg.__newobj__, (type(thing),), thing.__getstate__()  # type: ignore[attr-defined]


class Transformed(Portable):
    """Wraps the closure that a transform returns, since `pickle` cannot find that by name."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<transformed {getattr(self, '__wrapped__', self.function)!r}>"


def frozen_in(graph: Graph) -> Iterator[Any]:
    """The constants, operations and parameters of a graph, by which two traces are compared."""
    yield from (compact(node.value) for node in graph.captured)
    for node in graph.nodes:
        yield node.primitive.name
        for param in trees.flatten(dict(node.params))[0]:
            if isinstance(param, Graph):
                yield from frozen_in(param)
            elif isinstance(param, int | float | slice | range):
                yield repr(param)


def require_frozen(graph: Graph, original: list[Any], name: str) -> None:
    """Raise unless a copy's `graph` agrees with the `frozen_in` of its original's."""
    found = list(frozen_in(graph))
    if len(found) != len(original) or not all(map(_agree, found, original)):
        raise RuntimeError(
            f"This copy of jit({name}) captures other values than its original froze: they have "
            "changed since, or differ in this process. Pass them as arguments, or apply jit again "
            "after changing them."
        )


def _agree(first: Any, second: Any) -> bool:
    if isinstance(first, str) or isinstance(second, str):
        return type(first) is type(second) and first == second
    if (first.shape, first.dtype) != (second.shape, second.dtype) or first.dtype.kind != "f":
        return np.array_equal(first, second)
    return np.allclose(first, second, _ROUNDINGS * np.finfo(first.dtype).eps, 0, equal_nan=True)

"""`traceable`, which puts the converted names and the exploration of paths together."""

from __future__ import annotations

import functools
import operator
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.core import trees
from autodiff.core.catching import run_watched
from autodiff.core.errors import TraceError
from autodiff.core.methods import Bindable
from autodiff.core.node import Node
from autodiff.core.state import state
from autodiff.numpy_api.convert import as_node
from autodiff.tensor import Tensor, wrap
from autodiff.tensor.contents import branching
from autodiff.tracing.origins import is_dispatcher
from autodiff.tracing.paths import Explorer, StartOver
from autodiff.tracing.rebinding import Converter
from autodiff.tracing.state import Ledger

Function = Callable[..., Any]


class Traceable(Bindable):
    """What `traceable` returns."""

    def __init__(self, source: Function, max_paths: int) -> None:
        functools.update_wrapper(self, source, updated=())
        self.source, self.max_paths = source, max_paths

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        leaves = trees.flatten((args, kwargs))[0]
        if not (state.depth or any(isinstance(leaf, Tensor) for leaf in leaves)):
            try:
                return run_watched(self.source, *args, **kwargs)
            except TraceError:  # it has captured a tensor
                pass
        explorer = Explorer(self.max_paths)
        while True:
            try:
                return self._explore(explorer, args, kwargs)
            except StartOver:
                explorer.ledger.restore()

    def _explore(self, explorer: Explorer, args: Any, kwargs: dict[str, Any]) -> Any:
        edited: dict[Tensor, Node] = {}

        def run() -> tuple[Any, dict[int, Tensor]]:
            ledger = explorer.ledger = Ledger()
            convert = Converter(ledger, explorer)
            try:
                result = convert(self.source)(*convert(args), **convert(kwargs))
            finally:
                convert.publish()
            convert.require_delivered((args, kwargs), result)
            if explorer.branched and ledger.stored_tensors():
                ledger.restore()
                raise TraceError(
                    "A traceable function that branches on an unknown value has stored a tensor in "
                    "an attribute, a global or a container of its caller's, which can hold only "
                    "one path's value. Return the tensor instead, or select with np.where."
                )
            edited.update(ledger.edited())
            return _lists_as_arrays(result), {id(x): wrap(x.node) for x, _ in ledger.edited()}

        def undo() -> None:
            explorer.ledger.restore()

        outcomes = explorer.explore(run, undo)
        if len(outcomes) == 1:
            return outcomes[0].result[0]
        explorer.require_repeatable(run, undo, outcomes)
        # What was written to the caller's tensors is merged like one more result.
        for position, outcome in enumerate(outcomes):
            if outcome.error is None:
                result, written = outcome.result
                contents = [written.get(id(x), wrap(before)) for x, before in edited.items()]
                outcomes[position] = outcome._replace(result=(result, contents))
        result, contents = explorer.merge(outcomes, (args, kwargs))
        for tensor, content in zip(edited, contents, strict=True):
            tensor[...] = content
        return result


def _lists_as_arrays(result: Any) -> Any:
    """A list of numbers, or of arrays of one shape, is an array to SciPy, and so to us."""
    if type(result) is tuple:
        return tuple(map(_lists_as_arrays, result))
    if type(result) is not list or not result:
        return result
    entries = list(map(_lists_as_arrays, result))
    numeric = all(isinstance(x, Tensor | np.ndarray | np.generic | int | float) for x in entries)
    return wrap(as_node(entries)) if numeric and len(set(map(np.shape, entries))) == 1 else entries


def traceable(f: Function, *, max_paths: int = 64) -> Function:
    """`f`, able to run on tensors although it was written for plain arrays or for Numba.

    Where an `if` depends on a value that is unknown, as under `vmap` and `jit`, `f` is run once for
    each path, up to `max_paths` of them, and the results are merged.
    """
    if not callable(f):
        raise TypeError(f"traceable takes a function, but got {type(f).__name__}.")
    if isinstance(max_paths, bool) or not hasattr(max_paths, "__index__"):
        raise TypeError(f"max_paths must be an integer, not {max_paths!r}.")
    if max_paths < 1:
        raise ValueError(f"max_paths is {max_paths}; pass 1 or more.")
    return Traceable(f.source if isinstance(f, Traceable) else f, operator.index(max_paths))


def for_transform(function: Function) -> Function:
    """Numba's functions are made traceable unasked, and so is any inside a traceable function."""
    inner = function
    while isinstance(inner, functools.partial | types.MethodType):
        inner = inner.func if isinstance(inner, functools.partial) else inner.__func__
    inside = branching.decide is not None and isinstance(inner, types.FunctionType)
    return traceable(function) if inside or is_dispatcher(inner) else function

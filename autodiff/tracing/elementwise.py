"""A function of numbers as one of arrays, which is what `@vectorize` makes of it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.core import trees
from autodiff.core.errors import UnsupportedError
from autodiff.core.graph import Graph
from autodiff.core.node import Scope
from autodiff.core.state import setting, state
from autodiff.numpy_api.convert import as_node, astype, is_weak
from autodiff.primitives.elementwise import common_shape
from autodiff.primitives.structure import broadcast, reshape
from autodiff.tensor import wrap
from autodiff.tensor.dispatch import follow_order
from autodiff.tracing.njit.numbers import cast
from autodiff.tracing.njit.running import running
from autodiff.tracing.paths.explorer import Explorer
from autodiff.transforms.batching import map_graph


def _map(function: Callable[..., Any], args: Sequence[Any], explorer: Explorer) -> Any:
    """`function` of each entry of the broadcast arguments. It is traced once, and batched."""
    nodes = list(map(as_node, args))
    shape = common_shape(*(node.shape for node in nodes))
    if not shape:
        return function(*args)
    columns = {at: broadcast(node, shape) for at, node in enumerate(nodes) if node.shape}
    with Scope("a vectorised function") as scope, setting(recording=True, depth=state.depth + 1):
        inputs = {at: scope.input((), x.dtype, x.live) for at, x in columns.items()}
        entries = [wrap(inputs[at]) if at in inputs else x for at, x in enumerate(args)]
        result = explorer.merge(explorer.explore(lambda: function(*entries), lambda: None))
        leaves, nesting = trees.flatten(result)
        graph = Graph(list(inputs.values()), list(map(as_node, leaves)))
    flat = [reshape(column, (column.size,)) for column in columns.values()]
    results = map_graph(graph, flat, flat[0].size)
    spaced = [follow_order(wrap(reshape(y, shape)), _any_ufunc, args, {}) for y in results]
    return trees.unflatten(nesting, spaced)


def _any_ufunc(*operands: Any) -> np.ndarray:
    """A result that is laid out as that of every ufunc."""
    return np.nditer(
        [*operands, None], ["zerosize_ok"], op_dtypes=[None] * len(operands) + [float]
    ).operands[-1]


def _loop(compiled: Any, args: Sequence[Any]) -> tuple[np.dtype, ...]:
    """The dtypes of the arguments and the result in the ufunc's matching loop, if any."""

    def kind(x: Any) -> Any:
        dtype = x.dtype if hasattr(x, "dtype") else as_node(x).dtype
        is_python = is_weak(x) and not running.call
        return {"f": float, "i": int}.get(dtype.kind, dtype) if is_python else dtype

    try:
        return compiled.resolve_dtypes((*map(kind, args), None)) if compiled else ()
    except TypeError:  # Numba would compile one for these very types
        return ()


def like_numba(
    function: Callable[..., Any], explorer: Explorer, compiled: Any = None
) -> Callable[..., Any]:
    """What `numba.vectorize` makes of a function: a ufunc, which takes `out` after its inputs.

    If a loop of the ufunc `compiled` fits the arguments, they and the result get its types.
    """
    count = inspect.unwrap(function).__code__.co_argcount

    def ufunc(*args: Any, out: Any = None) -> Any:
        if len(args) == count + 1:
            out, args = args[-1], args[:-1]
        loop = _loop(compiled, args)
        result = _map(function, list(map(cast, args, loop)) if loop else args, explorer)
        result = cast(result, loop[-1]) if loop else result
        if out is None:
            return result
        out[...] = result
        return out

    return ufunc


def like_numpy(
    function: Callable[..., Any], options: np.vectorize, explorer: Explorer
) -> Callable[..., Any]:
    """What `np.vectorize` makes of a function."""

    def vectorized(*args: Any, **kwargs: Any) -> Any:
        if options.signature is not None:
            raise UnsupportedError("np.vectorize takes no signature= here. Use autodiff.func.vmap.")
        given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
        keys = [key for key in given if key not in options.excluded]

        def of_entries(*entries: Any) -> Any:
            values = given | dict(zip(keys, entries, strict=True))
            positional = [values.pop(at) for at in range(len(args))]
            return function(*positional, **values)

        result = _map(of_entries, [given[key] for key in keys], explorer)
        if options.otypes is None:
            return result
        parts = result if isinstance(result, tuple) else (result,)
        typed = [wrap(astype(x, kind)) for x, kind in zip(parts, options.otypes, strict=True)]
        return tuple(typed) if isinstance(result, tuple) else typed[0]

    return vectorized

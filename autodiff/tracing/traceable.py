"""`traceable`, which puts the converted names and the exploration of paths together."""

from __future__ import annotations

import functools
import operator
import types
import warnings
from typing import Any

import numpy as np

from autodiff.core import trees
from autodiff.core.catching import run_watched
from autodiff.core.errors import TraceError, UnsupportedError, user_stacklevel
from autodiff.core.node import Node, next_serial
from autodiff.core.state import setting, state
from autodiff.core.user_code import Bindable
from autodiff.numpy_api.convert import as_node
from autodiff.tensor import Tensor, wrap
from autodiff.tracing.capture.aliases import storage_of
from autodiff.tracing.capture.attempts import Attempts, Strategy, TooLongError, attempting
from autodiff.tracing.compiled_calls import call_compiled
from autodiff.tracing.constants import Function, is_unknown
from autodiff.tracing.origins import is_dispatcher
from autodiff.tracing.paths import holders
from autodiff.tracing.paths.explorer import Explorer, StartOver
from autodiff.tracing.paths.ledger import Ledger
from autodiff.tracing.rebinding import Converter, called_by_transform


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
        is_traced = bool(state.scopes) or any(map(is_unknown, leaves))
        if is_traced:
            return self._attempt(args, kwargs, Strategy.TRACED)
        try:
            return self._attempt(args, kwargs, Strategy.MAY_COMPILE)
        except TooLongError:
            pass
        try:
            return call_compiled(
                functools.partial(self._attempt, strategy=Strategy.COMPILING), args, kwargs
            )
        except (TraceError, UnsupportedError) as error:
            message = f"A long @njit loop runs uncompiled, which is slow: {error}"
            warnings.warn(message, RuntimeWarning, user_stacklevel())
        return self._attempt(args, kwargs, Strategy.EAGER)

    def _attempt(self, args: Any, kwargs: dict[str, Any], strategy: Strategy) -> Any:
        """Call the function, and start over until its loops and branches are settled."""
        explorer = Explorer(self.max_paths)
        attempts = Attempts(explorer, strategy)
        while True:
            try:
                with attempting(attempts):
                    result = self._explore(attempts, args, kwargs)
            except StartOver as signal:
                explorer.ledger.restore()
                if isinstance(signal, TooLongError):
                    raise
            except Exception as error:
                if not attempts.retreat(error):
                    for note in attempts.notes() if isinstance(error, TraceError) else ():
                        error.add_note(note)
                    raise
                explorer.ledger.restore()
            else:
                attempts.warn()
                return result

    def _explore(self, attempts: Attempts, args: Any, kwargs: dict[str, Any]) -> Any:
        """Run the function once for each path that is not captured, and merge the results."""
        explorer, since = attempts.explorer, next_serial()
        edited: dict[Tensor, Node] = {}

        def run() -> tuple[Any, dict[int, Tensor]]:
            ledger = explorer.ledger = Ledger()
            convert = Converter(ledger, attempts)
            try:
                with setting(convert_class=convert):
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
            if any(holders.differs(*pair) for pair in attempts.rows):
                raise TraceError(
                    "A traceable function changed a list that it had picked from another by an "
                    "unknown index. Keep the table in a NumPy array."
                )
            if attempts.used:
                _settle(attempts, result, since)
            edited.update(ledger.edited())
            return _lists_as_arrays(result), {id(x): wrap(x.node) for x, _ in ledger.edited()}

        def undo() -> None:
            explorer.ledger.restore()

        outcomes = explorer.explore(run, undo)
        if len(outcomes) == 1:
            return outcomes[0].result[0]
        explorer.require_repeatable(run, undo, outcomes)
        returns_numbers = any(x.error is None and x.result[0] is not None for x in outcomes)
        # What was written to the caller's tensors is merged like one more result.
        for position, outcome in enumerate(outcomes):
            if outcome.error is None and outcome.result[0] is None and returns_numbers:
                message = f"{outcome.decisions[-1].line}: on this path the function returns None."
                outcomes[position] = outcome._replace(error=TypeError(message))
            elif outcome.error is None:
                result, written = outcome.result
                contents = [written.get(id(x), wrap(before)) for x, before in edited.items()]
                outcomes[position] = outcome._replace(result=(result, contents))
        result, contents = explorer.merge(outcomes, (args, kwargs))
        for tensor, content in zip(edited, contents, strict=True):
            tensor[...] = content
        return result


def _settle(attempts: Attempts, result: Any, since: int) -> None:
    """Guard what captured branches left in the results, and see that none of those is spoilt."""
    ledger, share = attempts.explorer.ledger, attempts.explorer.share
    results = [x for x in trees.flatten(result)[0] if isinstance(x, Tensor)]
    edited = [tensor for tensor, _ in ledger.edited()]
    with setting(recording=True):
        scalars = [x for x in results if x._link is None]
        storages = [*filter(None, map(storage_of, [x for x in results if x._link] + edited))]
        nodes = share.each([x.node for x in scalars] + [storage.read() for storage in storages])
    for tensor, node in zip(scalars, nodes, strict=False):
        tensor._node = node if tensor.node.serial > since else tensor.node
    for storage, node in zip(storages, nodes[len(scalars) :], strict=True):
        if storage.node.serial > since:
            storage.reset(node)
    for tensor in results if called_by_transform() else results + edited:
        if tensor.node.scope is not None:
            tensor.node.scope.check_open()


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

    Where values are unknown, as under `vmap` and `jit`, its branches and its long loops are
    captured. For a branch that cannot be, `f` is run once for each path, up to `max_paths`.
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
    inside = state.decide is not None and isinstance(inner, types.FunctionType)
    return traceable(function) if inside or is_dispatcher(inner) else function

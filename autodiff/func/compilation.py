"""`jit`: trace a function once for each kind of arguments, and run it compiled."""

from __future__ import annotations

import functools
import pickle
import time
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from autodiff.compiler import compile_graph, compile_mapped
from autodiff.compiler.description import Kernel, Unfused, describe
from autodiff.core import trees
from autodiff.core.graph import Graph
from autodiff.core.node import Node, Scope, Spec, constant
from autodiff.core.primitive import stop
from autodiff.core.state import setting, state
from autodiff.func.boundary import Function, accept, call, named_after, positions, result_nodes
from autodiff.func.calls import Call, Statics
from autodiff.func.chunks import is_dask_array, map_chunks
from autodiff.func.dispatchers import make_dispatcher
from autodiff.func.mapping import Mapped
from autodiff.func.recompiling import Watch, name_of
from autodiff.func.reports import Report
from autodiff.numpy_api.convert import as_node, clean_array
from autodiff.primitives.structure import without
from autodiff.tensor import Tensor, is_weak, wrap
from kernels_numba import internals

_MOST_TRACES = 256
_NUMBERS = {float: np.float64, int: np.int64, bool: np.bool_, np.float64: np.float64}


class Trace(NamedTuple):
    graph: Graph
    nesting: trees.Structure
    meets_live: bool
    seconds: float


class Executable(NamedTuple):
    run: Any
    nesting: trees.Structure
    trace: Trace
    seconds: float


def _compile(compiler: Callable[..., Any], trace: Trace, *axes: Any) -> Executable | None:
    started = time.perf_counter()
    run = compiler(trace.graph, *axes)
    return run and Executable(run, trace.nesting, trace, time.perf_counter() - started)


def _remember(cache: dict[Any, Any], key: Any, value: Any) -> None:
    if len(cache) >= _MOST_TRACES:
        cache.pop(next(iter(cache.copy())), None)
    cache[key] = value


class Compiled:
    """What `jit` returns."""

    def __init__(self, function: Function, statics: Statics) -> None:
        self.function, self._statics, self._watch = function, statics, Watch(function)
        self._executables: dict[Any, Executable | None] = {}
        self._shortcuts: dict[Any, Executable] = {}

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Bare arrays and numbers, as a solver's callback gets them, skip all the handling below.
        key: Any = []
        values = []
        for arg in args:
            kind = type(arg)
            if kind is np.ndarray:
                key += (arg.shape, arg.dtype)
                values.append(arg)
            elif kind in _NUMBERS:
                key.append(kind)
                values.append(_NUMBERS[kind](arg))
            else:
                return self._call_in_full(args, kwargs, None)
        if kwargs or state.depth:
            return self._call_in_full(args, kwargs, None)
        key = tuple(key)
        executable = self._shortcuts.get(key)
        if executable is None:
            return self._call_in_full(args, kwargs, key)
        results = executable.run(*values)
        nesting = executable.nesting
        return results[0] if nesting is trees.LEAF else trees.unflatten(nesting, results)

    def _call_in_full(self, args: Sequence[Any], kwargs: dict[str, Any], shortcut: Any) -> Any:
        leaves, structure, statics = self._statics.split(args, kwargs)
        if any(map(is_dask_array, leaves)):
            return map_chunks(self, self.function, args, kwargs)
        weak = tuple(map(is_weak, leaves))
        nodes = [leaf.node for leaf in leaves if isinstance(leaf, Tensor)]
        if _is_differentiated(nodes):
            return self._replay(leaves, structure, statics, weak)
        values = [
            leaf.node.value if isinstance(leaf, Tensor) else clean_array(leaf) for leaf in leaves
        ]
        key = Call(structure, statics, tuple(Spec(each.shape, each.dtype) for each in values), weak)
        executable = self._executables.get(key) or self._prepare(key)
        if isinstance(executable, Trace):
            return _replay(executable, leaves)
        pairs = zip(leaves, values, strict=True)
        if (
            shortcut
            and not (statics or executable.trace.meets_live)
            and all(getattr(x, "dtype", v.dtype) == v.dtype for x, v in pairs)
        ):
            _remember(self._shortcuts, shortcut, executable)
        results = executable.run(*values)
        return trees.unflatten(
            executable.nesting, [wrap(constant(each)) for each in results] if nodes else results
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """The function travels, and its traces do not: each process makes or recalls its own."""
        return _restore, (internals.pickle_by_value((self.function, self._statics)),)

    def to_numba(self, *example_args: Any) -> Any:
        """This function as a Numba dispatcher, for arguments with the examples' shapes."""
        leaves, structure, statics = self._statics.split(example_args, {})
        specs = tuple(Spec(x.shape, x.dtype) for x in map(clean_array, leaves))
        key = Call(structure, statics, specs, tuple(map(is_weak, leaves)))
        with setting(compiling=True):
            trace = self.trace(key)
        if trace.meets_live or any(node.scope for node in trace.graph.captured):
            raise TypeError(
                "to_numba got a function that captures a tensor which needs a gradient or has no "
                "value. Capture its .numpy(), or pass it as an argument."
            )
        return make_dispatcher(self.function, key, trace.graph, trace.nesting)

    def explain(self, /, *args: Any, **kwargs: Any) -> Report:
        """What `jit` makes of these arguments. It compiles as a call does, but runs nothing."""
        leaves, structure, statics = self._statics.split(args, kwargs)
        nodes = list(map(as_node, leaves))
        key = Call(structure, statics, tuple(x.spec for x in nodes), tuple(map(is_weak, leaves)))
        found: Executable | Trace
        if _is_differentiated(nodes):
            found = self.trace(key, [node.live for node in nodes])
        else:
            found = self._executables.get(key) or self._prepare(key)
        title = f"jit({name_of(self.function)})"
        if isinstance(found, Trace):
            title += (
                " is not compiled here: it is inside a transform, or meets a tensor that needs a "
                "gradient. Apply jit outside the derivative."
            )
            return Report(title, found.graph, [], [], found.seconds, 0.0)
        parts = list(describe(found.run))
        kernels = [part for part in parts if isinstance(part, Kernel)]
        unfused = [part for part in parts if isinstance(part, Unfused)]
        if kernels and kernels[0].rows is None:
            title += ", traced on one sample"
        trace = found.trace
        return Report(title, trace.graph, kernels, unfused, trace.seconds, found.seconds)

    def _prepare(self, key: Call) -> Executable | Trace:
        """A trace comes back if it has to be replayed, so that a derivative can pass through it."""
        sample, axes = self._sample(key)
        executable = self._compile_per_sample(sample, axes) if axes else None
        if executable is None:
            trace = self.trace(key)
            if any(node.scope for node in trace.graph.captured) or (
                trace.meets_live and state.recording
            ):
                return trace
            executable = _compile(compile_graph, trace)
            assert executable is not None
            if not trace.meets_live:
                _remember(self._executables, key, executable)
                self._watch.note(sample, trace.graph)
        return executable

    def trace(self, key: Call, live: Iterable[bool] = (), function: Any = None) -> Trace:
        started = time.perf_counter()
        flags = list(live) or [False] * len(key.specs)
        compiling = state.compiling or not (state.depth or any(flags))
        with Scope("jit") as scope, setting(compiling=compiling):
            inputs = [scope.input(*spec, flag) for spec, flag in zip(key.specs, flags, strict=True)]
            traced, kwargs = trees.unflatten(key.structure, map(wrap, inputs, key.weak))
            statics = {place: value for place, _, value in key.statics}
            args = [statics.pop(at, arg) for at, arg in enumerate(traced)]
            result = call(function or self.function, *args, **{**kwargs, **statics})
            outputs, nesting = result_nodes(result, "jit")
            graph = Graph(inputs, outputs)
        return Trace(graph, nesting, graph.captures_live(scope), time.perf_counter() - started)

    def _replay(self, leaves: list[Any], structure: Any, statics: Any, weak: Any) -> Any:
        nodes = list(map(as_node, leaves))
        key = Call(structure, statics, tuple(node.spec for node in nodes), weak)
        return _replay(self.trace(key, [node.live for node in nodes]), nodes)

    def _sample(self, key: Call) -> tuple[Call, list[Any]]:
        """Under `vmap`, the call for one sample and the mapped axes. Otherwise the call itself."""
        mapped = self.function
        if not isinstance(mapped, Mapped) or not all(
            isinstance(place, int)
            and isinstance(mapped.in_axes, tuple)
            and mapped.in_axes[place : place + 1] == (None,)
            for place, _, _ in key.statics
        ):
            return key, []
        given = mapped.given_axes(key.structure)
        axes, _ = mapped.input_axes(given, [spec.shape for spec in key.specs])
        pairs = zip(key.specs, axes, strict=True)
        sample = key._replace(specs=tuple(Spec(without(s.shape, [at]), s.dtype) for s, at in pairs))
        return sample, axes if mapped.size is None else []

    def _compile_per_sample(self, sample: Call, axes: Sequence[Any]) -> Executable | None:
        """For `jit(vmap(f))`, one trace and one kernel serve every batch size."""
        mapped, key = self.function, (sample, "sample")
        assert isinstance(mapped, Mapped)
        if key not in self._executables:
            trace = self.trace(sample, function=mapped.function)
            if trace.meets_live or any(node.scope for node in trace.graph.captured):
                return None
            out_axes = mapped.output_axes(trace.nesting, trace.graph.outputs)
            found = None if None in out_axes else _compile(compile_mapped, trace, axes, out_axes)
            _remember(self._executables, key, found)
            self._watch.note(sample, trace.graph)
        return self._executables.get(key)


@functools.lru_cache(maxsize=64)
def _restore(pickled: bytes) -> Compiled:
    """One object for all copies in a process, so that a worker traces once for all its tasks."""
    function, statics = pickle.loads(pickled)
    return named_after(function, Compiled(function, statics))


def _is_differentiated(nodes: Iterable[Node]) -> bool:
    return bool(state.depth) or any(x.scope or (x.live and state.recording) for x in nodes)


def _replay(trace: Trace, leaves: Sequence[Any]) -> Any:
    nodes = list(map(as_node, leaves))
    results = trace.graph(*nodes)
    if not (state.recording and (trace.meets_live or any(node.live for node in nodes))):
        results = list(map(stop, results))
    return trees.unflatten(trace.nesting, map(wrap, results))


def jit(
    fun: Function,
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Sequence[str] = (),
) -> Compiled:
    """`fun`, compiled at its first call with each combination of shapes and dtypes.

    Static arguments reach `fun` as they are, and each new value compiles again. Plain values that
    `fun` captures are frozen at the first call.
    """
    function = accept(fun, "jit")
    names = [static_argnames] if isinstance(static_argnames, str) else list(static_argnames)
    statics = Statics(function, positions(static_argnums, "static_argnums"), names)
    return named_after(fun, Compiled(function, statics))

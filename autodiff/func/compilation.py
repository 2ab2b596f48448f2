"""`jit`: trace a function once for each kind of arguments, and run it compiled."""

from __future__ import annotations

import inspect
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from autodiff.compiler import compile_graph, compile_mapped
from autodiff.core import trees
from autodiff.core.graph import Graph
from autodiff.core.node import Scope, Spec, constant
from autodiff.core.primitive import stop
from autodiff.core.state import setting, state
from autodiff.func.boundary import Function, accept, call, named_after, positions, result_nodes
from autodiff.func.mapping import Mapped
from autodiff.numpy_api.convert import as_node, clean_array
from autodiff.primitives.structure import without
from autodiff.tensor import Tensor, is_weak, wrap

_MOST_TRACES = 256
_NUMBERS = {float: np.float64, int: np.int64, bool: np.bool_, np.float64: np.float64}


class Call(NamedTuple):
    """A call's arguments, apart from the values of the traced ones. It keys the traces."""

    structure: trees.Structure
    statics: tuple[tuple[int | str, type, Any], ...]
    specs: tuple[Spec, ...]
    weak: tuple[bool, ...]


class Trace(NamedTuple):
    graph: Graph
    nesting: trees.Structure
    meets_live: bool


class Executable(NamedTuple):
    run: Callable[..., list[Any]]
    nesting: trees.Structure


def _remember(cache: dict[Any, Any], key: Any, value: Any) -> None:
    if len(cache) >= _MOST_TRACES:
        cache.pop(next(iter(cache.copy())), None)
    cache[key] = value


class Compiled:
    """What `jit` returns."""

    def __init__(self, function: Function, numbers: Sequence[int], names: Sequence[str]) -> None:
        self.function = function
        self._static_numbers, self._static_names = numbers, names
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
        leaves, structure, statics = self._split(args, kwargs)
        weak = tuple(map(is_weak, leaves))
        nodes = [leaf.node for leaf in leaves if isinstance(leaf, Tensor)]
        if state.depth or any(node.scope or (node.live and state.recording) for node in nodes):
            return self._replay(leaves, structure, statics, weak)
        values = [
            leaf.node.value if isinstance(leaf, Tensor) else clean_array(leaf) for leaf in leaves
        ]
        key = Call(structure, statics, tuple(Spec(each.shape, each.dtype) for each in values), weak)
        executable = self._executables.get(key) or self._compile_per_sample(key)
        if executable is None:
            trace = self.trace(key)
            if any(node.scope for node in trace.graph.captured) or (
                trace.meets_live and state.recording
            ):
                return _replay(trace, leaves)
            executable = Executable(compile_graph(trace.graph), trace.nesting)
            if trace.meets_live:
                shortcut = None
            else:
                _remember(self._executables, key, executable)
        pairs = zip(leaves, values, strict=True)
        if (
            shortcut
            and not statics
            and all(getattr(x, "dtype", v.dtype) == v.dtype for x, v in pairs)
        ):
            _remember(self._shortcuts, shortcut, executable)
        results = executable.run(*values)
        return trees.unflatten(
            executable.nesting, [wrap(constant(each)) for each in results] if nodes else results
        )

    def _split(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[list[Any], Any, Any]:
        """The traced leaves, their nesting with None for each static argument, and the statics."""
        count = len(args)
        numbers = {number % count for number in self._static_numbers if -count <= number < count}
        statics: list[Any] = [(number, args[number]) for number in sorted(numbers)]
        statics += [(name, kwargs[name]) for name in self._static_names if name in kwargs]
        for place, value in statics:
            try:
                hash(value)
            except TypeError:
                raise TypeError(
                    f"Static argument {place!r} is a {type(value).__name__}, which cannot be "
                    "hashed. Pass a tuple, or do not make it static."
                ) from None
        traced = tuple(None if at in numbers else arg for at, arg in enumerate(args))
        named = {name: None if name in self._static_names else kwargs[name] for name in kwargs}
        leaves, structure = trees.flatten((traced, named))
        for leaf in leaves:
            if not (hasattr(leaf, "__array__") or isinstance(leaf, int | float | complex)):
                raise TypeError(
                    f"jit traces arrays and numbers, but got a {type(leaf).__name__}. "
                    "Name that argument in static_argnums."
                )
        return leaves, structure, tuple((place, type(value), value) for place, value in statics)

    def trace(self, key: Call, live: Iterable[bool] = (), function: Any = None) -> Trace:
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
        return Trace(graph, nesting, graph.captures_live(scope))

    def _replay(self, leaves: list[Any], structure: Any, statics: Any, weak: Any) -> Any:
        nodes = list(map(as_node, leaves))
        key = Call(structure, statics, tuple(node.spec for node in nodes), weak)
        return _replay(self.trace(key, [node.live for node in nodes]), nodes)

    def _compile_per_sample(self, key: Call) -> Executable | None:
        """For `jit(vmap(f))`, one trace and one kernel serve every batch size."""
        mapped = self.function
        if not isinstance(mapped, Mapped) or mapped.size is not None:
            return None
        if not all(
            isinstance(place, int)
            and isinstance(mapped.in_axes, tuple)
            and mapped.in_axes[place : place + 1] == (None,)
            for place, _, _ in key.statics
        ):
            return None
        given = mapped.given_axes(key.structure)
        axes, _ = mapped.input_axes(given, [spec.shape for spec in key.specs])
        pairs = zip(key.specs, axes, strict=True)
        sample = key._replace(specs=tuple(Spec(without(s.shape, [at]), s.dtype) for s, at in pairs))
        if (sample, "sample") not in self._executables:
            trace = self.trace(sample, function=mapped.function)
            if trace.meets_live or any(node.scope for node in trace.graph.captured):
                return None
            out_axes = mapped.output_axes(trace.nesting, trace.graph.outputs)
            run = None if None in out_axes else compile_mapped(trace.graph, axes, out_axes)
            _remember(self._executables, (sample, "sample"), run and Executable(run, trace.nesting))
        return self._executables.get((sample, "sample"))


def _replay(trace: Trace, leaves: Sequence[Any]) -> Any:
    nodes = list(map(as_node, leaves))
    results = trace.graph(*nodes)
    if not (state.recording and (trace.meets_live or any(node.live for node in nodes))):
        results = list(map(stop, results))
    return trees.unflatten(trace.nesting, map(wrap, results))


def _static_parameters(
    function: Function, numbers: Sequence[int], names: Sequence[str]
) -> tuple[list[int], list[str]]:
    """A static parameter is static whether it is passed by position or by name."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return list(numbers), list(names)
    both = [
        (at, parameter.name)
        for at, parameter in enumerate(parameters)
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD
        and (at in numbers or parameter.name in names)
    ]
    return sorted({*numbers, *(at for at, _ in both)}), sorted({*names, *(n for _, n in both)})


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
    statics = _static_parameters(function, positions(static_argnums, "static_argnums"), names)
    return named_after(fun, Compiled(function, *statics))

"""`jit`: trace a function once for each kind of arguments, and run it compiled."""

from __future__ import annotations

import functools
import hashlib
import itertools
import os
import pickle
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from autodiff.compiler.pipeline import compile_graph, compile_mapped
from autodiff.compiler.runtime.description import describe
from autodiff.core import trees
from autodiff.core.arrays import clean_array
from autodiff.core.caches import BoundedDict
from autodiff.core.graph import Graph
from autodiff.core.node import Node, Scope, Spec, constant
from autodiff.core.orders import orders
from autodiff.core.primitive import stopped_unless
from autodiff.core.state import setting, state
from autodiff.func.boundary import Function, accept, call, named_after, positions, result_nodes
from autodiff.func.compiled.dask_arrays import is_dask_array, map_chunks
from autodiff.func.compiled.recompiling import Watch, name_of
from autodiff.func.compiled.reports import Report
from autodiff.func.compiled.signatures import Signature, Statics
from autodiff.func.compiled.to_numba import make_dispatcher
from autodiff.func.mapping import Mapped
from autodiff.func.pickling import Portable, frozen_in, require_frozen
from autodiff.func.snapshots import Snapshot
from autodiff.numpy_api.convert import as_node
from autodiff.primitives.structure import without
from autodiff.tensor import Tensor, wrap
from autodiff.tensor.stand_ins import APART, Dependence, arrangement_of, lending
from autodiff.tracing.njit import widths

_MOST_COPIES = 64
_NUMBERS = {float: np.float64, int: np.int64, bool: np.bool_, np.float64: np.float64}


class Trace(NamedTuple):
    """What tracing a function for one `Signature` gave, and its kernel once it is compiled."""

    graph: Graph
    nesting: trees.Structure
    """How the graph's outputs make up the function's result."""
    meets_live: bool
    """Whether the function captures a tensor that needs a gradient."""
    seconds: float
    dependence: Dependence | None
    run: Any = None
    compiling_seconds: float = 0.0

    @property
    def is_closed(self) -> bool:
        """Whether all that it captures is a plain value, which can be frozen."""
        return not (self.meets_live or any(node.scope for node in self.graph.captured))


def _compile(compiler: Callable[..., Any], trace: Trace, *axes: Any) -> Trace | None:
    started = time.perf_counter()
    run = compiler(trace.graph, *axes)
    return run and trace._replace(run=run, compiling_seconds=time.perf_counter() - started)


class Compiled(Portable):
    """What `jit` returns. It keeps a trace, and a kernel, for each `Signature` that it has met."""

    def __init__(self, function: Function, statics: Statics) -> None:
        self.function, self._statics = function, statics
        self._identity = uuid.uuid4().hex  # or two jits of one function could share a copy
        self._inherited: dict[Any, list[Any]] = {}
        """In a copy, what each of the original's traces froze."""
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._watch = Watch(self.function)
        self._traces, self._executables = BoundedDict(), BoundedDict()
        self._shortcuts = BoundedDict()
        """Compiled traces under a cheaper key, for calls with bare arrays and numbers."""
        self._locks: dict[int, threading.RLock] = {}

    def __getstate__(self) -> dict[str, Any]:
        """The function travels, and its traces do not: each process makes its own."""
        own = ("_watch", "_traces", "_executables", "_shortcuts", "_locks")
        frozen = {key: [*frozen_in(trace.graph)] for key, trace in self._traces.copy().items()}
        # A static object travels as it is now, which says nothing of its earlier traces.
        frozen = {key: x for key, x in (self._inherited | frozen).items() if key[0].is_current}
        kept = {name: value for name, value in vars(self).items() if name not in own}
        return kept | {"_inherited": frozen}

    def __setstate__(self, state: Any) -> None:
        super().__setstate__(state)
        self._start_afresh()

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self._pickled(),)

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
        if executable is None and self._statics.numbers:
            for place in reversed(self._statics.places(len(args))):
                key += (Snapshot(args[place]),)
                del values[place]
            executable = self._shortcuts.get(key)
        if executable is None:
            return self._call_in_full(args, kwargs, key)
        dependence = executable.dependence
        if dependence is not None and dependence.of(args) != APART:
            return self._call_in_full(args, kwargs, None)
        results = executable.run(*values)
        nesting = executable.nesting
        return results[0] if nesting is trees.LEAF else trees.unflatten(nesting, results)

    def _call_in_full(self, args: Sequence[Any], kwargs: dict[str, Any], shortcut: Any) -> Any:
        leaves, form = self._statics.split(args, kwargs)
        if any(map(is_dask_array, leaves)):
            return map_chunks(self, self._foresee, args, kwargs)
        nodes = [leaf.node for leaf in leaves if isinstance(leaf, Tensor)]
        if _is_differentiated(nodes):
            return self._replay(leaves, form)
        values = [
            leaf.node.value if isinstance(leaf, Tensor) else clean_array(leaf) for leaf in leaves
        ]
        key = form.on(values)
        executable = self._prepare(key)
        if executable.dependence and (arrangement := executable.dependence.of(leaves)) != APART:
            executable, shortcut = self._prepare(key._replace(arrangement=arrangement)), None
        if executable.run is None:
            return _replay(executable, leaves)
        pairs = zip(leaves, values, strict=True)
        if (
            shortcut
            and len(leaves) + len(form.statics) == len(args)  # so nothing is complex
            and not executable.meets_live
            and all(getattr(x, "dtype", v.dtype) == v.dtype for x, v in pairs)
        ):
            self._shortcuts[shortcut] = executable
        results = executable.run(*values)
        return trees.unflatten(
            executable.nesting, [wrap(constant(each)) for each in results] if nodes else results
        )

    def to_numba(self, *example_args: Any) -> Any:
        """This function as a Numba dispatcher, for arguments with the examples' shapes."""
        key = self._key(example_args, {})
        # Numba's bool is NumPy's, for which ~ is logical.
        pairs = zip(key.weak, key.specs, strict=True)
        weak = tuple(flag and spec.dtype.kind != "b" for flag, spec in pairs)
        return self._dispatcher(key._replace(weak=weak))

    def _key(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Signature:
        leaves, form = self._statics.split(args, kwargs)
        return form.on(map(clean_array, leaves))

    def _foresee(self, *args: Any, **kwargs: Any) -> tuple[list[Spec], trees.Structure]:
        """The specs and structure of a `vmap`'s results for an empty batch. Nothing runs."""
        key = self._key(args, kwargs)
        trace = self._prepare(key)
        _require_closed(trace, "A function of a Dask array")
        outputs, mapped = trace.graph.outputs, self.function
        if key in self._executables or not isinstance(mapped, Mapped):
            return [y.spec for y in outputs], trace.nesting
        pairs = zip(outputs, mapped.output_axes(trace.nesting, outputs), strict=True)
        return [Spec((*y.shape[:at], 0, *y.shape[at:]), y.dtype) for y, at in pairs], trace.nesting

    def _dispatcher(self, key: Signature) -> Any:
        with setting(compiling=True):
            trace = self._freeze(key)
        _require_closed(trace, "The function given to to_numba")
        serves = functools.partial(self._serves, key, trace)
        dispatcher = make_dispatcher(self.function, key, trace.graph, trace.nesting, serves)
        # Numba would pickle the name of a generated module, which no other process has.
        dispatcher.__reduce_ex__ = lambda protocol: (_restore_dispatcher, (self, key))
        return dispatcher

    def _serves(self, key: Signature, trace: Trace, place: int, value: Any) -> bool:
        """Whether `trace` is also that for another `value` of the static argument at `place`."""
        statics = tuple((at, Snapshot(value) if at == place else x) for at, x in key.statics)
        try:
            with setting(compiling=True):
                other = self.trace(key._replace(statics=statics))
        except Exception:
            return False
        return other.is_closed and Snapshot([*frozen_in(other.graph)]) == Snapshot(
            [*frozen_in(trace.graph)]
        )

    def explain(self, /, *args: Any, **kwargs: Any) -> Report:
        """What `jit` makes of these arguments. It compiles as a call does, but runs nothing."""
        leaves, form = self._statics.split(args, kwargs)
        nodes = list(map(as_node, leaves))
        key = form.on(nodes)
        if _is_differentiated(nodes):
            trace = self.trace(key, [node.live for node in nodes])
        else:
            trace = self._prepare(key)
        title = f"jit({name_of(self.function)})"
        kernels, unfused = describe(trace.run) if trace.run else ([], [])
        if trace.run is None:
            title += (
                " is not compiled here: it is inside a transform, or meets a tensor that needs a "
                "gradient. Apply jit outside the derivative."
            )
        elif kernels and kernels[0].rows is None:
            title += ", traced on one sample"
        return Report(title, trace.graph, kernels, unfused, trace.seconds, trace.compiling_seconds)

    def _prepare(self, key: Signature) -> Trace:
        """The trace for `key`. It is compiled, unless a derivative has to pass through it."""
        if executable := self._executables.get(key):
            return executable
        # Threads that arrive together trace once. A forked child must not inherit a held lock.
        with self._locks.setdefault(os.getpid(), threading.RLock()):
            sample, axes = self._sample(key)
            executable = self._executables.get(key)
            if executable is None and axes:
                executable = self._compile_per_sample(sample, axes)
            return executable or self._compile_whole(key, sample)

    def _compile_whole(self, key: Signature, sample: Signature) -> Trace:
        trace = self._freeze(key)
        if any(x.scope for x in trace.graph.captured) or (trace.meets_live and state.recording):
            return trace
        executable = _compile(compile_graph, trace)
        assert executable is not None
        if not trace.meets_live:
            self._executables[key] = executable
            self._watch.note(sample, trace.graph)
        return executable

    def _freeze(self, key: Signature, function: Function | None = None) -> Trace:
        """The kept trace for `key`, made now if need be, which fixes the captured values.

        It is of the whole function, or else of the `function` of one sample.
        """
        place = key, function is None
        trace = self._traces.get(place)
        if trace is None:
            latest = [each for each, _ in self._traces.copy()][-1:]
            with self._statics.attributes.watching(not all(each.is_current for each in latest)):
                trace = self.trace(key, function=function)
        if trace.is_closed and place not in self._traces:
            if place in self._inherited:
                require_frozen(trace.graph, self._inherited[place], name_of(self.function))
            self._traces[place] = trace
        return trace

    def trace(self, key: Signature, live: Iterable[bool] = (), function: Any = None) -> Trace:
        """Trace the function afresh. `live` says which arguments are being differentiated."""
        started = time.perf_counter()
        flags = list(live) or [False] * len(key.specs)
        compiling = state.compiling or not (state.depth or any(flags))
        if not state.depth:
            orders.highest = 0
        with Scope("jit") as scope, setting(compiling=compiling):
            inputs = [scope.input(*spec, flag) for spec, flag in zip(key.specs, flags, strict=True)]
            tensors = list(map(wrap, inputs, key.weak))
            for tensor in itertools.compress(tensors, key.boxed):
                tensor._linked()
            traced, kwargs = trees.unflatten(key.structure, tensors)
            statics = {place: static.value for place, static in key.statics}
            args = [statics.pop(at, arg) for at, arg in enumerate(traced)]
            with (
                lending(tensors, key.arrangement) as dependence,
                widths.of_inputs(inputs, key.widths),
            ):
                result = call(function or self.function, *args, **{**kwargs, **statics})
            outputs, nesting = result_nodes(result, "jit")
            graph = Graph(inputs, outputs)
        seconds = time.perf_counter() - started
        return Trace(graph, nesting, graph.captures_live(scope), seconds, dependence or None)

    def _replay(self, leaves: list[Any], form: Signature) -> Any:
        """Inside a transform, apply the function's operations one by one, uncompiled."""
        nodes = list(map(as_node, leaves))
        key = form.on(nodes)._replace(arrangement=arrangement_of(leaves))
        return _replay(self.trace(key, [node.live for node in nodes]), nodes)

    def _sample(self, key: Signature) -> tuple[Signature, list[Any]]:
        """Under `vmap`, the call for one sample and the mapped axes. Otherwise the call itself."""
        mapped = self.function
        if key.arrangement != APART:
            return key, []
        if not isinstance(mapped, Mapped) or not all(
            isinstance(place, int)
            and isinstance(mapped.in_axes, tuple)
            and mapped.in_axes[place : place + 1] == (None,)
            for place, _ in key.statics
        ):
            return key, []
        given = mapped.given_axes(key.structure)
        axes, _ = mapped.input_axes(given, [spec.shape for spec in key.specs])
        pairs = zip(key.specs, axes, strict=True)
        sample = key._replace(specs=tuple(Spec(without(s.shape, [at]), s.dtype) for s, at in pairs))
        return sample, axes if mapped.size is None else []

    def _compile_per_sample(self, sample: Signature, axes: Sequence[Any]) -> Trace | None:
        """For `jit(vmap(f))`, one trace and one kernel serve every batch size."""
        mapped, key = self.function, (sample, "sample")
        assert isinstance(mapped, Mapped)
        if key not in self._executables:
            trace = self._freeze(sample, mapped.function)
            # A slice along a later axis has gaps, which the trace of one sample cannot know.
            has_gaps = any(axes) and trace.dependence and trace.dependence.on_spacings
            if has_gaps or not trace.is_closed:
                return None
            out_axes = mapped.output_axes(trace.nesting, trace.graph.outputs)
            found = None if None in out_axes else _compile(compile_mapped, trace, axes, out_axes)
            self._executables[key] = found
            self._watch.note(sample, trace.graph)
        return self._executables.get(key)


_copies = BoundedDict(_MOST_COPIES)


def _restore(pickled: bytes) -> Compiled:
    """One object for equal copies in a process, so that a worker traces once for all its tasks."""
    digest = hashlib.sha256(pickled).digest()
    return _copies.get(digest) or _copies.setdefault(digest, pickle.loads(pickled))


@functools.lru_cache(maxsize=_MOST_COPIES)
def _restore_dispatcher(compiled: Compiled, key: Signature) -> Any:
    return compiled._dispatcher(key)


def _require_closed(trace: Trace, what: str) -> None:
    if not trace.is_closed:
        raise TypeError(
            f"{what} captures a tensor that needs a gradient or has no value. Capture its "
            ".numpy(), or pass that as an argument."
        )


def _is_differentiated(nodes: Iterable[Node]) -> bool:
    return bool(state.depth) or any(x.scope or (x.live and state.recording) for x in nodes)


def _replay(trace: Trace, leaves: Sequence[Any]) -> Any:
    nodes = list(map(as_node, leaves))
    connected = state.recording and (trace.meets_live or any(node.live for node in nodes))
    return trees.unflatten(trace.nesting, map(wrap, stopped_unless(connected, trace.graph(*nodes))))


def jit(
    fun: Function,
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Sequence[str] = (),
) -> Compiled:
    """`fun`, compiled at its first call with each combination of shapes and dtypes.

    Static arguments reach `fun` as they are, and each new or changed one is traced again. Plain
    values that `fun` captures are frozen at the first call.
    """
    function = accept(fun, "jit")
    names = [static_argnames] if isinstance(static_argnames, str) else list(static_argnames)
    statics = Statics(function, positions(static_argnums, "static_argnums"), names)
    return named_after(fun, Compiled(function, statics))

"""`vmap`: a function of one sample becomes a function of a batch."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.core import dataclass_nodes, trees
from autodiff.core.errors import TraceError
from autodiff.core.graph import Graph, bytes_of
from autodiff.core.node import Node, Scope, Shape
from autodiff.core.primitive import stopped_unless
from autodiff.core.size_limits import require_memory
from autodiff.core.state import setting, state
from autodiff.func.boundary import (
    Function,
    accept,
    call,
    deliver,
    holds_tensor,
    named_after,
    result_nodes,
)
from autodiff.func.loops import scan
from autodiff.func.pickling import Portable
from autodiff.func.plain_state import PlainState
from autodiff.func.splitting import Split
from autodiff.numpy_api.convert import as_node
from autodiff.primitives.structure import move_axis, with_batch_axis, without
from autodiff.tensor import Tensor, wrap
from autodiff.tensor.journal import undoing_captured_writes
from autodiff.tensor.stand_ins import arrange, arrangement_of, claim
from autodiff.tracing.njit import widths
from autodiff.transforms.batching import require_room, run_batched


def _axis(axis: Any, rank: int, what: str, shape: Shape) -> int:
    if not hasattr(axis, "__index__"):
        raise TypeError(f"{what} holds {axis!r}; write an int or None for each array.")
    if not -rank <= axis < rank:
        raise ValueError(
            f"{what} names axis {axis} for an array of shape {shape}, which has no such axis. "
            f"Write None in {what} for what is the same in every sample."
        )
    return operator.index(axis) % rank


class Mapped(Portable):
    """What `vmap` returns. `jit` looks inside, to compile the function of one sample."""

    def __init__(self, function: Function, in_axes: Any, out_axes: Any, size: int | None) -> None:
        self.function, self.out_axes, self.size = function, out_axes, size
        self.in_axes: Any = tuple(in_axes) if isinstance(in_axes, list) else in_axes

    def given_axes(self, structure: trees.Structure) -> list[Any]:
        """The entry of `in_axes` for each leaf of (args, kwargs). Keywords map along axis 0."""
        args, kwargs = structure[2]
        positional = trees.match(args, self.in_axes, "in_axes", prefix=True)
        return positional + [0] * trees.count_leaves(kwargs)

    def input_axes(self, given: Sequence[Any], shapes: Sequence[Shape]) -> tuple[list[Any], int]:
        """The mapped axis of each array or None, and the batch's size."""
        pairs = list(zip(given, shapes, strict=True))
        axes = [at if at is None else _axis(at, len(s), "in_axes", s) for at, s in pairs]
        sizes = [shape[at] for at, shape in zip(axes, shapes, strict=True) if at is not None]
        sizes += [] if self.size is None else [self.size]
        if not sizes:
            raise ValueError("vmap has nothing to map over: give an axis in in_axes, or axis_size.")
        if len(set(sizes)) > 1:
            raise ValueError(
                f"vmap got batches of different sizes, {sizes}. Make them equal, or write None "
                "in in_axes for an argument that is the same in every sample."
            )
        return axes, sizes[0]

    def output_axes(self, structure: trees.Structure, outputs: Sequence[Node]) -> list[Any]:
        given = trees.match(structure, self.out_axes, "out_axes", prefix=True)
        return [
            at if at is None else _axis(at, node.ndim + 1, "out_axes", node.shape)
            for at, node in zip(given, outputs, strict=True)
        ]

    def flatten(self, args: Any, kwargs: dict[str, Any]) -> tuple[list[Any], trees.Structure]:
        """The leaves of a call. A dataclass that all samples share is one, and so stays itself."""
        leaves, structure = trees.flatten_arguments((args, kwargs), lambda record: True)
        if not any(map(dataclass_nodes.is_record, leaves)):
            return leaves, structure
        pairs = zip(leaves, self.given_axes(structure), strict=True)
        shared = iter([axis is None for leaf, axis in pairs if dataclass_nodes.is_record(leaf)])
        return trees.flatten_arguments((args, kwargs), lambda record: next(shared))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        leaves, structure = self.flatten(args, kwargs)
        try:
            return self._map(leaves, structure)
        except TraceError:  # it may index a shared dataclass's plain array by a mapped integer
            inner = trees.flatten([*filter(dataclass_nodes.is_record, leaves)])[0]
            if not any(isinstance(leaf, np.ndarray) for leaf in inner):
                raise
        return self._map(*trees.flatten_arguments((args, kwargs)))

    def _map(self, leaves: list[Any], structure: trees.Structure) -> Any:
        tensors = holds_tensor(leaves)
        given = self.given_axes(structure)
        batches = {at: as_node(leaves[at]) for at, axis in enumerate(given) if axis is not None}
        axes, size = self.input_axes(
            [given[at] for at in batches], [n.shape for n in batches.values()]
        )
        along = dict(zip(batches, axes, strict=True))
        arrangement = arrangement_of(leaves, [along.get(at) for at in range(len(leaves))])
        # A tensor can be indexed by a mapped integer, and a plain array cannot.
        shared = {
            at: as_node(leaf)
            for at, leaf in enumerate(leaves)
            if at not in batches and _is_numeric_array(leaf)
        }

        split = Split(leaves, structure, [*shared, *batches])
        keeps_widths = widths.reaches_numba(self.function)

        def apply(samples: Sequence[Node]) -> Any:
            """Call the function on one sample, which has a copy of its own of every array."""
            nodes = [*shared.values(), *samples]
            lent = [*map(wrap, nodes)]
            arrange(split.spread(lent), arrangement, leaves)
            claim(lent[: len(shared)])
            args, kwargs = split.joined(lent)
            small = [*map(widths.of_argument, split.taken)] if keeps_widths else []
            with widths.of_inputs(nodes, small):
                return call(self.function, *args, **kwargs)

        # What one run writes to may be a copy that it made. What two write to is captured.
        runs: list[Any] = []
        plain, again = PlainState(self.function, "vmap"), True
        while again:
            with undoing_captured_writes() as written, Scope("vmap") as scope:
                samples = [
                    scope.input(without(node.shape, [along[at]]), node.dtype, node.live)
                    for at, node in batches.items()
                ]
                outputs, nesting = result_nodes(apply(samples), "vmap")
                graph = Graph(samples, outputs)
            runs.append(written.keys())
            again = plain.needs_another_run(graph) or (len(runs) == 1 and bool(written))
        if not state.compiling:  # a kernel may sum over the batch and never hold the result
            require_memory(size * sum(map(bytes_of, outputs)), "This batch's result")
        stacks = [move_axis(node, at, 0) for node, at in zip(batches.values(), axes, strict=True)]
        if runs[0] and runs[0] & runs[1]:
            return self._in_turn(apply, stacks, size, tensors)
        connected = state.recording and (
            any(node.live for node in stacks) or graph.captures_live(scope)
        )
        valueless = any(node.scope for node in (*stacks, *graph.captured))
        with setting(recording=connected or valueless):
            require_room(graph, stacks, size, "This batch's result")
            results = run_batched(graph, stacks, [True] * len(stacks))
            pairs = zip(results, self.output_axes(nesting, outputs), strict=True)
            placed = [_place(node, batched, axis, size) for (node, batched), axis in pairs]
        return trees.unflatten(nesting, deliver(stopped_unless(connected, placed), tensors))

    def _in_turn(self, apply: Function, stacks: Sequence[Node], size: int, tensors: bool) -> Any:
        """One sample after another, since each may read what the one before it wrote."""

        def step(carry: None, samples: Sequence[Tensor]) -> tuple[None, Any]:
            return None, apply([sample.node for sample in samples])

        results = scan(step, None, tuple(map(wrap, stacks)), size)[1]
        nodes, nesting = result_nodes(results, "vmap")
        given = trees.match(nesting, self.out_axes, "out_axes", prefix=True)
        placed = [
            _place(y, True, at if at is None else _axis(at, y.ndim, "out_axes", y.shape[1:]), size)
            for y, at in zip(nodes, given, strict=True)
        ]
        return trees.unflatten(nesting, deliver(placed, tensors))


class _Nested(Portable):
    """`vmap(vmap(f))`. Under `jit` it merges the mapped axes, so that one loop covers them all."""

    def __init__(self, function: Mapped, inner: Mapped | _Nested) -> None:
        self.function = function
        self.in_axes: Any = function.in_axes
        self.out_axes, self.size = 0, None
        self.depth: int = inner.depth + 1 if isinstance(inner, _Nested) else 2
        self.innermost: Mapped = inner.innermost if isinstance(inner, _Nested) else inner

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        leaves, structure = trees.flatten_arguments((args, kwargs))
        mapped = [at for at, axis in enumerate(self.function.given_axes(structure)) if axis == 0]
        grids = {getattr(leaves[at], "shape", ())[: self.depth] for at in mapped}
        if not state.compiling or [len(grid) for grid in grids] != [self.depth]:
            return self.function(*args, **kwargs)
        (grid,) = grids
        for at in mapped:
            leaves[at] = leaves[at].reshape(math.prod(grid), *leaves[at].shape[self.depth :])
        args, kwargs = trees.unflatten(structure, leaves)
        results = self.innermost(*args, **kwargs)
        return trees.map_leaves(lambda y: y.reshape(*grid, *y.shape[1:]), results)


def outermost_map(function: Function) -> Mapped | None:
    """The outermost `vmap`, if `function` is one."""
    function = function.function if isinstance(function, _Nested) else function
    return function if isinstance(function, Mapped) else None


def _maps_first_axes(mapped: Mapped | _Nested) -> bool:
    given = set(trees.flatten(mapped.in_axes)[0])
    return given == {0} and mapped.out_axes == 0 and mapped.size is None


def _is_numeric_array(leaf: Any) -> bool:
    if type(leaf) is Tensor:
        return bool(leaf.shape)
    is_table = hasattr(leaf, "to_numpy")  # pandas would index by label, and jit by position
    return is_table or (isinstance(leaf, np.ndarray) and leaf.dtype.kind in "fiub")


def _place(node: Node, batched: bool, axis: int | None, size: int) -> Node:
    """One result, with its batch axis where `out_axes` wants it."""
    if axis is not None:
        return move_axis(with_batch_axis(node, batched, size), 0, axis)
    if batched:
        raise ValueError(
            "out_axes is None for a result that differs between samples. Give it an axis."
        )
    return node


def vmap(
    fun: Function, in_axes: Any = 0, out_axes: Any = 0, *, axis_size: int | None = None
) -> Function:
    """`fun` applied to every sample of a batch, in one vectorised pass.

    `in_axes` and `out_axes` give each array's batch axis, or None for one that all samples share.
    They nest like the arguments and the result, and one entry may stand for a whole container.
    """
    mapped = Mapped(accept(fun, "vmap"), in_axes, out_axes, axis_size)
    if (
        isinstance(fun, Mapped | _Nested)
        and fun.in_axes == mapped.in_axes
        and _maps_first_axes(fun)
        and _maps_first_axes(mapped)
    ):
        return named_after(fun, _Nested(mapped, fun))
    return named_after(fun, mapped)

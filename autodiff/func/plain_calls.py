"""Calls a user's function on plain arrays from within a transform.

A function with its own rule, or a solver, may use code that takes no tensors. If its arguments have
values it is called at once. If not, `call_later` puts the call into the graph.
"""

from __future__ import annotations

import contextlib
import copy
import enum
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from autodiff.core import trees
from autodiff.core.caches import ArrayKey
from autodiff.core.errors import TraceError, UnsupportedError
from autodiff.core.graph import reaches_live
from autodiff.core.node import Node, Spec, next_serial
from autodiff.core.primitive import stop
from autodiff.core.state import setting
from autodiff.eager.captures import Captures
from autodiff.func.boundary import Function, call, holds_tensor, result_nodes
from autodiff.func.splitting import Split
from autodiff.numpy_api.convert import as_node, is_weak
from autodiff.primitives.callbacks import callback, callback_where
from autodiff.tensor import Tensor, wrap
from autodiff.tracing.traceable import for_transform

NEEDS_ARRAYS = (TraceError, UnsupportedError)


class Arguments:
    """A call's arguments, split into `nodes` and the rest, so that it can be made again.

    Tensors and floats become nodes. At the `fixed` positions only tensors do, as vmap may map over
    them, and they are stopped. A dataclass with no tensor in it stays the object that it is, which
    may keep a cache, unless `opens_all`.
    """

    def __init__(
        self, args: Sequence[Any], fixed: Collection[int] = (), opens_all: bool = False
    ) -> None:
        whole = None if opens_all else lambda record: not holds_tensor(record)
        leaves, nesting = trees.flatten(trees.in_parts(tuple(args), whole), whole)
        counts = map(trees.count_leaves, nesting[2])
        frozen = [at in fixed for at, count in enumerate(counts) for _ in range(count)]
        self.places = [
            place
            for place, leaf in enumerate(leaves)
            if isinstance(leaf, Tensor) or (is_floating(leaf) and not frozen[place])
        ]
        """Where the nodes are among the leaves."""
        self._weak = [is_weak(leaves[place]) for place in self.places]
        self.nodes = [
            stop(as_node(leaves[at])) if frozen[at] else as_node(leaves[at]) for at in self.places
        ]
        # A rule reads them later, when the caller may have written to the originals.
        self._split = Split(leaves, nesting, self.places).with_others(_copied)

    def without_nodes(self) -> Arguments:
        """A copy for a rule to keep. Nodes that a rule held could never be released."""
        bare = copy.copy(self)
        bare.nodes = []
        return bare

    @property
    def others(self) -> list[Any]:
        """The leaves that are neither nodes nor copies, such as functions and objects."""
        leaves = self._split.leaves + trees.fixed_values(self._split.structure)
        return [leaf for leaf in leaves if not isinstance(leaf, np.ndarray | None)]

    def flatten(self, tree: Any) -> tuple[list[Any], trees.Structure]:
        """Flatten what `as_tensors` or `as_arrays` gave, into the same leaves as before."""

        def whole(record: Any) -> bool:
            return any(record is leaf for leaf in self._split.leaves)

        return trees.flatten(trees.in_parts(tree, whole), whole)

    @property
    def key(self) -> Hashable:
        """Equal for two calls that differ only in their nodes."""
        leaves, nesting, places = self._split
        return repr(nesting), *places, *self._weak, *map(_identify, leaves)

    def as_tensors(self, nodes: Sequence[Node]) -> Any:
        """The arguments again, with a tensor for each of these nodes."""
        return self._split.with_others(_copied).joined(map(wrap, nodes, self._weak))

    def as_arrays(self, values: Sequence[Any]) -> Any:
        """The arguments again, with a copy of each value, which the function may change."""
        pairs = zip(values, self._weak, strict=True)
        arrays = [x.item() if weak else np.array(x)[()] for x, weak in pairs]
        return self._split.with_others(_copied).joined(arrays)

    def as_tangents(self, nodes: Sequence[Node]) -> Any:
        """The arguments' tangents: these nodes, and zeros for the other numbers."""
        zeros = self._split.with_others(lambda leaf: trees.map_leaves(_zero, leaf))
        return zeros.joined(map(wrap, nodes, self._weak))


def _zero(leaf: Any) -> Any:
    is_number = isinstance(leaf, int | float | np.ndarray | np.generic)
    return np.zeros(np.shape(leaf))[()] if is_number else leaf


def is_floating(leaf: Any) -> bool:
    is_array = isinstance(leaf, np.ndarray | np.generic)
    return leaf.dtype.kind == "f" if is_array else isinstance(leaf, float)


def _copied(leaf: Any) -> Any:
    return leaf.copy() if isinstance(leaf, np.ndarray) else leaf


def _identify(leaf: Any) -> Hashable:
    if isinstance(leaf, np.ndarray):
        return ArrayKey(leaf)
    return repr(leaf) if isinstance(leaf, str | int | float | np.generic) else id(leaf)


def closure_error(what: str) -> TraceError:
    return TraceError(
        f"{what} closes over a tensor that is being differentiated or traced, whose derivative "
        "would be lost. Pass that tensor as an argument."
    )


def require_closed(result: Any, start: int, what: str) -> None:
    """Raise if a tensor in the result depends on a live node from before the serial `start`."""
    if reaches_live([x.node for x in trees.flatten(result)[0] if isinstance(x, Tensor)], start):
        raise closure_error(f"The function given to {what}")


def _outside_transforms(function: Function, args: Sequence[Any]) -> Any:
    with setting(depth=0, recording=True, compiling=False):
        return function(*args)


def _plain_nodes(result: Any, what: str) -> tuple[list[Node], trees.Structure]:
    nodes, nesting = result_nodes(result, what)
    if any(node.live or node.scope for node in nodes):
        raise closure_error(f"The function given to {what}")
    return nodes, nesting


class RanOn(enum.Enum):
    """What a function ran on."""

    ARRAYS = enum.auto()
    TENSORS = enum.auto()
    EXAMPLES = enum.auto()
    """Made-up arrays, which tell only the shapes of its results."""


class PlainRun(NamedTuple):
    way: RanOn
    args: Any
    result: Any


def run_somehow(function: Function, arguments: Arguments, what: str) -> PlainRun:
    """Call the function in the first way that works, and say which that was.

    It tries plain arrays if the values are known, then tensors, and last made-up arrays. No
    derivative leads to the result.
    """
    nodes, start = arguments.nodes, next_serial()

    def finished(way: RanOn, args: Any, result: Any) -> PlainRun:
        require_closed(result, start, what)
        return PlainRun(way, args, result)

    known = not any(node.scope for node in nodes)
    if known:
        with contextlib.suppress(*NEEDS_ARRAYS):  # it may have captured a tensor
            args = arguments.as_arrays([node.value for node in nodes])
            return finished(RanOn.ARRAYS, args, _outside_transforms(function, args))
    args = arguments.as_tensors(list(map(stop, nodes)))
    try:
        result = call(for_transform(function), *args)
    except Exception:  # foreign code refuses a tensor in any way, and a true fault comes again
        if known:
            raise
    else:
        return finished(RanOn.TENSORS, args, result)
    args = arguments.as_arrays(list(map(_example, nodes)))
    try:
        with np.errstate(all="ignore"):
            result = _outside_transforms(function, args)
    except Exception as error:
        error.add_note(
            f"The function given to {what} does not run on tensors, so it was called on made-up "
            "arrays to learn the shapes of its results. Capture what cannot be made up, such as "
            "a mesh's indices, instead of passing it."
        )
        raise
    return finished(RanOn.EXAMPLES, args, result)


def _example(node: Node) -> Any:
    """A value in most domains: inside (0, 1), positive definite, or a valid index."""
    if node.scope is None:
        return node.value
    if node.dtype.kind != "f":
        return np.zeros(*node.spec)
    halves = np.full(node.shape, 0.5, node.dtype)
    return halves if node.ndim < 2 else halves + np.eye(*node.shape[-2:], dtype=node.dtype) / 4


def results_of(
    function: Function, arguments: Arguments, what: str
) -> tuple[list[Node], trees.Structure]:
    """The function's results, with no derivative. If it needs plain arrays, it is called later."""
    run = run_somehow(function, arguments, what)
    if run.way is RanOn.EXAMPLES:
        models, nesting = _plain_nodes(run.result, what)
        return call_later(function, arguments, [x.spec for x in models], what), nesting
    nodes, nesting = result_nodes(run.result, what)
    return list(map(stop, nodes)), nesting


@dataclass(frozen=True, repr=False)
class Adapter:
    """A function that runs `convert(function, settings, *args)`.

    Unlike two closures, two of these can be equal, which lets equal calls be made only once.
    """

    convert: Function
    function: Any
    settings: Hashable

    def __hash__(self) -> int:
        return id(self.function)

    @property
    def __name__(self) -> str:
        return getattr(self.function, "__name__", "function")

    def __call__(self, *args: Any) -> Any:
        return self.convert(self.function, self.settings, *args)


@dataclass(unsafe_hash=True)
class _PlainCall:
    """The function that a `callback` node runs: the user's, on arrays, with checks.

    Equal ones are merged, since `traceable` meets the same call again on each of its paths.
    """

    key: Hashable
    specs: tuple[Spec, ...]
    function: Function = field(compare=False)
    arguments: Arguments = field(compare=False)
    captures: Captures
    what: str

    def __repr__(self) -> str:
        return getattr(self.function, "__name__", "function")

    def __call__(self, *values: Any) -> list[Any]:
        with self.captures.restored():
            result = _outside_transforms(self.function, self.arguments.as_arrays(values))
            nodes, _ = _plain_nodes(result, self.what)
        found, expected = ([each.shape for each in group] for group in (nodes, self.specs))
        if found != expected:
            raise ValueError(
                f"The function given to {self.what} returned arrays of shapes {found}. Return "
                f"{expected}."
            )
        pairs = list(zip(nodes, self.specs, strict=True))
        for node, spec in pairs:
            if not np.can_cast(node.dtype, spec.dtype, "same_kind"):
                raise TypeError(
                    f"The function given to {self.what} returned {node.dtype}, but {spec.dtype} "
                    "for other values. Return one dtype for all."
                )
        return [node.value.astype(spec.dtype) for node, spec in pairs]


def call_later(
    function: Function,
    arguments: Arguments,
    specs: Sequence[Spec],
    what: str,
    taken: Node | None = None,
) -> list[Node]:
    """Nodes for a call on plain arrays, which is made whenever its arguments have values.

    The results must have `specs`. Where `taken` is false the call is not made, and they are zeros.
    """
    key = function if isinstance(function, Adapter) else id(function), arguments.key
    is_later = any(node.scope for node in arguments.nodes)
    captures = Captures(*[function, *arguments.others] if is_later else [])
    plain = _PlainCall(key, tuple(specs), function, arguments.without_nodes(), captures, what)
    if taken is not None:
        return callback_where(taken, arguments.nodes, plain, plain.specs)
    return callback(*arguments.nodes, function=plain, specs=plain.specs)

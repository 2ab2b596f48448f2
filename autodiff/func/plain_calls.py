"""Calling a user's function on plain arrays, from within a transform."""

from __future__ import annotations

import copy
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from autodiff.core import trees
from autodiff.core.errors import TraceError
from autodiff.core.node import Node, Spec
from autodiff.core.primitive import stop
from autodiff.core.state import setting
from autodiff.eager.captures import Captures
from autodiff.func.boundary import Function, result_nodes
from autodiff.numpy_api.convert import as_node, is_weak
from autodiff.tensor import Tensor, wrap
from autodiff.transforms.custom import callback


class Arguments:
    """Nested arguments, of which the tensors and floats are nodes and the rest stays as it is.

    Of the arguments at the `fixed` positions only tensors are nodes, as vmap may map over them,
    and they are stopped.
    """

    def __init__(self, args: Sequence[Any], fixed: Collection[int] = ()) -> None:
        leaves, self._nesting = trees.flatten(tuple(args))
        frozen = [at in fixed for at, arg in enumerate(args) for _ in trees.flatten(arg)[0]]
        self._places = [
            place
            for place, leaf in enumerate(leaves)
            if isinstance(leaf, Tensor) or (_is_floating(leaf) and not frozen[place])
        ]
        self._weak = [is_weak(leaves[place]) for place in self._places]
        self.nodes = [
            stop(as_node(leaves[at])) if frozen[at] else as_node(leaves[at]) for at in self._places
        ]
        # A rule reads them later, when the caller may have written to the originals.
        self._leaves = [None if at in self._places else _copied(x) for at, x in enumerate(leaves)]

    def without_nodes(self) -> Arguments:
        """For a rule to keep, since what it holds cannot be released."""
        bare = copy.copy(self)
        bare.nodes = []
        return bare

    @property
    def others(self) -> list[Any]:
        """The leaves that are neither nodes nor copies, such as functions and objects."""
        return [leaf for leaf in self._leaves if not isinstance(leaf, np.ndarray | None)]

    @property
    def key(self) -> Hashable:
        """Equal for two calls that differ only in their nodes."""
        return repr(self._nesting), *self._places, *self._weak, *map(_identify, self._leaves)

    def _rebuild(self, entries: Sequence[Any]) -> Any:
        replaced = dict(zip(self._places, entries, strict=True))
        return trees.unflatten(
            self._nesting, (replaced.get(at, _copied(x)) for at, x in enumerate(self._leaves))
        )

    def as_tensors(self, nodes: Sequence[Node]) -> Any:
        return self._rebuild(list(map(wrap, nodes, self._weak)))

    def as_arrays(self, values: Sequence[Any]) -> Any:
        """Copies, which the function may change."""
        pairs = zip(values, self._weak, strict=True)
        return self._rebuild([x.item() if weak else np.array(x)[()] for x, weak in pairs])

    def as_tangents(self, nodes: Sequence[Node]) -> Any:
        """An integer argument has a tangent too, which is zero."""
        replaced = dict(zip(self._places, map(wrap, nodes, self._weak), strict=True))
        zeros = [
            np.zeros(np.shape(leaf))[()]
            if isinstance(leaf, int | np.ndarray | np.generic)
            else leaf
            for leaf in self._leaves
        ]
        return trees.unflatten(self._nesting, (replaced.get(*each) for each in enumerate(zeros)))


def _is_floating(leaf: Any) -> bool:
    is_array = isinstance(leaf, np.ndarray | np.generic)
    return leaf.dtype.kind == "f" if is_array else isinstance(leaf, float)


def _copied(leaf: Any) -> Any:
    return leaf.copy() if isinstance(leaf, np.ndarray) else leaf


def _identify(leaf: Any) -> Hashable:
    if isinstance(leaf, np.ndarray):
        return leaf.shape, leaf.dtype, leaf.tobytes()
    return repr(leaf) if isinstance(leaf, str | int | float | np.generic) else id(leaf)


def closure_error(what: str) -> TraceError:
    return TraceError(
        f"{what} closes over a tensor that is being differentiated or traced, whose derivative "
        "would be lost. Pass that tensor as an argument."
    )


def call_plain(function: Function, args: Sequence[Any], what: str) -> tuple[list[Node], Any]:
    """The results, as if no transform were active."""
    with setting(depth=0, recording=True, compiling=False):
        nodes, nesting = result_nodes(function(*args), what)
    if any(node.live or node.scope for node in nodes):
        raise closure_error(f"The function given to {what}")
    return nodes, nesting


@dataclass(unsafe_hash=True)
class _PlainCall:
    """Equal calls are made once, although `traceable` meets them again on each of its paths."""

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
            nodes, _ = call_plain(self.function, self.arguments.as_arrays(values), self.what)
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
    function: Function, arguments: Arguments, specs: Sequence[Spec], what: str
) -> list[Node]:
    """Nodes for results that are known to fit `specs`, computed whenever the values are known."""
    key = id(function), arguments.key
    is_later = any(node.scope for node in arguments.nodes)
    captures = Captures(*[function, *arguments.others] if is_later else [])
    plain = _PlainCall(key, tuple(specs), function, arguments.without_nodes(), captures, what)
    return callback(*arguments.nodes, function=plain, specs=plain.specs)

"""The forward half of `custom_vjp`: running `fwd`, and the derivatives of what it saves."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.control.own_rules import with_rule
from autodiff.core import trees
from autodiff.core.errors import UnsupportedError
from autodiff.core.node import Node, Nodes, full
from autodiff.core.primitive import stop
from autodiff.eager.captures import Captures
from autodiff.func.boundary import Function, as_pair, call, result_nodes
from autodiff.func.plain_calls import Adapter, Arguments, RanOn, call_later, run_somehow
from autodiff.func.splitting import replaced
from autodiff.numpy_api.convert import as_node, is_weak
from autodiff.primitives.checks import check
from autodiff.primitives.elementwise import scale
from autodiff.primitives.identity import stand_in
from autodiff.primitives.logic import cast_tangent, isnan
from autodiff.tensor import Tensor, wrap
from autodiff.transforms.forward import push_forward
from autodiff.transforms.path import Path

_FWD = "defvjp as fwd"
_LOST = object()
_PLAIN_FWD = (
    "A higher derivative must differentiate what the fwd of a custom_vjp saves, but it runs only "
    "on plain arrays. Save its arguments and results as they are, and compute the rest in bwd."
)


def out_and_saved(answer: Any) -> Sequence[Any]:
    return as_pair(answer, "The fwd of a custom_vjp", "(out, saved)")


def _is_number(leaf: Any) -> bool:
    if isinstance(leaf, Tensor | np.ndarray | np.generic):
        return leaf.dtype.kind in "biuf"
    return isinstance(leaf, int | float)


def _has_no_derivative(leaf: Any) -> bool:
    return _is_number(leaf) or isinstance(leaf, str | bytes | slice | type | np.dtype)


def _flat_pair(fwd: Function, settings: Any, *args: Any) -> list[Any]:
    nesting, with_saved = settings
    answer = trees.in_parts(tuple(out_and_saved(fwd(*args))))
    return trees.match(nesting, answer if with_saved else answer[0], "The result of fwd")


def _run_later(fwd: Function, arguments: Arguments, out: Any, saved: Any) -> Sequence[Any]:
    """`fwd`'s results and saved values as nodes of a later call, shaped like an example's.

    Only numbers can come back from a kernel, so if it saved anything else that is `_LOST`.
    """
    leaves, nesting = trees.flatten((out, saved))
    with_saved = all(map(_is_number, leaves)) and not trees.fixed_values(trees.flatten(saved)[1])
    if not with_saved:
        leaves, nesting = trees.flatten(out)
    specs = [node.spec for node in result_nodes(leaves, _FWD)[0]]
    nodes = call_later(Adapter(_flat_pair, fwd, (nesting, with_saved)), arguments, specs, _FWD)
    found = trees.unflatten(nesting, map(wrap, nodes, map(is_weak, leaves)))
    return found if with_saved else (found, _LOST)


class Forward:
    """One call of `fwd`, which remembers how to rebuild what it saved.

    The saved nodes themselves are operands in the graph, where a reverse pass can release them.
    """

    def __init__(self, fwd: Function, arguments: Arguments, captures: Captures) -> None:
        self._fwd, self._arguments, self._captures = fwd, arguments, captures
        self._sources: list[int | None] = []
        self.holds_objects = False
        """Whether it saved something, such as a closure, whose derivative cannot be followed."""
        self.kept: Arguments | None = None
        """Rebuilds what was saved from its nodes. None if `fwd` has to run again instead."""

    def run(self, arguments: Arguments) -> tuple[list[Node], list[Node], trees.Structure]:
        """The results and the saved nodes, with no derivative, and the results' nesting."""
        way, args, answer = run_somehow(self._fwd, arguments, _FWD)
        out, saved = trees.in_parts(tuple(out_and_saved(answer)))
        given, (leaves, structure) = arguments.flatten(args)[0], trees.flatten(saved)
        owners = [*(given[at] for at in arguments.places), *trees.flatten(out)[0]]
        if way is RanOn.EXAMPLES:
            out, saved = _run_later(self._fwd, arguments, out, saved)
        results, nesting = result_nodes(out, _FWD)
        self.holds_objects = not all(
            map(_has_no_derivative, leaves + trees.fixed_values(structure))
        )
        if saved is _LOST or (self.holds_objects and way is RanOn.TENSORS):
            return list(map(stop, results)), [], nesting
        kept = Arguments([saved], opens_all=True)
        candidates = list(zip(owners, [*arguments.nodes, *results], strict=True))
        pairs = zip(kept.places, kept.nodes, strict=True)
        self._sources = [_source(leaves[at], node, candidates, way) for at, node in pairs]
        self.kept = kept.without_nodes()
        return list(map(stop, results)), list(map(stop, kept.nodes)), nesting

    def differentiable(self, primals: Nodes, results: Nodes, saved: Nodes) -> Any:
        """What was saved, as tensors that depend on the primals and on the results."""
        assert self.kept is not None
        nodes, sources = list(saved), [*primals, *results]
        floats = [at for at, node in enumerate(saved) if node.dtype.kind == "f"]
        for at in floats:
            if (source := self._sources[at]) is not None:
                (nodes[at],) = with_rule(sources[source], saved[at], rule=_same_tangent, count=1)
        others = [at for at in floats if self._sources[at] is None]
        places = [self.kept.places[at] for at in others]

        def by_tracing(xs: Nodes, values: Nodes, tangents: Nodes) -> list[Node | None]:
            moving = [stand_in(x) if x.live else x for x in xs]
            try:
                leaves = trees.flatten(trees.in_parts(self.again(moving)))[0]
            except Exception as error:
                raise UnsupportedError(f"{_PLAIN_FWD} The obstacle: {error}") from error
            pushed = push_forward(Path([as_node(leaves[at]) for at in places], moving), tangents)
            pairs = zip(pushed, values, strict=True)
            return [t if t is None else cast_tangent(t, value.dtype) for t, value in pairs]

        if others:
            found = with_rule(
                *primals, *(saved[at] for at in others), rule=by_tracing, count=len(others)
            )
            nodes = replaced(nodes, others, found)
        return self.kept.as_tensors(nodes)[0]

    def again(self, primals: Nodes) -> Any:
        """What `fwd` saves when it runs once more, on tensors."""
        with self._captures.restored():
            return out_and_saved(call(self._fwd, *self._arguments.as_tensors(primals)))[1]


def _source(
    leaf: Any, node: Node, candidates: Sequence[tuple[Any, Node]], way: RanOn
) -> int | None:
    """Which of the arguments and results a saved array is, if `fwd` handed it on unchanged."""
    for position, (owner, original) in enumerate(candidates):
        if owner is not leaf or isinstance(leaf, Tensor) or node.spec != original.spec:
            continue
        if way is RanOn.EXAMPLES or np.array_equal(node.value, original.value, equal_nan=True):
            return position
    return None


def _same_tangent(primals: Nodes, results: Nodes, tangents: Nodes) -> list[Node]:
    """The rule of a saved array that `_source` matched: its source's tangent.

    The match may have been made on examples, so it is checked again on the real values.
    """
    (source,), (saved,) = primals, results
    is_same, one = source.equals(saved) | isnan(source), full((), 1, saved.dtype)
    return [scale(tangents[0], check(is_same, one, error=UnsupportedError, message=_PLAIN_FWD))]

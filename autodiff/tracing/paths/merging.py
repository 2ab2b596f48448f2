"""One result from those of all paths. A path that raised becomes a check at run time."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from autodiff.core import dataclass_nodes, trees
from autodiff.core.errors import TraceError
from autodiff.core.node import Node, constant
from autodiff.numpy_api.convert import as_node, is_weak
from autodiff.primitives.checks import check
from autodiff.primitives.elementwise import add
from autodiff.primitives.logic import both, cast, where
from autodiff.primitives.slicing import take_range
from autodiff.primitives.structure import reshape
from autodiff.primitives.transcendental import exp
from autodiff.tensor import Tensor, wrap
from autodiff.tensor.dispatch import lay_out
from autodiff.tensor.stand_ins import spacing_in
from autodiff.tracing.paths.repeats import Repeats
from kernels_numba.absence import ABSENT

_NUMBERS = (Tensor, np.ndarray, np.generic, int, float)

Failure = tuple[Node, Exception]
"""Where a path is taken, and what it raises."""


class Decision(NamedTuple):
    """Which way a path went at one condition."""

    condition: Node
    taken: bool
    line: str
    side: Node
    """True where the decision goes this way."""


class Outcome(NamedTuple):
    """One path, and what it returned or raised."""

    decisions: list[Decision]
    result: Any
    error: Exception | None


class CannotMergeError(TraceError):
    """The results of the paths cannot be made into one."""


def _like(model: Any, node: Node) -> Tensor:
    """A tensor that promotes and is laid out as `model`."""
    return lay_out(wrap(node, is_weak(model)), spacing_in(model))


def number_nodes(result: Any) -> dict[int, Node]:
    """The nodes of the numbers and arrays in a result, by their positions among its leaves."""
    leaves = trees.flatten(result)[0]
    return {at: as_node(x) for at, x in enumerate(leaves) if isinstance(x, _NUMBERS)}


def failures(outcomes: Sequence[Outcome]) -> list[Failure]:
    """For each path that raised, the condition under which it is taken, and its error."""
    return [
        (functools.reduce(both, [each.side for each in decisions]), error)
        for decisions, _, error in outcomes
        if error is not None
    ]


def folded(
    outcomes: Sequence[Outcome],
    alone: Callable[[Any], Any],
    merge: Callable[[Decision, Any, Any], Any],
    depth: int = 0,
) -> Any:
    """`alone(result)` for one path. For more, `merge(decision, if true, if false)` where they part.

    The paths share their first `depth` decisions.
    """
    if len(outcomes) == 1:
        return alone(outcomes[0].result)
    while len({each.decisions[depth].taken for each in outcomes}) == 1:
        depth += 1
    sides = ([x for x in outcomes if x.decisions[depth].taken == side] for side in (True, False))
    return merge(outcomes[0].decisions[depth], *(folded(x, alone, merge, depth + 1) for x in sides))


def select(outcomes: Sequence[Outcome], share: Repeats, exact: bool = True) -> Any:
    """The result of whichever path returns. Unless `exact`, only floats may differ between them."""

    whole = None if exact else dataclass_nodes.is_record  # the caller may go on to change it

    def shared(x: Any) -> Any:
        return _like(x, share(x.node)) if isinstance(x, Tensor) and x.node.scope else x

    def choose(decision: Decision, a: Any, b: Any) -> Any:
        if a is b or (type(a) is type(b) and isinstance(a, str | int) and a == b):
            return a
        if not (isinstance(a, _NUMBERS) and isinstance(b, _NUMBERS)) or np.shape(a) != np.shape(b):
            found = " and ".join(
                f"shape {np.shape(x)}" if isinstance(x, _NUMBERS) else repr(x) for x in (a, b)
            )
            raise CannotMergeError(
                f"{decision.line}: the branches return {found}. Give them one shape."
            )
        x, y = (wrap(share(as_node(each)), is_weak(each)) for each in (a, b))
        if not exact and "f" not in (x.dtype.kind, y.dtype.kind):
            raise CannotMergeError("The caller may need a plain integer.")
        chosen: Any = x if x.node is y.node else np.where(wrap(decision.condition), x, y)
        spacing = spacing_in(a) if spacing_in(a) == spacing_in(b) else None
        return lay_out(wrap(chosen.node, x.weak and y.weak), spacing)

    def merge(decision: Decision, *sides: Any) -> Any:
        (first, nesting), (second, other) = (trees.flatten(x, whole) for x in trees.alike(*sides))
        if nesting != other:
            found = f"{trees.describe(nesting)} and {trees.describe(other)}"
            raise CannotMergeError(
                f"{decision.line}: the branches return {found}. Nest them alike."
            )
        pairs = zip(first, second, strict=True)
        return trees.unflatten(nesting, [choose(decision, *pair) for pair in pairs])

    returned = [each for each in outcomes if each.error is None]
    if not returned:
        raise outcomes[0].error or AssertionError
    return folded(returned, lambda result: trees.map_leaves(shared, result, whole), merge)


def checked(result: Any, failed: Sequence[Failure], share: Repeats, arguments: Any = ()) -> Any:
    """The result, which like each of its derivatives now raises where a failing path is taken."""
    leaves, nesting = trees.flatten(result)
    nodes = number_nodes(result)
    if not nodes:
        raise CannotMergeError(
            f"A path raises {failed[0][1]!r}, and the function returns no number that could carry "
            "that check. Return its result."
        )
    checks = [(~condition, _described(error)) for condition, error in failed]

    def with_checks(x: Node) -> Node:
        for condition, params in checks:
            x = check(condition, x, **params)
        return x

    sources = share.sources([*nodes.values(), *(condition for condition, _ in failed)])
    sources += [x.node for x in trees.flatten(arguments)[0] if isinstance(x, Tensor)]
    sources = [x for x in dict.fromkeys(sources) if x.live and x.size]
    for at, node in nodes.items():
        if sources and node.dtype.kind == "f":
            # A derivative that is known to be zero is never computed, and would skip the checks.
            # So add a term that is absent and folds away, but has derivatives of every order.
            firsts = [take_range(reshape(x, (x.size,)), 0, 0, 1) for x in sources]
            total = functools.reduce(add, [cast(reshape(x, ()), node.dtype) for x in firsts])
            never = constant(np.False_)
            node = node + where(never, exp(where(never, with_checks(total), 0)), ABSENT)
        leaves[at] = _like(leaves[at], with_checks(node))
    return trees.unflatten(nesting, leaves)


def _described(error: Exception) -> dict[str, Any]:
    """A kernel raises `error(message)`, so take the nearest class that can be made that way."""
    message = str(error.args[0] if isinstance(error, KeyError) and error.args else error)
    for kind in type(error).__mro__:
        try:
            if str(kind(message)) == str(error):
                return {"error": kind, "message": message}
        except Exception:
            continue
    return {"error": RuntimeError, "message": str(error)}

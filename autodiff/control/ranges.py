"""A loop over a range, as the cheapest thing that it can be: arrays, a `scan` or a `while`."""

from __future__ import annotations

import numpy as np

from autodiff.control.choices import choose, repeat_while
from autodiff.control.counters import Counting
from autodiff.control.dependence import roles_of
from autodiff.control.guards import under
from autodiff.control.steps import is_while, scan
from autodiff.control.vectorising import all_at_once
from autodiff.core.arrays import INT64
from autodiff.core.graph import Graph, bytes_of
from autodiff.core.node import Node, Nodes, constant, full
from autodiff.core.state import setting, state
from autodiff.primitives.extrema import minimum
from autodiff.primitives.indexing import gather

_LONGEST_LISTED = 1 << 24
"""A longer loop carries its counter. A list of its values makes them affine for the compiler."""
_MOST_EAGER_BYTES = 1 << 30
_LARGEST_TABLE = 1 << 12


def _as_while(scope: Counting, body: Graph, starts: Nodes) -> list[Node]:
    def step(counter: Node, *carries: Node) -> Nodes:
        # A sample that has ended must keep to the bounds from which its checks were proved.
        last = None if scope.length is None else full((), scope.length - 1, INT64)
        goes_on, *following = body(counter if last is None else minimum(counter, last), *carries)
        return [goes_on & (counter + 1 < scope.last), counter + 1, *following]

    return repeat_while(step, scope.first < scope.last, [scope.first, *starts], scope.serial)[1:]


def _as_scan(length: int, body: Graph, starts: Nodes) -> list[Node]:
    counter = body.inputs[0]
    is_used = counter in body.outputs or any(counter in node.operands for node in body.nodes)
    if is_used and length <= _LONGEST_LISTED:
        listed = [constant(np.arange(length))]
        return scan(lambda own, at, _: (body(*at, *own), []), starts, listed, [], length)[0]

    def step(own: Nodes, *others: Nodes) -> tuple[Nodes, Nodes]:
        return [own[0] + 1, *body(*own)], []

    return scan(step, [full((), 0, INT64), *starts], [], [], length)[0][1:]


def _is_better_in_order(body: Graph) -> bool:
    """Rows of unknown lengths, as in a CSR matrix, would all wait for the longest."""
    parts = (part for x in body.nodes if is_while(x) for part in x.params["body"].nodes)
    return state.compiling and any(
        x.primitive is gather and x.operands[0].size > _LARGEST_TABLE for x in parts
    )


def run_range(
    scope: Counting, carries: Nodes, following: Nodes, starts: Nodes, goes_on: Node | None = None
) -> list[Node]:
    """The last carries, for one step from the scope's inputs `carries` to `following`.

    Call it inside the scope. Where `goes_on` is false, that step is the last.
    """
    inputs, length = [scope.counter, *carries], scope.length
    with setting(recording=True):
        if length == 0:
            return list(starts)
        if length is None or goes_on is not None:
            goes_on = constant(np.True_) if goes_on is None else goes_on
            return _as_while(scope, Graph(inputs, [goes_on, *following]), starts)
        if scope.taken is not None:
            following = under(scope.taken, following, scope.serial)
            following = choose(scope.taken, following, carries, scope.serial)
        body = Graph(inputs, following)
        held = length * sum(bytes_of(node) for node in body.nodes if not node.primitive.view)
        fits = length <= _LONGEST_LISTED * 4 and (state.compiling or held <= _MOST_EAGER_BYTES)
        roles = roles_of(scope, body) if fits and not _is_better_in_order(body) else None
        found = {} if roles is None else all_at_once(scope, body, starts, roles)
        in_order = _as_scan(length, body, starts) if len(found) < len(starts) else []
        return [found[at] if at in found else in_order[at] for at in range(len(starts))]

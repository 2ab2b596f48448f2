"""The order in which a graph is rewritten."""

from __future__ import annotations

import functools

from autodiff.compiler.passes.hoisting import hoist, sink
from autodiff.compiler.passes.loops import assume_running, on_bodies, on_loops, prune, tidy
from autodiff.compiler.passes.merging import merge_loops
from autodiff.compiler.passes.simplify import simplify
from autodiff.compiler.passes.sums import rewrite_sums
from autodiff.compiler.passes.totals import continue_totals
from autodiff.control.scan import scan_p
from autodiff.core.graph import Graph
from autodiff.core.state import setting


def _tidied(graph: Graph) -> Graph:
    return prune(simplify(on_loops(graph, tidy)))


def _with_better_loops(graph: Graph, in_lanes: bool) -> Graph:
    graph = simplify(graph)
    if not any(node.primitive is scan_p for node in graph.nodes):
        return graph
    graph = _tidied(merge_loops(prune(graph)))
    graph = _tidied(on_bodies(graph, functools.partial(_with_better_loops, in_lanes=in_lanes)))
    # With a sample in each lane, a step is as wide as all the steps would be.
    return graph if in_lanes else _tidied(on_loops(_tidied(on_loops(graph, sink)), hoist))


def _with_better_sums(graph: Graph, in_lanes: bool) -> Graph:
    # Nothing may be hoisted after this, since a check would leave a loop that may take no step.
    graph = graph if in_lanes else on_loops(graph, assume_running)
    return on_bodies(
        rewrite_sums(graph), lambda body: _with_better_sums(continue_totals(body), in_lanes)
    )


def prepare(graph: Graph, in_lanes: bool) -> Graph:
    """The same function, as lowering wants it. All that `graph` captures must have a value."""
    with setting(recording=False):
        return _with_better_sums(_with_better_loops(graph, in_lanes), in_lanes)

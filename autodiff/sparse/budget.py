"""How large an assembly may grow. Its code has a copy of the element's for each slot."""

from __future__ import annotations

from autodiff.compiler.pipeline import Run, Uncompiled, compile_graph
from autodiff.core.graph import Graph
from autodiff.core.node import Node, Scope

MOST_OPERATIONS = 5000
_MOST_ATTEMPTED = 3 * MOST_OPERATIONS
"""Some operations are applied on paths that come to nothing."""


class TooLargeError(Exception):
    """One kernel cannot hold the assembly."""


class Budget(Scope):
    """A scope that gives up early, long before a trace's own limit."""

    _spent = 0

    def adopt(self, node: Node) -> None:
        self._spent += 1
        if self._spent > _MOST_ATTEMPTED:
            raise TooLargeError


def one_kernel(graph: Graph) -> Run:
    if len(graph.nodes) > MOST_OPERATIONS or isinstance(run := compile_graph(graph), Uncompiled):
        raise TooLargeError
    return run

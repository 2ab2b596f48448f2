"""Limits on the size of an assembly's kernel, beyond which colouring is used instead."""

from __future__ import annotations

import warnings

from autodiff.compiler.pipeline import Run, Uncompiled, compile_graph
from autodiff.core.graph import Graph
from autodiff.core.node import Node, Scope

MOST_OPERATIONS = 15_000
_QUICK_TO_COMPILE, _VALUES_PER_OPERATION = 600, 10
"""More operations than the first must each serve that many values, to repay their compilation."""


class OverBudgetError(Exception):
    """The assembly does not fit in a kernel, or is not worth compiling."""


class Budget(Scope):
    """A scope that raises `OverBudgetError` as soon as it has too many nodes."""

    def adopt(self, node: Node) -> None:
        self.count += 1
        if self.count > MOST_OPERATIONS:
            raise OverBudgetError


def one_kernel(graph: Graph, values: int) -> Run:
    """Compile a graph that computes so many `values`, or raise if that would not pay."""
    if len(graph.nodes) > max(_QUICK_TO_COMPILE, values / _VALUES_PER_OPERATION):
        raise OverBudgetError
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "This function unrolls")
        run = compile_graph(graph)
    if isinstance(run, Uncompiled):
        raise OverBudgetError
    return run

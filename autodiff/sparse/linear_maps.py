"""The product with a Jacobian or its transpose, as a graph from one flat vector to another."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from autodiff.core.graph import Graph, reapply
from autodiff.core.node import Node, Scope, constant
from autodiff.primitives.contraction import contract_p
from autodiff.primitives.logic import cast
from autodiff.primitives.slicing import take_range
from autodiff.primitives.structure import reshape
from autodiff.transforms.forward import push_forward
from autodiff.transforms.jacobians import settle
from autodiff.transforms.matrices import join
from autodiff.transforms.path import Path
from autodiff.transforms.reverse import pull_back
from autodiff.transforms.scan import scan_p
from kernels_numba.absence import ABSENT


def linear_map(path: Path, forward: bool) -> Graph:
    sources, targets = (path.inputs, path.outputs)[:: 1 if forward else -1]
    bounds = itertools.pairwise([0, *itertools.accumulate(node.size for node in sources)])
    with Scope("a sparse derivative") as scope:
        seed = scope.input((sum(node.size for node in sources),), join(sources).dtype)
        seeds = [
            cast(reshape(take_range(seed, 0, *part), node.shape), node.dtype)
            for node, part in zip(sources, bounds, strict=True)
        ]
        found = (push_forward if forward else pull_back)(path, seeds)
        return _with_absent_zeros(Graph([seed], [join(list(map(settle, found, targets)))]), {})


def _with_absent_zeros(graph: Graph, known: dict[Node, Any]) -> Graph:
    """The zeros of a constant matrix become structure, so that no NaN can cross them.

    `known` has the values of the inputs through which constants reach the body of a loop.
    """

    def step(node: Node, operands: list[Any]) -> Any:
        if node.primitive is contract_p:
            for at, value in enumerate(known.get(x, x.value) for x in node.operands):
                if value is not None and node.params["absent"][1 - at] and not value.all():
                    operands[at] = constant(np.where(value == 0, ABSENT, value))
                    return contract_p(*operands, labels=node.params["labels"], absent=(True, True))
        if node.primitive is scan_p:
            body, steps = node.params["body"], node.params["steps"]
            shared = zip(steps.split(body.inputs)[2], steps.split(node.operands)[2], strict=True)
            values = {inner: known.get(outer, outer.value) for inner, outer in shared}
            return scan_p(*operands, body=_with_absent_zeros(body, values), steps=steps)
        return reapply(node, operands)

    with Scope("a sparse derivative") as scope:
        inputs = [scope.input(*node.spec) for node in graph.inputs]
        return Graph(inputs, graph.interpret(inputs, step, lambda node: node))

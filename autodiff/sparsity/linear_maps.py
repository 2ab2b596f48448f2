"""The product with a Jacobian or its transpose, as a graph from one flat vector to another."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from autodiff.compiler.passes.simplify import compact
from autodiff.control.scan import scan_p
from autodiff.core.graph import Graph, reapply
from autodiff.core.node import Node, Scope, Spec, constant
from autodiff.core.shapes import spans, total_size
from autodiff.primitives.contraction import contract_p
from autodiff.primitives.elementwise import add, scale, scale_both
from autodiff.primitives.indexing import gather, scatter_add
from autodiff.primitives.logic import cast
from autodiff.primitives.slicing import take_range
from autodiff.primitives.structure import absent_like, reshape
from autodiff.transforms.forward import push_forward
from autodiff.transforms.jacobians import settle
from autodiff.transforms.matrices import join
from autodiff.transforms.path import Path
from autodiff.transforms.reverse import at_zero, pull_back
from kernels_numba.absence import ABSENT

_LONGEST_ROW = 16


def linear_map(path: Path, forward: bool) -> Graph:
    sources, targets = (path.inputs, path.outputs)[:: 1 if forward else -1]
    bounds = spans(node.size for node in sources)
    with Scope("a sparse derivative") as scope:
        seed = scope.input((total_size(sources),), join(sources).dtype)
        seeds = [
            cast(reshape(take_range(seed, 0, *part), node.shape), node.dtype)
            for node, part in zip(sources, bounds, strict=True)
        ]
        found = (push_forward if forward else pull_back)(path, seeds)
        return Graph([seed], [join(list(map(settle, found, targets)))])


def transposed(linear: Callable[[Node], Node], spec: Spec) -> Graph:
    """The transpose of a linear function of one array, as a graph."""
    with Scope("a sparse derivative") as scope:
        tangent = scope.input(*spec, live=True)
        result = linear(tangent)
        seed = scope.input(*result.spec)
        (found,) = at_zero(pull_back(Path([result], [tangent]), [seed]), [tangent])
        return Graph([seed], [absent_like(tangent) if found is None else found])


def with_sparse_constants(graph: Graph, largest: float = math.inf, shared: Any = ()) -> Graph:
    """The zeros of a constant matrix become structure, which no NaN can cross.

    That is left out for one with more entries than `largest`. For a loop's body, `shared` pairs
    inputs with the values of the constants that they stand for.
    """
    known = dict(shared)

    def step(node: Node, operands: list[Any]) -> Any:
        if node.primitive is contract_p:
            for at, value in enumerate(known.get(x, x.value) for x in node.operands):
                is_factor = value is not None and node.params["absent"][1 - at]
                if is_factor and compact(value).size <= largest and not value.all():
                    operands[at] = constant(np.where(value == 0, ABSENT, value))
                    return contract_p(*operands, labels=node.params["labels"], absent=(True, True))
        if node.primitive is scan_p:
            body, steps = node.params["body"], node.params["steps"]
            values = [known.get(x, x.value) for x in steps.split(node.operands)[2]]
            pairs = zip(steps.split(body.inputs)[2], values, strict=True)
            return scan_p(*operands, body=with_sparse_constants(body, largest, pairs), steps=steps)
        by_rows = _by_rows(node.size, *operands) if node.primitive is scatter_add else None
        return reapply(node, operands) if by_rows is None else by_rows

    with Scope("a sparse derivative") as scope:
        inputs = [scope.input(*node.spec) for node in graph.inputs]
        return Graph(inputs, graph.interpret(inputs, step, lambda node: node))


def _by_rows(height: int, terms: Node, rows: Node) -> Node | None:
    """A scatter that is a sparse matrix with even rows times a vector, as gathers; or None."""
    if terms.ndim != 1 or terms.primitive is not scale or terms.operands[0].primitive is not gather:
        return None
    (x, columns), weights = terms.operands[0].operands, terms.operands[1]
    if any(each.value is None or each.shape != terms.shape for each in (rows, columns, weights)):
        return None
    counts = np.bincount(rows.value, minlength=height)
    width = counts.max(initial=0)
    if not 0 < width <= _LONGEST_ROW or width * height > 1.5 * terms.size:
        return None
    order, starts = np.argsort(rows.value, kind="stable"), np.cumsum(counts) - counts
    parts = []
    for rank in range(width):
        entries = order.take(starts + rank, mode="clip")
        factors = constant(np.where(rank < counts, weights.value[entries] + 0.0, ABSENT))
        parts.append(scale_both(gather(x, constant(columns.value[entries]), axis=0), factors))
    return functools.reduce(add, parts)

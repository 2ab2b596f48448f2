"""A sparse Jacobian as nodes, which can be solved with, batched and differentiated again."""

from __future__ import annotations

import numpy as np

from autodiff.control.closures import recorded
from autodiff.control.steps import scan
from autodiff.core.graph import Graph
from autodiff.core.node import Node, Nodes, constant, full
from autodiff.primitives.indexing import gather
from autodiff.primitives.logic import cast, where
from autodiff.primitives.slicing import concat
from autodiff.primitives.structure import flat
from autodiff.sparsity.compression import Sweep, compress
from autodiff.sparsity.linear_maps import linear_map
from autodiff.sparsity.pattern import find_pattern
from autodiff.transforms.path import Path
from kernels_numba.absence import ABSENT


def _entries(linear: Graph, sweep: Sweep) -> Node:
    """The matrix's entries that the sweep finds, from a loop over its colours."""
    (source,), (target,) = linear.inputs, linear.outputs

    def product(carries: Nodes, colour: Nodes, shared: Nodes) -> tuple[Nodes, Nodes]:
        chosen = constant(sweep.colours.astype(np.int64)).equals(colour[0])
        return [], linear(where(chosen, full((), 1, source.dtype), ABSENT))

    count = sweep.product_count
    (products,) = scan(product, [], [constant(np.arange(count))], [], count)[1]
    places = sweep.products.astype(np.int64) * target.size + sweep.positions
    return gather(flat(products), constant(places), axis=0)


def jacobian_triplets(function: Graph, known: dict[int, Node]) -> Graph:
    """A graph for the values, rows and columns of the Jacobian in the first input.

    The pattern holds for any values, but those of the inputs that are `known`, by position.
    """

    def triplets(*inputs: Node) -> list[Node]:
        path = Path(function(*(known.get(at, x) for at, x in enumerate(inputs))), inputs[:1])
        forward = linear_map(path, forward=True)
        pattern, dtype = find_pattern(forward), inputs[0].dtype
        sweeps = compress(pattern)
        parts = [_entries(forward if x.forward else linear_map(path, False), x) for x in sweeps]
        order = np.concatenate([np.zeros(0, int), *(sweep.entries for sweep in sweeps)])
        places = pattern.tocoo()
        rows, columns = (constant(x[order].astype(np.int64)) for x in (places.row, places.col))
        return [concat([cast(x, dtype) for x in parts] or [full((0,), 0, dtype)]), rows, columns]

    return recorded(triplets, [x.spec for x in function.inputs])

"""Choosing how much to unroll: a graph is lowered in several ways, and the best draft is kept.

Flat code runs faster, since its masks fold away, and loops compile sooner.
"""

from __future__ import annotations

import math

import numpy as np

from autodiff.compiler.lower.builder import ENTRIES_PER_INSTRUCTION, TooLargeError
from autodiff.compiler.lower.plan import Unrolling
from autodiff.compiler.lower.program import Batch, lower
from autodiff.compiler.passes.constants import Constants, form_of, graphs_in
from autodiff.compiler.passes.products import suits_blas
from autodiff.compiler.schedule.stages import Draft, draft_of
from autodiff.core.forms import Form, Reduction
from autodiff.core.graph import Graph
from autodiff.core.node import Node

LARGEST_PROGRAM = 20_000
"""In instructions. A larger one would take too long to compile."""

_QUICK_TO_COMPILE = 1500
_LARGEST_FLAT = 1024
_DENSE_DEPTH, _DENSE_TERMS = 12, 1000
_WORTHWHILE = 0.97
UNROLLINGS = (
    Unrolling(4, 16),
    Unrolling(16, 16),
    Unrolling(32, 1024),
    Unrolling(256, math.inf),
)


def _form_beside_blas(node: Node) -> Form | None:
    return None if suits_blas(node) else form_of(node)


def _is_dense(node: Node, form: Reduction) -> bool:
    """Whether it is a matrix product of which nothing would fold, and a loop is about as fast."""
    if not form.multiply:
        return False
    depth = math.prod(form.lengths)
    is_sparse = any(not x.scope and 4 * np.count_nonzero(x.value) < x.size for x in node.operands)
    return depth >= _DENSE_DEPTH and depth * node.size > _DENSE_TERMS and not is_sparse


def _candidates(graph: Graph) -> dict[Unrolling, list[int]]:
    """The ways to unroll that differ for this graph, each with the entries of every node."""
    nodes = [x for each in graphs_in(graph) for x in (*each.inputs, *each.outputs, *each.nodes)]
    forms = [(x, form_of(x)) for x in nodes if x.dtype is not None]
    shapes = [x.shape for x, _ in forms]
    shapes += [form.lengths for _, form in forms if isinstance(form, Reduction)]
    dense = [
        max(form.lengths) for x, form in forms if isinstance(form, Reduction) and _is_dense(x, form)
    ]
    found: dict[Unrolling, list[int]] = {}
    for unrolling in UNROLLINGS:
        entries = [unrolling.unrolled(shape) for shape in shapes]
        unrolls_a_product = unrolling.entries > 16 and any(n <= unrolling.length for n in dense)
        if not found or not (entries in found.values() or unrolls_a_product):
            found[unrolling] = entries
    return found


def best_draft(
    graph: Graph, constants: Constants, batch: Batch | None, blas: bool, programs: int = 1
) -> Draft | None:
    """The draft of a prepared graph that best trades running time for size. None if too large.

    With `blas`, large products become calls. If the graph holds several alternative `programs`, as
    for `modes.py`, it may be that many times larger.
    """
    form, candidates = _form_beside_blas if blas else form_of, _candidates(graph)
    quick = _QUICK_TO_COMPILE * programs
    # Code that runs for many samples repays a longer compilation.
    patience = (LARGEST_PROGRAM if batch else 2 * _QUICK_TO_COMPILE) / 4

    def merit(draft: Draft) -> float:
        return draft.time * (1 + max(0, draft.size - quick) / patience)

    def attempt(unrolling: Unrolling, largest: float) -> Draft | None:
        entries = candidates[unrolling]
        if (
            max(entries, default=0) > largest
            or sum(entries) > 2 * ENTRIES_PER_INSTRUCTION * largest
        ):
            return None
        try:
            draft = draft_of(lower(graph, constants, form, batch, unrolling, largest))
        except TooLargeError:
            return None
        return draft if draft.size <= LARGEST_PROGRAM else None

    *others, flattest = candidates
    # Without a long loop of its own, short flat code cannot be beaten by enough to matter.
    is_small = others and (batch or len([*graphs_in(graph)]) == 1)
    is_small = is_small and all(x.size <= _LARGEST_FLAT for x in graph.nodes if x.dtype is not None)
    first = attempt(flattest, quick) if is_small and flattest.entries > 16 else None
    if first and first.size <= quick:
        return first
    best = None
    for unrolling in candidates:
        largest: float = LARGEST_PROGRAM
        if best is not None:  # each instruction runs at least once
            largest = min(
                quick + math.sqrt(merit(best) * patience),
                largest if batch else best.size + 2 * quick,
            )
        draft = (unrolling is flattest and first) or attempt(unrolling, largest)
        if draft and (best is None or merit(draft) < _WORTHWHILE * merit(best)):
            best = draft
        elif best and (draft is None or draft.time > 2 * best.time):
            break
    return best

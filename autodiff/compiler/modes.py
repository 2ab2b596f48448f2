"""Choosing forward or reverse mode for a Jacobian or a Hessian.

Sizes decide, except for a small function under `jit`. Then each mode is built and lowered, and the
one with the fewest instructions is kept.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from autodiff.compiler.drafts import best_draft
from autodiff.compiler.lower.program import Batch
from autodiff.compiler.passes.constants import Constants, fingerprint
from autodiff.compiler.passes.stages import prepare
from autodiff.compiler.schedule.stages import draft_of
from autodiff.core import trees
from autodiff.core.errors import UnsupportedError
from autodiff.core.graph import Graph, history
from autodiff.core.node import Node
from autodiff.core.shapes import total_size
from autodiff.core.state import setting, state
from autodiff.transforms.jacobians import Blocks, forward_jacobian, mirror, reverse_jacobian
from kernels_numba import jit

_MOST_COUNTED_INPUTS = 32
_MOST_COUNTED_NODES = 600
_LARGEST_COUNTED_ARRAY = 256
_LANES = 4


def _worth_counting(outputs: Sequence[Node], inputs: Sequence[Node]) -> bool:
    if not (state.compiling and inputs and all(node.scope for node in inputs)):
        return False
    nodes = Graph(inputs, outputs).nodes
    return (
        total_size(inputs) <= _MOST_COUNTED_INPUTS
        and len(nodes) <= _MOST_COUNTED_NODES
        and all(node.dtype is not None and node.size <= _LARGEST_COUNTED_ARRAY for node in nodes)
    )


def _counts(candidates: Sequence[Any], inputs: Sequence[Node]) -> list[float]:
    """Each candidate's instructions per tile. They are lowered together, as they share most."""
    groups = [trees.flatten(candidate)[0] for candidate in candidates]
    outputs = [node for group in groups for node in group]
    newest = max(node.serial for node in inputs)
    newer = history(outputs, lambda node: node.scope is not None and node.serial > newest)
    used = dict.fromkeys([*outputs, *(operand for node in newer for operand in node.operands)])
    outer = [
        node
        for node in used
        if node.scope and node not in inputs and (node.serial < newest or not node.operands)
    ]
    graph = prepare(Graph([*inputs, *outer], outputs), in_lanes=True)
    unknown = [float("inf")] * len(groups)
    if not all(node.primitive.lower for node in graph.nodes):
        return unknown
    batch = Batch((0,) * len(inputs) + (None,) * len(outer), (0,) * len(outputs), _LANES)
    constants = Constants(graph)

    def count() -> list[float]:
        if (draft := best_draft(graph, constants, batch, False, len(groups))) is None:
            return unknown
        results = iter(draft.program.outputs)
        return [draft_of(draft.program, [next(results) for _ in group]).time for group in groups]

    key = fingerprint(graph, constants, len(inputs), list(map(len, groups)))
    return jit.remembered(f"counts_{key}", count)


def _cheapest(families: Sequence[Sequence[Any]], inputs: Sequence[Node]) -> Any:
    """Of equally cheap candidates, the first."""
    counts = [count for family in families for count in _counts(family, inputs)]
    return [candidate for family in families for candidate in family][counts.index(min(counts))]


def _modes(outputs: Sequence[Node], inputs: Sequence[Node]) -> list[Any]:
    """The modes that could be best, with the one that sizes suggest first."""
    wide = total_size(outputs) < total_size(inputs) or total_size(outputs) == 1
    return [forward_jacobian, reverse_jacobian][:: -1 if wide else 1]


def best_jacobian(outputs: Sequence[Node], inputs: Sequence[Node]) -> Blocks:
    modes = _modes(outputs, inputs)
    if total_size(outputs) > _MOST_COUNTED_INPUTS or not _worth_counting(outputs, inputs):
        try:
            return modes[0](outputs, inputs)
        except UnsupportedError:  # a custom_vjp may lack forward mode
            return reverse_jacobian(outputs, inputs)
    return _cheapest([[mode(outputs, inputs)] for mode in modes], inputs)


def best_hessian(outputs: Sequence[Node], inputs: Sequence[Node]) -> list[Blocks]:
    """The second derivatives, as blocks indexed by output, input and input."""
    modes = _modes(outputs, inputs)
    counting = total_size(outputs) <= _MOST_COUNTED_INPUTS and _worth_counting(outputs, inputs)
    with setting(recording=True):
        firsts = [mode(outputs, inputs) for mode in modes[: 1 + counting]]
    pairs = [(firsts[0], forward_jacobian)]
    if counting:
        pairs.append((firsts[1], forward_jacobian))
        if total_size(outputs) == 1:
            pairs.append((firsts[0], reverse_jacobian))
    families = []
    for first, mode in pairs:
        seconds = [mode(row, inputs) for row in first]
        triangles = (True, False)[: 1 + counting]
        families.append([[mirror(each, inputs, upper) for each in seconds] for upper in triangles])
    return _cheapest(families, inputs) if counting else families[0][0]

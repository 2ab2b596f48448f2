"""Sums for a kernel: scattered terms go straight into their total, and long ones to float64."""

from __future__ import annotations

import math
from typing import Any

from autodiff.compiler.passes.products import suits_blas
from autodiff.compiler.passes.simplify import is_all_absent, rewrite
from autodiff.core.arrays import FLOAT32, FLOAT64
from autodiff.core.forms import Assembly, Patch, Scatter
from autodiff.core.graph import Graph, reapply
from autodiff.core.node import Node, Nodes, full
from autodiff.core.primitive import Primitive
from autodiff.core.shapes import spans
from autodiff.primitives.contraction import contract_p
from autodiff.primitives.elementwise import add, fill_absent
from autodiff.primitives.identity import pick
from autodiff.primitives.indexing import scatter_add
from autodiff.primitives.logic import cast, cast_tangent
from autodiff.primitives.slicing import concat_p, embed_p, take_range
from autodiff.primitives.structure import reshape, reshape_p, sum_over, sum_p
from kernels_numba.absence import ABSENT

_LONGEST_IN_FLOAT32, _DEEPEST_IN_FLOAT32 = 64, 1024
"""A kernel adds term after term, so a longer sum needs float64 to match NumPy's pairwise one."""

Parts = list[Patch | Scatter]


def _lower(node: Node) -> Assembly:
    operands, parts = iter(node.operands[1:]), Parts()
    for place in node.params["places"]:
        is_axis = isinstance(place, int)
        source = next(operands)
        parts.append(Scatter(source, next(operands), place) if is_axis else Patch(source, place))
    return Assembly(node.operands[0], parts, True)


def _not_for_values(*arguments: Any, **params: Any) -> Any:
    raise AssertionError("add_into exists only within the compiler.")


add_into_p = Primitive(
    name="add_into",
    infer=lambda base, *others, places: base.spec,
    kernel=_not_for_values,
    batch=_not_for_values,
    tangent=None,
    lower=_lower,
)
"""(base, then each part's source and perhaps index, places=an axis or a region for each part)."""


def _add_into(base: Node, parts: Parts) -> Node:
    operands = [x for part in parts for x in part if isinstance(x, Node)]
    return add_into_p(base, *operands, places=tuple(part[-1] for part in parts))


def _split(updates: Node, index: Node, axis: int) -> Parts:
    """The gathers of one array were joined for one scatter. Apart, they share their loops."""
    is_joined = updates.primitive is concat_p and updates.params["axis"] == axis
    if not is_joined or index.shape[axis] == 1:
        return [Scatter(updates, index, axis)]
    lengths = [piece.shape[axis] for piece in updates.operands]
    indices: Nodes = index.operands
    if not (
        index.primitive is concat_p
        and [x.shape[axis] for x in indices] == lengths
        and index.params["axis"] == axis
    ):
        indices = [take_range(index, axis, *bounds) for bounds in spans(lengths)]
    return [Scatter(*pair, axis) for pair in zip(updates.operands, indices, strict=True)]


def _scatter(node: Node, updates: Node, index: Node) -> Node:
    parts = _split(updates, index, node.params["axis"])
    if node.dtype != FLOAT32 or updates.size <= max(_LONGEST_IN_FLOAT32, node.size // 16):
        return _add_into(full(node.shape, ABSENT, node.dtype), parts)
    wide = [part._replace(source=cast(part.source, FLOAT64)) for part in parts]
    return cast_tangent(_add_into(full(node.shape, ABSENT, FLOAT64), wide), FLOAT32)


def _sum(node: Node, x: Node) -> Node:
    axes = node.params["axes"]
    while node.size == 1 and x.primitive is reshape_p and x.size:
        x = x.operands[0]
        axes = range(x.ndim)
    if node.dtype != FLOAT32 or x.size <= _LONGEST_IN_FLOAT32 * node.size:
        return reshape(sum_over(x, axes), node.shape)
    return reshape(cast_tangent(sum_over(cast(x, FLOAT64), axes), FLOAT32), node.shape)


def _loose_parts(old: Node, new: Node, uses: dict[Node, int]) -> tuple[Node, Parts] | None:
    """If a term is nothing but parts, which nobody else reads: their array, and the parts."""
    while old.primitive is reshape_p and uses[old] == 1:
        old = old.operands[0]
    while new.primitive is reshape_p:
        new = new.operands[0]
    if uses[old] > 1 or new.primitive not in (add_into_p, embed_p):
        return None
    base, parts, _ = new.primitive.lower(new)
    if base is None:
        is_slight = 4 * sum(part.source.size for part in parts) <= new.size
        return (new, parts) if is_slight and new.size > _LONGEST_IN_FLOAT32 else None
    return (new, parts) if is_all_absent(base) else None


def rewrite_sums(graph: Graph) -> Graph:
    uses = graph.count_uses()

    def step(node: Node, operands: list[Any]) -> Any:
        primitive = node.primitive
        if primitive is pick or not any(x.scope for x in operands):
            return reapply(node, operands)
        if primitive is scatter_add:
            return _scatter(node, *operands)
        if primitive is sum_p:
            return _sum(node, *operands)
        if primitive is contract_p and node.dtype == FLOAT32 and _is_long_and_thin(node):
            wide = contract_p(*(cast(x, FLOAT64) for x in operands), **node.params)
            return cast_tangent(wide, FLOAT32)
        if primitive in (add, fill_absent) and node.dtype.kind != "b":
            terms = [*operands, full(node.shape, 0, node.dtype)][:2]
            loose = [
                _loose_parts(*pair, uses) for pair in zip(node.operands, operands, strict=True)
            ]
            for side in range(len(loose))[::-1] if terms[0].shape == terms[1].shape else ():
                if (found := loose[side]) is not None:
                    (whole, parts), base = found, terms[1 - side]
                    if (other := [*loose, None][1 - side]) and other[0].shape == whole.shape:
                        base, parts = full(whole.shape, ABSENT, whole.dtype), other[1] + parts
                    return reshape(_add_into(reshape(base, whole.shape), parts), node.shape)
        return reapply(node, operands)

    return rewrite(graph, step)


def _is_long_and_thin(node: Node) -> bool:
    """BLAS takes the other long products, and adds their terms in blocks."""
    depth = math.prod(node.primitive.lower(node).lengths)
    return depth > _DEEPEST_IN_FLOAT32 and not suits_blas(node)

"""Slices along a long axis move to the inputs, so that a stencil's rows become independent.

In `y = f(x); y[1:] - y[:-1]`, row i needs two rows of y. In `f(x[1:]) - f(x[:-1])` it needs one row
of each of two views, and is one kernel. Where arrays are joined or padded, the result is computed
in segments, in each of which every row has the same formula.
"""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

from autodiff.compiler.rows import row_options
from autodiff.core.graph import Graph, reapply
from autodiff.core.node import Node, Scope, full
from autodiff.core.shapes import spans, with_entry
from autodiff.primitives.slicing import (
    assign_p,
    assign_region,
    concat,
    concat_p,
    embed_p,
    kept_axes,
    slice_p,
    take_range,
    take_region,
)
from kernels_numba.absence import ABSENT

_SMALLEST_ARRAY, _FEWEST_ROWS = 1 << 14, 64
_MOST_SHIFTS = 3
"""A node that would be computed more often than this is stored instead."""
_MOST_CUTS = 4
NO_AXIS = -1


class Link(NamedTuple):
    """Row i of a node, for i in `rows`, needs row i + `shift` along `axis` of an operand."""

    position: int
    axis: int
    """Or NO_AXIS, for an operand that fills one row."""
    rows: range
    shift: int


def _long_axis(node: Node) -> int | None:
    if node.dtype is None or node.size < _SMALLEST_ARRAY:
        return None
    return next((axis for axis, length in enumerate(node.shape) if length >= _FEWEST_ROWS), None)


def _links(node: Node, axis: int) -> tuple[list[Link], bool] | None:
    """How the node's rows come from its operands', and whether they simply line up."""
    whole, params = range(node.shape[axis]), node.params
    for option in row_options(node):
        if option.result == axis:
            pairs = enumerate(option.operands)
            return [Link(at, along, whole, 0) for at, along in pairs if along is not None], True
    if node.primitive is slice_p:
        source = kept_axes(params["region"])[axis]
        part = params["region"][source]
        return ([Link(0, source, whole, part.start)], False) if part.step == 1 else None
    sources = [axis] * len(node.operands)
    if node.primitive is concat_p:
        bounds = spans(operand.shape[axis] for operand in node.operands)
        parts = list(itertools.starmap(range, bounds))
    elif node.primitive is embed_p:
        places = [whole if each[axis] is None else each[axis] for each in params["regions"]]
        parts = [range(at, at + 1) if isinstance(at, int) else at for at in places]
        sources = [
            kept.index(axis) if axis in kept else NO_AXIS
            for kept in map(kept_axes, params["regions"])
        ]
    elif node.primitive is assign_p:
        parts = [whole, params["region"][axis]]
    else:
        return None
    ends = {end for part in parts for end in (part.start, part.stop)}
    if len(ends) > _MOST_CUTS + 2 or any(part.step != 1 for part in parts):
        return None
    return [Link(at, sources[at], part, -part.start) for at, part in enumerate(parts)], False


class _Rewriter:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.axes: dict[Node, int] = {}
        self.links: dict[Node, list[Link]] = {}
        self.irregular: set[Node] = set()
        for node in graph.nodes:
            axis = _long_axis(node)
            if axis is not None and (found := _links(node, axis)) is not None:
                self.axes[node], self.links[node] = axis, found[0]
                self.irregular.update([] if found[1] else [node])
        self.stored = set(graph.outputs)
        """The nodes that are computed whole. The others exist only as the windows that are used."""

    def _flows(self, node: Node) -> list[tuple[Link, Node]]:
        """The links to operands that are not stored."""
        pairs = [(link, node.operands[link.position]) for link in self.links.get(node, ())]
        return [
            (link, x) for link, x in pairs if self.axes.get(x) == link.axis and x not in self.stored
        ]

    def _limit_shifts(self) -> None:
        shifts: dict[Node, set[int]] = {}
        for node in reversed(self.graph.nodes):
            cheap = node.primitive.lanes or (
                node.primitive.linear and node.primitive.name != "contract"
            )
            if not node.primitive.view and len(shifts.get(node, ())) > (
                _MOST_SHIFTS if cheap else 1
            ):
                self.stored.add(node)
            own = {0} if node in self.stored else shifts.get(node, {0})
            flows = self._flows(node)
            for link, operand in flows:
                shifts.setdefault(operand, set()).update(each + link.shift for each in own)
            linked = {link.position for link, _ in flows}
            self.stored.update(x for at, x in enumerate(node.operands) if at not in linked)

    def _segments(self) -> dict[Node, list[range]]:
        cuts: dict[Node, list[int]] = {}
        for node, links in self.links.items():
            length = node.shape[self.axes[node]]
            own = {0, length, *(end for link in links for end in (link.rows.start, link.rows.stop))}
            inherited = {
                cut - link.shift
                for link, operand in self._flows(node)
                for cut in cuts[operand]
                if cut - link.shift in link.rows
            }
            if len(own | inherited) > _MOST_CUTS + 2:
                self.stored.update(x for _, x in self._flows(node) if len(cuts[x]) > 2)
                inherited = set()
            cuts[node] = sorted(own | inherited)
        return {
            node: list(itertools.starmap(range, itertools.pairwise(bounds)))
            for node, bounds in cuts.items()
        }

    def run(self) -> Graph:
        self._limit_shifts()
        segments = self._segments()
        wanted: dict[Node, dict[range, None]] = {node: {} for node in self.links}
        for node in reversed(self.links):
            if node in self.stored:
                wanted[node] = dict.fromkeys(segments[node])
            for rows, (link, operand) in itertools.product(wanted[node], self._flows(node)):
                if rows.start in link.rows:
                    wanted[operand][_shifted(rows, link)] = None
        with Scope("the compiler") as scope:
            wholes: dict[Node, Any] = {node: node for node in self.graph.captured}
            wholes.update({node: scope.input(*node.spec) for node in self.graph.inputs})
            windows: dict[tuple[Node, range], Node] = {}
            for node in self.graph.nodes:
                if node not in self.links:
                    wholes[node] = reapply(node, [wholes[operand] for operand in node.operands])
                    continue
                for rows in wanted[node]:
                    windows[node, rows] = self._window(node, rows, wholes, windows)
                if node in self.stored:
                    parts = [windows[node, rows] for rows in segments[node]]
                    wholes[node] = concat(parts, self.axes[node])
            inputs, outputs = self.graph.inputs, self.graph.outputs
            return Graph([wholes[node] for node in inputs], [wholes[node] for node in outputs])

    def _window(
        self, node: Node, rows: range, wholes: dict[Node, Any], windows: dict[Any, Node]
    ) -> Node:
        axis, params, parts = self.axes[node], node.params, {}
        for link in self.links[node]:
            if rows.start in link.rows and link.axis == NO_AXIS:
                parts[link.position] = wholes[node.operands[link.position]]
            elif rows.start in link.rows:
                operand, needed = node.operands[link.position], _shifted(rows, link)
                parts[link.position] = (
                    take_range(wholes[operand], link.axis, needed.start, needed.stop)
                    if operand in wholes
                    else windows[operand, needed]
                )
        shape = with_entry(node.shape, axis, len(rows))
        if node not in self.irregular:
            operands = [
                parts[at] if at in parts else wholes[x] for at, x in enumerate(node.operands)
            ]
            return node.primitive(
                *operands, **(params | {"shape": shape} if "shape" in params else params)
            )
        if node.primitive is slice_p:
            return take_region(
                parts[0], with_entry(params["region"], self.links[node][0].axis, None)
            )
        if node.primitive is embed_p:
            entries = [0 if link.axis == NO_AXIS else None for link in self.links[node]]
            regions = tuple(with_entry(params["regions"][at], axis, entries[at]) for at in parts)
            if not parts:
                return full(shape, ABSENT, node.dtype)
            return embed_p(*parts.values(), regions=regions, shape=shape)
        if len(parts) == 2:
            return assign_region(parts[0], parts[1], with_entry(params["region"], axis, None))
        return parts.popitem()[1]


def _shifted(rows: range, link: Link) -> range:
    return range(rows.start + link.shift, rows.stop + link.shift)


def open_stencils(graph: Graph) -> Graph | None:
    """The same function, or None if it has no stencil."""
    rewriter = _Rewriter(graph)
    return rewriter.run() if rewriter.irregular else None

"""Reverse mode: walk a path backwards, turning each node's cotangent into its operands'.

    (gradient,) = pull_back(Path([loss], [x]), [ones])

The walk applies each primitive's `cotangent` rule, and adds up what reaches a node by several
routes. A primitive that has only a `tangent` rule gets that rule transposed.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from autodiff.core.graph import Graph
from autodiff.core.node import Node, Nodes, Scope, constant, full
from autodiff.core.primitive import Piece, watchers
from autodiff.core.state import setting, state
from autodiff.primitives.elementwise import add
from autodiff.primitives.structure import sum_to
from autodiff.transforms import high_orders, limits
from autodiff.transforms.garbage_collector import uncollected
from autodiff.transforms.opaque import observe
from autodiff.transforms.path import Path, check_unreleased, placed

_ARRAYS = (np.ndarray, np.generic)


def pull_back(path: Path, seeds: Sequence[Node | None], release: bool = False) -> list[Node | None]:
    """The cotangent of each of the path's inputs, or None where nothing arrives.

    Seeds and results keep their absent entries. With `release`, saved values are freed on the way.
    """
    if high_orders.suits(path, reverse=True):
        return high_orders.pull_back(path, seeds)
    if not limits.has_bends(path):
        return walk_back(path, path.outputs, seeds, release)
    with limits.reverse(path, seeds, apply_transpose) as (outputs, all_seeds):
        return walk_back(path, outputs, all_seeds, release)


def walk_back(
    path: Path, outputs: Sequence[Node], seeds: Sequence[Node | None], release: bool
) -> list[Node | None]:
    """The walk itself. It starts from any nodes of the path, and takes no limits at kinks."""
    on_path = path.serials
    sums: dict[int, Any] = {}
    pieces: dict[int, list[Piece]] = {}

    def accumulate(serial: int, term: Any) -> None:
        if type(term) is Piece:
            pieces.setdefault(serial, []).append(term)
        elif serial not in sums:
            sums[serial] = term
        elif type(term) is dict:  # the results of one node arrive each from its own pick
            known = sums[serial]
            known |= {at: add(known[at], new) if at in known else new for at, new in term.items()}
        else:
            sums[serial] = add(_as_node(sums[serial]), _as_node(term))

    def step_bare(node: Node, given: Any) -> bool:
        """Pass a small elementwise node's cotangent on as plain arrays, or else return False.

        In a pass that does not record, making nodes would cost more than the arithmetic.
        """
        products = node.operands and node.primitive.bare_products
        if not products or node.bulky or node.value is None:
            return False
        if type(given) is Node and (given := given.value) is None:
            return False
        position = 0
        for operand in node.operands:
            serial = operand.serial
            if serial in on_path:
                product = products[position]
                term = given if product is None else product(node, given)
                if operand.shape != node.shape:
                    term = sum_to(constant(term), operand.shape).value
                if serial not in sums:
                    sums[serial] = term
                elif type(before := sums[serial]) is Node:
                    accumulate(serial, term)
                else:
                    sums[serial] = before + term
            position += 1  # noqa: SIM113 (enumerate is measurably slower)
        if release:
            node.release()
        return True

    bare = not (state.recording or watchers)
    arrived: dict[int, Node | None] = {node.serial: None for node in path.inputs}
    with np.errstate(all="ignore"), uncollected(path):
        for output, seed in zip(outputs, seeds, strict=True):
            if seed is not None and output.serial in on_path:
                accumulate(output.serial, seed)
        for node in reversed(path.nodes):
            serial = node.serial
            if serial in pieces:
                for assembled in _assemble(pieces.pop(serial), node):
                    accumulate(serial, assembled)
            cotangent = sums.pop(serial, None)
            if cotangent is None:
                continue
            if bare and node.notes is None and serial not in arrived and step_bare(node, cotangent):
                continue
            cotangent = _as_node(cotangent)
            if node.notes is not None:
                if node.notes.released and any(each.serial in on_path for each in node.operands):
                    check_unreleased(node)
                cotangent = observe(node.notes, cotangent)
            if serial in arrived:
                arrived[serial] = cotangent
            operands = node.operands
            wanted = [operand.serial in on_path for operand in operands]
            if True not in wanted:
                continue
            terms = (node.primitive.cotangent or _transpose_tangent)(node, cotangent, wanted)
            for operand, term in zip(operands, terms, strict=True):
                if term is not None:
                    accumulate(operand.serial, term)
            # A fused step's other results may still be differentiated, each in a pass of its own.
            whole = node.dtype is not None or node.notes or len(cotangent) == len(node.shape)
            if release and node.scope is None and whole:
                node.release()
    return [arrived[node.serial] for node in path.inputs]


def _as_node(cotangent: Any) -> Any:
    return constant(cotangent) if isinstance(cotangent, _ARRAYS) else cotangent


def _assemble(pieces: list[Piece], node: Node) -> list[Node]:
    kinds: dict[Any, list[Piece]] = {}
    for piece in pieces:
        kinds.setdefault(piece.assemble, []).append(piece)
    return [assemble(group, node.shape) for assemble, group in kinds.items()]


def at_zero(terms: list[Node | None], unknowns: Sequence[Node]) -> list[Node | None]:
    """The terms with zeros in place of `unknowns`, so that they no longer depend on those.

    The terms come from a walk through a map that is linear in `unknowns`, so any value gives the
    same result. They may still mention them, since a loop's rule runs its steps again.
    """
    present = [term for term in terms if term is not None]
    if not any(term.scope is x.scope for term in present for x in unknowns[:1]):
        return terms
    found = iter(Graph(unknowns, present)(*(full(x.shape, 0, x.dtype) for x in unknowns)))
    return [term if term is None else next(found) for term in terms]


def apply_transpose(
    linear: Callable[[list[Node]], Iterable[tuple[Node | None, Node | None]]], like: Nodes
) -> list[Node | None]:
    """Apply the transpose of a linear function, whose arguments are shaped `like` these nodes.

    `linear(arguments)` gives pairs of a result and that result's cotangent. It is traced on unknown
    arguments and walked backwards, which gives a cotangent or None for each argument.
    """
    recording = state.recording
    with Scope("a derivative rule") as scope, setting(recording=True):
        unknowns = [scope.input(*x.spec, live=x.dtype.kind == "f") for x in like]
        pairs = [(result, seed) for result, seed in linear(unknowns) if result is not None]
        path = Path([pair[0] for pair in pairs], unknowns)
        with setting(recording=recording):
            return at_zero(pull_back(path, [pair[1] for pair in pairs]), unknowns)


def _transpose_tangent(node: Node, cotangent: Any, wanted: Sequence[bool]) -> list[Node | None]:
    """The reverse rule of a primitive that declares only its tangent."""

    def linear(tangents: list[Node]) -> list[tuple[Node | None, Node | None]]:
        result = node.primitive.tangent(node, placed(wanted, tangents))
        if node.dtype is not None:
            return [(result, cotangent)]
        return [(result[index], seed) for index, seed in cotangent.items()]

    return placed(wanted, apply_transpose(linear, [*itertools.compress(node.operands, wanted)]))

"""Forward mode: walk a path forwards, turning the operands' tangents into each node's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.core.node import Node
from autodiff.primitives.elementwise import add
from autodiff.transforms import high_orders, limits
from autodiff.transforms.garbage_collector import uncollected
from autodiff.transforms.path import Path, check_unreleased
from autodiff.transforms.transposition import hooked_tangent, layer_tangent


def push_forward(path: Path, seeds: Sequence[Node | None]) -> list[Node | None]:
    """The tangent of each of the path's outputs, or None where nothing arrives."""
    if high_orders.suits(path, reverse=False):
        return high_orders.push_forward(path, seeds)
    if not limits.has_bends(path):
        return walk_forward(path, path.outputs, seeds)
    return limits.forward(path, lambda outputs: walk_forward(path, outputs, seeds))


def walk_forward(
    path: Path, outputs: Sequence[Node], seeds: Sequence[Node | None]
) -> list[Node | None]:
    """The walk itself. It ends at any nodes of the path, and takes no limits at kinks."""
    given: dict[int, Node] = {}
    for node, seed in zip(path.inputs, seeds, strict=True):
        if seed is not None:
            given[node.serial] = add(given[node.serial], seed) if node.serial in given else seed
    last_use: dict[int, Node | None] = {
        operand.serial: node for node in path.nodes for operand in node.operands
    }
    last_use.update((output.serial, None) for output in outputs)
    tangents: dict[int, Any] = {}
    with np.errstate(all="ignore"), uncollected(path):
        for node in path.nodes:
            incoming = [tangents.get(operand.serial) for operand in node.operands]
            notes, tangent = node.notes, None
            if any(each is not None for each in incoming):
                check_unreleased(node)
                rule: Any = layer_tangent if notes and notes.rule else node.primitive.tangent
                tangent = rule(node, incoming)
            seed = given.get(node.serial)
            if seed is not None:
                tangent = seed if tangent is None else add(tangent, seed)
            if notes is not None and notes.hooks and tangent is not None:
                tangent = hooked_tangent(notes, tangent)
            tangents[node.serial] = tangent
            for operand in node.operands:
                if last_use[operand.serial] is node:
                    tangents.pop(operand.serial, None)
    return [tangents.get(output.serial) for output in outputs]

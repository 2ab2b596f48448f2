"""Whether each sample of a batch's results depends on that sample's inputs alone."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from autodiff.core.graph import Graph, history
from autodiff.core.node import Node, constant
from autodiff.primitives.logic import both, cast, where
from autodiff.primitives.structure import broadcast, sum_over
from autodiff.transforms.path import Path
from autodiff.transforms.reverse import pull_back
from kernels_numba.absence import ABSENT

_ROUNDINGS = 1000
"""A cross-sample term within this many roundings of the terms that belong is taken for zero."""


def row_axes(
    nodes: Sequence[Node], inputs: Sequence[Node], outputs: Sequence[Node]
) -> dict[int, int] | None:
    """By serial, the axis of each node that the inputs' first axis flows to. None if it mixes.

    `nodes` are those that depend on the inputs, oldest first.
    """
    axes = {node.serial: 0 for node in inputs}
    for node in nodes:
        if node.serial in axes:
            continue
        if node.primitive.axes is None or node.dtype is None:
            return None
        pairs = zip(node.operands, node.primitive.axes(node), strict=True)
        targets = {mapping[axes[x.serial]] for x, mapping in pairs if x.serial in axes}
        target = targets.pop()
        if targets or target is None or target < 0:
            return None
        axes[node.serial] = target
    return axes if all(axes.get(node.serial, 0) == 0 for node in outputs) else None


def _total(x: Node) -> Node:
    return cast(sum_over(x, range(x.ndim)), np.float64)


def _along_rows(flags: np.ndarray, like: Node) -> Node:
    return constant(flags.reshape(-1, *[1] * (like.ndim - 1)))


def stays_apart(path: Path, size: int) -> Node:
    """A boolean: whether cotangents of some samples never reach the inputs of the others.

    For any two samples, some bit of their numbers selects the first and not the second.
    """
    random = np.random.default_rng(0)
    weights = [
        constant(np.asarray(random.uniform(0.5, 1.5, y.shape), y.dtype)) for y in path.outputs
    ]
    verdicts = [constant(np.True_)]
    for bit in range((size - 1).bit_length()):
        for side in (0, 1):
            chosen = (np.arange(size) >> bit) & 1 == side
            seeds = [
                where(_along_rows(chosen, each), each, ABSENT) if y.live else None
                for each, y in zip(weights, path.outputs, strict=True)
            ]
            for arrived in pull_back(path, seeds):
                if arrived is not None:
                    inside = broadcast(_along_rows(chosen, arrived), arrived.shape)
                    magnitude = abs(arrived)
                    own = _total(where(inside & (magnitude < np.inf), magnitude, 0))
                    noise = own * (_ROUNDINGS * np.finfo(arrived.dtype).eps / max(arrived.size, 1))
                    strays = ~(inside | (cast(magnitude, np.float64) <= noise))
                    verdicts.append(_total(cast(strays, np.int64)).equals(0))
    return functools.reduce(both, verdicts)


def try_out(verdict: Node) -> bool:
    """A verdict, or if it has no value yet, what it is for some arbitrary inputs."""
    if verdict.scope is None:
        return bool(verdict.value)
    inputs = [
        node for node in history([verdict], lambda n: n.scope is not None) if not node.operands
    ]
    random = np.random.default_rng(0)
    samples = [constant(np.asarray(random.uniform(0.5, 0.9, x.shape), x.dtype)) for x in inputs]
    return bool(Graph(inputs, [verdict])(*samples)[0].value)

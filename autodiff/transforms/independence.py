"""Checks that the samples of a batch are independent, as a batched Jacobian assumes.

`row_axes` proves it from the primitives' `axes` rules. Where that fails, `stays_apart` tests it
with a few reverse passes.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from autodiff.core.graph import Graph, history
from autodiff.core.node import Node, constant
from autodiff.primitives.logic import both, cast, where
from autodiff.primitives.structure import broadcast, sum_over
from autodiff.transforms.path import Path
from autodiff.transforms.reverse import pull_back
from kernels_numba.absence import ABSENT

_ROUNDINGS = 1000
"""A cross-sample term within this many roundings of the terms that belong may be noise."""
_FACTORS = (2**0.5, 3**0.25)
"""Scaling the seeds by these scales a true term likewise, and changes rounding noise at random."""
_AGREEMENT = 64
"""Within this many roundings, a term has scaled with the seeds."""


def row_axes(
    nodes: Sequence[Node], inputs: Sequence[Node], outputs: Sequence[Node]
) -> dict[int, int] | None:
    """For each node's serial, its axis of samples, or None if any operation mixes samples.

    `nodes` are those that depend on the inputs, oldest first. The inputs have the samples on axis
    0.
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
    """A boolean node: whether no sample's outputs depend on another sample's inputs.

    It seeds the samples whose numbers have a given bit, and looks for gradients among the others.
    Any two samples differ in some bit, so 2 log2(size) passes cover all pairs.
    """
    random = np.random.default_rng(0)
    weights = [random.uniform(0.5, 1.5, y.shape) for y in path.outputs]
    verdicts = [constant(np.True_)]
    for bit in range((size - 1).bit_length()):
        for side in (0, 1):
            verdicts += _verdicts(path, weights, (np.arange(size) >> bit) & 1 == side)
    return functools.reduce(both, verdicts)


def _verdicts(path: Path, weights: Sequence[np.ndarray], chosen: np.ndarray) -> Iterator[Node]:
    """For each input, whether nothing but noise reaches the samples that are not `chosen`."""

    @functools.cache
    def pulled(factor: float) -> list[Any]:
        seeds = [
            where(_along_rows(chosen, y), constant(np.asarray(factor * each, y.dtype)), ABSENT)
            if y.live
            else None
            for each, y in zip(weights, path.outputs, strict=True)
        ]
        return pull_back(path, seeds)

    for position, arrived in enumerate(pulled(1.0)):
        if arrived is None:
            continue
        inside = broadcast(_along_rows(chosen, arrived), arrived.shape)
        magnitude, limits = abs(arrived), np.finfo(arrived.dtype)
        own = _total(where(inside & (magnitude < np.inf), magnitude, 0))
        noise = own * (_ROUNDINGS * limits.eps / max(arrived.size, 1))
        yield _none(~(inside | (cast(magnitude, np.float64) <= noise)))
        # One large column or sample lifts that bound above the true terms of all the others.
        suspects = ~inside & (magnitude > limits.tiny / limits.eps)
        for factor in _FACTORS:
            if suspects.scope is None and not suspects.value.any():
                break
            gap = abs(pulled(factor)[position] - arrived * factor)
            suspects = suspects & (gap <= magnitude * (_AGREEMENT * limits.eps))
        yield _none(suspects)


def _none(flags: Node) -> Node:
    return _total(cast(flags, np.int64)).equals(0)


def try_out(verdict: Node) -> bool:
    """The value of a boolean node. If it has none yet, its value for some random inputs."""
    if verdict.scope is None:
        return bool(verdict.value)
    inputs = [
        node for node in history([verdict], lambda n: n.scope is not None) if not node.operands
    ]
    random = np.random.default_rng(0)
    samples = [constant(np.asarray(random.uniform(0.5, 0.9, x.shape), x.dtype)) for x in inputs]
    return bool(Graph(inputs, [verdict])(*samples)[0].value)

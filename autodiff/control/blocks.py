"""An index array that is a few evenly spaced runs along each axis, as slices.

Unlike a gather, slices fuse with their neighbours, and their transposes need no scatter.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from autodiff.core.forms import Region
from autodiff.core.node import Node, Shape
from autodiff.primitives.slicing import assign_region, concat, embed_p, take_region
from autodiff.primitives.structure import broadcast, reshape, sum_to, transpose, with_ones

_MOST_RUNS = 3


class IndexRuns(NamedTuple):
    """An index array, described so that taking, putting and scattering need only slices."""

    shape: Shape
    """Of the index."""
    axes: list[int]
    """Those along which it varies, from the longest stride on."""
    view: Shape
    """How the indexed axis splits, so that each of those moves along one part."""
    runs: list[list[range]]
    """For each part."""

    @property
    def _order(self) -> list[int]:
        return [self.axes.index(axis) for axis in sorted(self.axes)]

    @property
    def _least(self) -> Shape:
        return with_ones(self.shape, [at for at in range(len(self.shape)) if at not in self.axes])

    def take(self, x: Node, axis: int) -> Node:
        """np.take(x, index, axis)."""
        before, after = x.shape[:axis], x.shape[axis + 1 :]
        x = reshape(x, before + self.view + after)
        for part, runs in enumerate(self.runs, axis):
            regions = [(*[None] * part, run, *[None] * (x.ndim - part - 1)) for run in runs]
            x = concat([take_region(x, region) for region in regions], part)
        moved = [axis + part for part in self._order]
        x = transpose(x, [*range(axis), *moved, *range(axis + len(moved), x.ndim)])
        return broadcast(reshape(x, before + self._least + after), before + self.shape + after)

    def _pieces(self, values: Node) -> Iterator[tuple[Node, Region]]:
        values = reshape(values, [self.shape[axis] for axis in sorted(self.axes)] or [1])
        values = transpose(values, np.argsort(self._order).tolist() or [0])
        ends = [itertools.accumulate(map(len, runs)) for runs in self.runs]
        places = [
            [(range(end - len(run), end), run) for run, end in zip(*pair, strict=True)]
            for pair in zip(self.runs, ends, strict=True)
        ]
        for pairs in itertools.product(*places):
            source, target = zip(*pairs, strict=True)
            yield take_region(values, source), target

    def scatter(self, values: Node) -> Node:
        """A vector with the sum of the values that the index sends to each entry."""
        pieces, regions = zip(*self._pieces(sum_to(values, self._least)), strict=True)
        return reshape(embed_p(*pieces, regions=regions, shape=self.view), [math.prod(self.view)])

    def put(self, x: Node, values: Node) -> Node:
        """x, with the values at the flat index, which names no entry twice."""
        whole = reshape(x, self.view)
        for piece, region in self._pieces(values):
            whole = assign_region(whole, piece, region)
        return reshape(whole, x.shape)


def _runs(line: Any) -> list[range] | None:
    runs: list[range] = []
    while len(line) and len(runs) < _MOST_RUNS:
        steps = np.diff(line)
        ends = np.flatnonzero(steps != steps[:1])
        count = int(ends[0]) + 1 if len(ends) else len(line)
        # Two entries alone say nothing of a step, and the second may begin a longer run.
        count = 1 if len(line) > 1 and (steps[0] == 0 or count == 2 < len(line)) else count
        step = int(steps[0]) if count > 1 else 1
        runs.append(range(int(line[0]), int(line[0]) + step * count, step))
        line = line[count:]
    return None if len(line) else runs


def find_blocks(index: np.ndarray, length: int) -> IndexRuns | None:
    """The index as runs, or None if it is irregular. It must lie within an axis of `length`."""
    if not index.size:
        return None
    first = int(index.flat[0])
    lines = {
        axis: index[tuple(slice(None if at == axis else 1) for at in range(index.ndim))]
        for axis in range(index.ndim)
    }
    if sum(n > 1 for n in index.shape) > 1 and not np.array_equal(
        sum((line - first for line in lines.values()), first), index
    ):
        return None
    runs = {axis: _runs(line.ravel()) for axis, line in lines.items() if np.any(line != first)}
    found = {axis: own for axis, own in runs.items() if own is not None}
    if len(found) < len(runs):
        return None
    strides = {
        axis: math.gcd(*(n for run in own for n in (run[0] - first, run.step * (len(run) > 1))))
        for axis, own in found.items()
    }
    axes = sorted(strides, key=lambda axis: -strides[axis])
    sizes = [*itertools.accumulate([length, *map(strides.__getitem__, axes[:-1])], math.gcd), 1]
    parts = []
    for axis, (outer, inner) in zip(axes, itertools.pairwise(sizes), strict=False):
        if any(end // outer != first // outer for run in found[axis] for end in (run[0], run[-1])):
            return None  # it would carry into the part before
        parts.append([_within(run, outer, inner) for run in found[axis]])
    view = tuple(outer // inner for outer, inner in itertools.pairwise(sizes))
    return IndexRuns(index.shape, axes, view, parts or [[range(first, first + 1)]])


def _within(run: range, outer: int, inner: int) -> range:
    """The run, counted in units of `inner` from the multiple of `outer` before it."""
    start, step = run[0] % outer // inner, run.step // inner if len(run) > 1 else 1
    return range(start, start + step * len(run), step)

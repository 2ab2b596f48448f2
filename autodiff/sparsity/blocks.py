"""Cuts terms into the entries of the elements' small blocks.

On a mesh of triangles a block is 3 by 3, so there are nine, each with a value for every triangle.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from autodiff.core.caches import ArrayKey
from autodiff.core.node import Node, Shape
from autodiff.primitives.elementwise import add
from autodiff.primitives.logic import cast_tangent
from autodiff.primitives.slicing import take_region
from autodiff.primitives.structure import reshape, sum_over
from autodiff.sparsity.slots import ALWAYS_SHORT, is_short
from autodiff.sparsity.terms import Term


class BlockEntry(NamedTuple):
    """Four arrays of one shape. The values that are `kept` are added to the matrix."""

    rows: np.ndarray
    columns: np.ndarray
    kept: np.ndarray
    values: Node


def entries_of(terms: Sequence[Term], dtype: np.dtype) -> list[BlockEntry]:
    """The terms as block entries. Those with the same rows and columns are added together."""
    groups: dict[tuple[ArrayKey, ArrayKey], list[Term]] = {}
    looped: dict[Shape, set[int]] = {}
    for term in terms:
        axes = [axis for axis, length in enumerate(term.columns.shape) if length > ALWAYS_SHORT]
        looped.setdefault(term.values.shape, set()).update(axes)
    for part in (part for term in terms for part in _parts(term, looped[term.values.shape])):
        groups.setdefault((ArrayKey(part.rows), ArrayKey(part.columns)), []).append(part)
    entries = []
    for parts in groups.values():
        rows, columns = parts[0].rows - 1, parts[0].columns - 1
        mask = functools.reduce(np.logical_or, [part.mask for part in parts])
        if (kept := mask & (rows >= 0) & (columns >= 0)).any():
            values = functools.reduce(add, [cast_tangent(part.values, dtype) for part in parts])
            entries.append(BlockEntry(rows, columns, kept, values))
    return entries


def _axes_of_block(shape: Shape, looped: Collection[int]) -> list[int]:
    axes: list[int] = []
    for axis in sorted(range(len(shape)), key=shape.__getitem__)[:-1]:
        count = math.prod(shape[at] for at in (*axes, axis))
        if axis not in looped and is_short(count, math.prod(shape)):
            axes.append(axis)
    return axes


def _parts(term: Term, looped: Collection[int]) -> Iterator[Term]:
    """One term for each position in a block, over the axes of the elements alone.

    The `looped` axes run over elements even if they are short, as on a small grid.
    """
    lengths = np.broadcast_shapes(term.rows.shape, term.columns.shape)
    summed = tuple(axis for axis, n in enumerate(lengths) if n < term.values.shape[axis])
    mask = np.asarray(term.mask.any(summed, keepdims=True))
    term = term._replace(mask=mask, values=sum_over(term.values, summed, keepdims=True))
    axes = _axes_of_block(lengths, looped)
    shape = tuple(n for axis, n in enumerate(lengths) if n > 1 and axis not in axes) or (1,)
    labels = [np.broadcast_to(x, lengths) for x in (term.rows, term.columns, term.mask)]
    for place in np.ndindex(*(lengths[axis] for axis in axes)):
        region = tuple(map(dict(zip(axes, place, strict=True)).get, range(len(lengths))))
        key = tuple(slice(None) if at is None else at for at in region)
        rows, columns, mask = (x[key].reshape(shape) for x in labels)
        if mask.any():
            yield Term(rows, columns, mask, reshape(take_region(term.values, region), shape))

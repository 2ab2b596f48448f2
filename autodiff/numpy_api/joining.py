"""Joining arrays, and splitting them."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from autodiff.core.node import Node
from autodiff.numpy_api.arguments import dummy
from autodiff.numpy_api.convert import as_node, astype, stack_nodes
from autodiff.numpy_api.registry import implements
from autodiff.numpy_api.shapes import ravel
from autodiff.primitives.slicing import concat, take_range, take_region
from autodiff.primitives.structure import reshape, with_rank


def _members(arrays: Iterable[Any], dtype: Any, casting: str) -> list[Node]:
    if dtype is not None:
        nodes = [astype(each, dtype, casting) for each in arrays]
    else:
        given = [as_node(each) for each in arrays]
        common = np.result_type(bool, *{node.dtype for node in given})
        nodes = [astype(node, common, casting) for node in given]
    if not nodes:
        raise ValueError("There is nothing to join. Pass at least one array.")
    return nodes


@implements(np.concatenate)
def concatenate(
    arrays: Iterable[Any], axis: int | None = 0, *, dtype: Any = None, casting: str = "same_kind"
) -> Node:
    nodes = _members(arrays, dtype, casting)
    if axis is None:
        return concat([ravel(node) for node in nodes])
    if not all(node.shape for node in nodes):
        raise ValueError("Zero-dimensional arrays cannot be concatenated. Use np.stack.")
    return concat(nodes, normalize_axis_index(axis, nodes[0].ndim))


@implements(np.stack)
def stack(
    arrays: Iterable[Any], axis: int = 0, *, dtype: Any = None, casting: str = "same_kind"
) -> Node:
    nodes = _members(arrays, dtype, casting)
    return stack_nodes(nodes, normalize_axis_index(axis, nodes[0].ndim + 1))


def _widened(arrays: Iterable[Any], at_least: Callable[..., Any]) -> list[Node]:
    return [reshape(x, at_least(dummy(x.shape)).shape) for x in map(as_node, arrays)]


@implements(np.vstack)
def vstack(tup: Iterable[Any], *, dtype: Any = None, casting: str = "same_kind") -> Node:
    return concatenate(_widened(tup, np.atleast_2d), 0, dtype=dtype, casting=casting)


@implements(np.hstack)
def hstack(tup: Iterable[Any], *, dtype: Any = None, casting: str = "same_kind") -> Node:
    nodes = _widened(tup, np.atleast_1d)
    return concatenate(nodes, int(nodes[0].ndim > 1), dtype=dtype, casting=casting)


@implements(np.dstack)
def dstack(tup: Iterable[Any]) -> Node:
    return concatenate(_widened(tup, np.atleast_3d), 2)


@implements(np.column_stack)
def column_stack(tup: Iterable[Any]) -> Node:
    return concatenate([x if x.ndim > 1 else reshape(x, (x.size, 1)) for x in map(as_node, tup)], 1)


@implements(np.append)
def append(arr: Any, values: Any, axis: int | None = None) -> Node:
    return concatenate([arr, values], axis)


def _leaves(blocks: Any, depth: int) -> list[tuple[int, int]]:
    """The depth and the number of axes of each block."""
    if isinstance(blocks, tuple):
        raise TypeError("np.block arranges blocks by lists, but found a tuple. Write a list.")
    if not isinstance(blocks, list):
        return [(depth, np.ndim(blocks))]
    if not blocks:
        raise ValueError("np.block found an empty list. Put a block in it, or leave it out.")
    return [leaf for each in blocks for leaf in _leaves(each, depth + 1)]


@implements(np.block)
def block(arrays: Any) -> Node:
    depths, ranks = zip(*_leaves(arrays, 0), strict=True)
    if len(set(depths)) > 1:
        raise ValueError(f"Blocks lie at list depths {sorted(set(depths))}. Nest them all alike.")
    ndim = max(depths[0], *ranks)

    def join(blocks: Any, axis: int) -> Node:
        if axis:
            return concatenate([join(each, axis + 1) for each in blocks], axis)
        return with_rank(as_node(blocks), ndim)

    return join(arrays, -depths[0])


@implements(np.array_split, view=True)
def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Node]:
    x = as_node(ary)
    axis = normalize_axis_index(axis, x.ndim)
    length = x.shape[axis]
    if np.ndim(indices_or_sections):
        cuts = [operator.index(cut) for cut in indices_or_sections]
    else:
        sections = int(indices_or_sections)
        if sections <= 0:
            raise ValueError(f"Cannot split into {sections} parts. Ask for at least one.")
        each, extra = divmod(length, sections)
        cuts = [part * each + min(part, extra) for part in range(1, sections)]
    return [
        take_range(x, axis, *slice(start, stop).indices(length))
        for start, stop in itertools.pairwise([0, *cuts, length])
    ]


@implements(np.split, view=True)
def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Node]:
    parts = array_split(ary, indices_or_sections, axis)
    if not np.ndim(indices_or_sections) and parts[0].shape != parts[-1].shape:
        raise ValueError(
            f"Cannot split length {np.shape(ary)[axis]} into {len(parts)} equal parts. Give a "
            "list of positions to cut at, or use np.array_split."
        )
    return parts


@implements(np.hsplit, view=True)
def hsplit(ary: Any, indices_or_sections: Any) -> list[Node]:
    return split(ary, indices_or_sections, int(np.ndim(ary) > 1))


@implements(np.vsplit, view=True)
def vsplit(ary: Any, indices_or_sections: Any) -> list[Node]:
    if np.ndim(ary) < 2:
        raise ValueError(f"np.vsplit needs two axes, not shape {np.shape(ary)}. Use np.split.")
    return split(ary, indices_or_sections, 0)


@implements(np.dsplit, view=True)
def dsplit(ary: Any, indices_or_sections: Any) -> list[Node]:
    return split(ary, indices_or_sections, 2)


@implements(np.unstack, view=True)
def unstack(x: Any, *, axis: int = 0) -> tuple[Node, ...]:
    x = as_node(x)
    axis = normalize_axis_index(axis, x.ndim)
    before, after = (None,) * axis, (None,) * (x.ndim - axis - 1)
    return tuple(take_region(x, (*before, at, *after)) for at in range(x.shape[axis]))

"""Joining arrays, and splitting them."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from autodiff.core.node import Node
from autodiff.numpy_api.convert import as_node, astype, stack_nodes
from autodiff.numpy_api.registry import implements
from autodiff.numpy_api.shapes import ravel
from autodiff.primitives.slicing import concat, take_range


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


@implements(np.split, view=True)
def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Node]:
    x = as_node(ary)
    axis = normalize_axis_index(axis, x.ndim)
    length = x.shape[axis]
    if np.ndim(indices_or_sections):
        cuts = [operator.index(cut) for cut in indices_or_sections]
    else:
        sections = int(indices_or_sections)
        if sections <= 0 or length % sections:
            raise ValueError(
                f"Cannot split length {length} into {sections} equal parts. Give a list of "
                "positions to cut at."
            )
        cuts = [part * length // sections for part in range(1, sections)]
    return [
        take_range(x, axis, *slice(start, stop).indices(length))
        for start, stop in itertools.pairwise([0, *cuts, length])
    ]

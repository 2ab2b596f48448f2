"""Sorts a call's arguments into those that may vary and those that decide the pattern.

Floats may always vary. An integer array decides the pattern if it is used as an index.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.core import trees
from autodiff.core.arrays import clean_array
from autodiff.core.caches import ArrayKey
from autodiff.core.graph import history
from autodiff.core.node import Node
from autodiff.func.snapshots import Snapshot, dict_keys
from autodiff.func.splitting import replaced
from autodiff.numpy_api.convert import is_weak
from autodiff.primitives.indexing import gather, put, scatter_add
from autodiff.sparsity.matrices import scipy_sparse

_MOST_TRIED_ALONE = 8


class SparseCall:
    """One call's leaves, with the differentiated arguments first. `arrays` has the numeric ones."""

    def __init__(self, args: Sequence[Any], kwargs: dict[str, Any], chosen: Sequence[int]) -> None:
        rest = tuple(replaced(args, chosen, [None] * len(chosen)))
        others, self._nesting = trees.flatten_arguments((rest, kwargs), _is_hashable)
        self.chosen, self.leaves = chosen, [*(args[at] for at in chosen), *others]
        self.arrays = {at: _floats(x) for at, x in enumerate(self.leaves[: len(chosen)])}
        self.arrays |= {
            at: clean_array(x) for at, x in enumerate(others, len(chosen)) if _is_numeric(x)
        }

    def kind(self) -> Any:
        """All that matters about the call, but for the values of its numbers."""
        return (
            self._nesting,
            dict_keys(self._nesting),
            *(
                (self.arrays[at].shape, self.arrays[at].dtype, is_weak(x))
                if at in self.arrays
                else _identify(x)
                for at, x in enumerate(self.leaves)
            ),
        )

    def identify(self, places: Sequence[int]) -> Any:
        return tuple(
            (getattr(self.leaves[at], "dtype", None), _identify(self.arrays[at])) for at in places
        )

    def joined(self, tensors: dict[int, Any]) -> tuple[list[Any], dict[str, Any]]:
        """The call's arguments and keywords, with those tensors for the leaves at their places."""
        leaves, count = replaced(self.leaves, tensors, tensors.values()), len(self.chosen)
        rest, kwargs = trees.unflatten(self._nesting, leaves[count:])
        return replaced(rest, self.chosen, leaves[:count]), kwargs

    def structural(self, may_vary_but: Callable[[list[int]], bool]) -> list[int]:
        """The places of the integer leaves that decide the pattern.

        `may_vary_but(places)` says whether a trace works with only those leaves fixed.
        """
        fixed = [at for at, x in self.arrays.items() if x.dtype.kind != "f"]
        if not fixed or may_vary_but([]):
            return []
        for candidate in fixed if 1 < len(fixed) <= _MOST_TRIED_ALONE else ():
            if may_vary_but(fewer := [at for at in fixed if at != candidate]):
                fixed = fewer
        return fixed


def used_as_index(outputs: Sequence[Node], integers: Sequence[Node]) -> bool:
    """Whether one of `integers` may choose among entries that are differentiated."""
    indices: list[Node] = []
    for node in history(outputs, lambda node: node.live):
        # A node with several results, such as a loop, may index out of sight.
        if node.primitive in (gather, put, scatter_add) or node.dtype is None:
            indices += [x for x in node.operands if x.dtype is not None and x.dtype.kind != "f"]
    return not set(integers).isdisjoint(history(indices, lambda x: bool(x.scope) and not x.live))


def _is_numeric(leaf: Any) -> bool:
    if hasattr(leaf, "__array__"):
        return getattr(getattr(leaf, "dtype", None), "kind", "f") in "biufc"
    return isinstance(leaf, float) or (type(leaf) is int and abs(leaf) < 2**63)


def _floats(x: Any) -> np.ndarray:
    array = clean_array(x)
    return array if array.dtype.kind == "f" else array.astype(np.float64)


def _is_hashable(thing: Any) -> bool:
    """Whether it can be part of a key. Such a dataclass reaches the function as it is."""
    try:
        hash(thing)
    except TypeError:
        return False
    return True


def _identify(leaf: Any) -> Any:
    if isinstance(leaf, np.ndarray):
        return ArrayKey(leaf)
    if scipy_sparse().issparse(leaf):
        entries = leaf.tocoo()
        return type(leaf), leaf.shape, *map(_identify, (entries.row, entries.col, entries.data))
    if not _is_hashable(leaf):
        raise TypeError(
            f"A sparse derivative cannot tell whether a {type(leaf).__name__} has changed. Pass "
            "arrays, numbers or hashable objects, or capture it in the function."
        )
    return Snapshot(leaf)

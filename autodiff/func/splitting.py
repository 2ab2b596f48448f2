"""How a transform picks some of a call's arguments, and puts others in their place.

    split = Split.where(*trees.flatten((x, "mean", y)), is_tensor)  # split.taken is [x, y]
    split.joined([a, b])                                            # (a, "mean", b)

`replaced` does the same for a flat list.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from autodiff.core import trees


def replaced(items: Iterable[Any], places: Iterable[int], values: Iterable[Any]) -> list[Any]:
    """The items, with a value at each of the places."""
    found = list(items)
    for place, value in zip(places, values, strict=True):
        found[place] = value
    return found


class Split(NamedTuple):
    """A flattened tree, and the places of the leaves that are to be replaced."""

    leaves: list[Any]
    structure: trees.Structure
    places: list[int]

    @classmethod
    def where(cls, leaves: list[Any], structure: trees.Structure, test: Any) -> Split:
        return cls(leaves, structure, [at for at, leaf in enumerate(leaves) if test(leaf)])

    @property
    def taken(self) -> list[Any]:
        return [self.leaves[place] for place in self.places]

    def spread(self, values: Iterable[Any]) -> list[Any]:
        """A list like `leaves`, with the values at the places and None elsewhere."""
        return replaced([None] * len(self.leaves), self.places, values)

    def joined(self, values: Iterable[Any]) -> Any:
        """The tree, with the values at the places."""
        return trees.unflatten(self.structure, replaced(self.leaves, self.places, values))

    def with_others(self, convert: Callable[[Any], Any]) -> Split:
        """A split with the other leaves converted, and without the taken ones."""
        taken = set(self.places)
        leaves = [None if at in taken else convert(x) for at, x in enumerate(self.leaves)]
        return Split(leaves, self.structure, self.places)

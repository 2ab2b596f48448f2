"""Nested tuples, lists and dicts, taken apart into leaves and put together again."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

Structure = Any
"""LEAF, None, or (container type, keys or None, the children's structures). It is hashable."""

LEAF = "*"


def _children(tree: Any) -> tuple[tuple[Any, ...] | None, Iterable[Any]] | None:
    if isinstance(tree, dict):
        return tuple(tree), tree.values()
    return (None, tree) if isinstance(tree, tuple | list) else None


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    leaves: list[Any] = []
    return leaves, _collect(tree, leaves)


def _collect(tree: Any, leaves: list[Any]) -> Structure:
    if tree is None:
        return None
    split = _children(tree)
    if split is None:
        leaves.append(tree)
        return LEAF
    return type(tree), split[0], tuple([_collect(child, leaves) for child in split[1]])


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    return _build(structure, iter(leaves))


def _build(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None or structure == LEAF:
        return structure and next(leaves)
    kind, keys, parts = structure
    children = [_build(part, leaves) for part in parts]
    if keys is not None:
        return (kind if kind is OrderedDict else dict)(zip(keys, children, strict=True))
    return kind(*children) if hasattr(kind, "_fields") else kind(children)


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    leaves, structure = flatten(tree)
    return unflatten(structure, map(function, leaves))


def count_leaves(structure: Structure) -> int:
    if structure is None or structure == LEAF:
        return int(structure == LEAF)
    return sum(map(count_leaves, structure[2]))


def match(structure: Structure, tree: Any, what: str, prefix: bool = False) -> list[Any]:
    """One entry of `tree` for each leaf of `structure`. In a `prefix`, one may stand for many."""
    entries: list[Any] = []
    if not _match(structure, tree, prefix, entries):
        raise ValueError(
            f"{what} is nested as {describe(flatten(tree)[1])}, but must be nested as "
            f"{describe(structure)}."
        )
    return entries


def _match(structure: Structure, tree: Any, prefix: bool, entries: list[Any]) -> bool:
    split = _children(tree)
    if split is None and prefix:
        entries += [tree] * count_leaves(structure)
        return True
    if structure is None or tree is None:
        return structure is tree
    if structure == LEAF:
        entries.append(tree)  # it may be an array written as nested lists
        return not prefix
    _, keys, parts = structure
    if split is None or len(tree) != len(parts) or set(keys or ()) != set(split[0] or ()):
        return False
    children = tree if keys is None else [tree[key] for key in keys]
    pairs = zip(parts, children, strict=True)
    return all(_match(part, child, prefix, entries) for part, child in pairs)


def describe(structure: Structure) -> str:
    return repr(unflatten(structure, [...] * count_leaves(structure))).replace("Ellipsis", LEAF)

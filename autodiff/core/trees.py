"""Nested tuples, lists and dicts, taken apart into leaves and put together again.

A complex tensor counts as a container of its two parts, and so does a plain complex argument.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from autodiff.core import parts as complex_parts
from autodiff.core.parts import Parts

Structure = Any
"""LEAF, None, or (container type, keys or None, the children's structures). It is hashable."""

LEAF = "*"
COMPLEX = (Parts, None, (LEAF, LEAF))
_NUMBERS = (int, float, complex, np.number, np.bool_)


def _children(tree: Any) -> tuple[tuple[Any, ...] | None, Iterable[Any]] | None:
    if isinstance(tree, dict):
        return tuple(tree), tree.values()
    return (None, tree) if isinstance(tree, tuple | list) else None


def _shape_of_numbers(tree: Any) -> tuple[int, ...] | None:
    if type(tree) is not list or not tree:
        return None
    if all(isinstance(entry, _NUMBERS) for entry in tree):
        return (len(tree),)
    inner = _shape_of_numbers(tree[0])
    if inner is None or any(_shape_of_numbers(entry) != inner for entry in tree[1:]):
        return None
    return len(tree), *inner


def numbers_as_array(x: Any) -> Any:
    """An array for a rectangular, non-empty list of plain numbers. Anything else stays as it is."""
    return np.array(x) if _shape_of_numbers(x) else x


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    leaves: list[Any] = []
    return leaves, _collect(tree, leaves, False)


def flatten_arguments(tree: Any) -> tuple[list[Any], Structure]:
    """For what a user hands to a transform, where a list of numbers is one array."""
    leaves: list[Any] = []
    return leaves, _collect(tree, leaves, True)


def _collect(tree: Any, leaves: list[Any], join: bool) -> Structure:
    if tree is None:
        return None
    if join and type(tree) is list:
        tree = numbers_as_array(tree)
    split = _children(tree)
    if split is None:
        if type(tree) is complex_parts.tensors.kind or (join and complex_parts.is_complex(tree)):
            leaves += complex_parts.split(tree)
            return COMPLEX
        leaves.append(tree)
        return LEAF
    return type(tree), split[0], tuple([_collect(child, leaves, join) for child in split[1]])


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    return _build(structure, iter(leaves))


def _build(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None or structure == LEAF:
        return structure and next(leaves)
    kind, keys, parts = structure
    children = [_build(part, leaves) for part in parts]
    if keys is not None:
        return (kind if kind is OrderedDict else dict)(zip(keys, children, strict=True))
    return complex_parts.join(*children) if kind is Parts else make_sequence(kind, children)


def make_sequence(kind: Any, entries: Iterable[Any]) -> Any:
    """A list, a tuple or a named tuple."""
    return kind(*entries) if hasattr(kind, "_fields") else kind(entries)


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
    if structure == COMPLEX and not isinstance(tree, Parts | tuple | dict):
        entries += _as_complex(np.array(tree) if split else tree)
        return not prefix
    _, keys, parts = structure
    if split is None or len(tree) != len(parts) or set(keys or ()) != set(split[0] or ()):
        return False
    children = tree if keys is None else [tree[key] for key in keys]
    pairs = zip(parts, children, strict=True)
    return all(_match(part, child, prefix, entries) for part, child in pairs)


def _as_complex(x: Any) -> Parts:
    if complex_parts.is_complex(x):
        return complex_parts.split(x)
    return Parts(
        x, 0.0 if isinstance(x, int | float) or getattr(x, "weak", False) else np.zeros_like(x)
    )


def in_parts(tree: Any) -> Any:
    """The tree with `Parts` for each plain complex value, so that `flatten` splits it too."""
    leaves, structure = flatten(tree)
    if not any(map(complex_parts.is_complex, leaves)):
        return tree
    split = (complex_parts.split(x) if complex_parts.is_complex(x) else x for x in leaves)
    return unflatten(structure, split)


def alike(first: Any, second: Any) -> tuple[Any, Any]:
    """Both trees, with `Parts` wherever either has a complex value. Other leaves stay."""
    structure, other = (grouped(flatten(tree)[1])[0] for tree in (first, second))
    if structure != other:
        return first, second
    pairs = [*zip(*(match(structure, tree, "") for tree in (first, second)), strict=True)]
    if not any(complex_parts.is_complex(x) for pair in pairs for x in pair):
        return first, second
    for at, (x, y) in enumerate(pairs):
        are_numbers = all(hasattr(each, "dtype") or isinstance(each, _NUMBERS) for each in (x, y))
        if are_numbers and (complex_parts.is_complex(x) or complex_parts.is_complex(y)):
            pairs[at] = _as_complex(x), _as_complex(y)
    firsts, seconds = zip(*pairs, strict=True)
    return unflatten(structure, firsts), unflatten(structure, seconds)


def are_imaginary(structure: Structure) -> list[bool]:
    """For each leaf, whether it is the second part of a complex value."""
    return [part == 1 for count in grouped(structure)[1] for part in range(count)]


def grouped(structure: Structure) -> tuple[Structure, list[int]]:
    """The structure with a leaf for each complex value, and how many leaves each now stands for."""
    if structure is None or structure in (LEAF, COMPLEX):
        return structure and LEAF, [count_leaves(structure)] * (structure is not None)
    inner = [*map(grouped, structure[2])]
    return (*structure[:2], tuple(x for x, _ in inner)), [n for _, counts in inner for n in counts]


def describe(structure: Structure) -> str:
    return (
        repr(unflatten(structure, [...] * count_leaves(structure)))
        .replace("Ellipsis", LEAF)
        .replace("Parts(real=*, imag=*)", "complex *")
    )

"""Nested tuples, lists, dicts and dataclasses, taken apart into leaves and put together again.

A complex tensor counts as a container of its two parts, and so does a plain complex argument.
Inside a dataclass only numbers and arrays are leaves. All else is part of the structure.
"""

from __future__ import annotations

import itertools
import operator
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from autodiff.core import complex_parts, dataclass_nodes
from autodiff.core.complex_parts import Parts

Structure = Any
"""LEAF, None, or (container type, keys or None, the children's structures). It is hashable."""
Whole = Callable[[Any], bool] | None
"""Says of each outermost dataclass, in order, whether it stays one leaf."""

LEAF = "*"
COMPLEX = (Parts, None, (LEAF, LEAF))
_NUMBERS = (int, float, complex, np.number, np.bool_)


class Fixed:
    """Wraps a dataclass's attribute that is no leaf, such as a string, inside a structure."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return hash(type(self.value))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Fixed):
            return False
        try:
            return self.value is other.value or bool(self.value == other.value)
        except (TypeError, ValueError):  # it is an array, or holds one
            return False

    def __repr__(self) -> str:
        return repr(self.value) if isinstance(self.value, str | int) else f"<{id(self.value)}>"


class _Names(tuple[str, ...]):
    """A dataclass's keys. They may remember the instance, and the leaves that it had."""

    source: Any = None
    leaves: list[Any]


class _CycleError(Exception):
    pass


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


def flatten(tree: Any, whole: Whole = None) -> tuple[list[Any], Structure]:
    """The leaves in order, and the structure from which `unflatten` rebuilds the tree.

        flatten({"a": (x, y), "b": None})  # [x, y], and a structure

    A dataclass that is rebuilt from the very same leaves is the very same object.
    """
    leaves: list[Any] = []
    return leaves, _collect(tree, leaves, False, True, whole, ())


def flatten_arguments(tree: Any, whole: Whole = None) -> tuple[list[Any], Structure]:
    """As `flatten`, but a list of numbers is one array, and a plain complex value two leaves."""
    leaves: list[Any] = []
    return leaves, _collect(tree, leaves, True, False, whole, ())


def flatten_results(tree: Any) -> tuple[list[Any], Structure]:
    """As `flatten`, but the structure keeps no dataclass or leaf alive, so it can be cached."""
    leaves: list[Any] = []
    return leaves, _collect(tree, leaves, False, False, None, ())


def _collect(
    tree: Any, leaves: list[Any], join: bool, remember: bool, whole: Whole, inside: tuple[int, ...]
) -> Structure:
    """Append the tree's leaves to `leaves`, and give its structure.

    `join` and `remember` choose among the three functions above. `inside` has the ids of the
    dataclasses around `tree`.
    """
    if tree is None:
        return None
    if join and type(tree) is list:
        tree = numbers_as_array(tree)
    split = _children(tree)
    if split is not None:
        parts = [_collect(child, leaves, join, remember, whole, inside) for child in split[1]]
        return type(tree), split[0], tuple(parts)
    if inside:
        if dataclass_nodes.is_record(tree):
            return _collect_record(tree, leaves, join, remember, inside)
        if not _is_numeric(tree):
            return Fixed, (Fixed(tree),), ()
    elif dataclass_nodes.is_record(tree) and not (whole and whole(tree)):
        count = len(leaves)
        try:
            return _collect_record(tree, leaves, join, remember, ())
        except (_CycleError, RecursionError):  # linked objects, which are no tree
            del leaves[count:]
    if type(tree) is complex_parts.tensors.kind or (join and complex_parts.is_complex(tree)):
        leaves += complex_parts.split(tree)
        return COMPLEX
    leaves.append(tree)
    return LEAF


def _collect_record(
    record: Any, leaves: list[Any], join: bool, remember: bool, inside: tuple[int, ...]
) -> Structure:
    if id(record) in inside:
        raise _CycleError
    kind, held = dataclass_nodes.class_of(record), dataclass_nodes.attributes(record)
    count = len(leaves)
    parts = [
        (Fixed, (Fixed(value),), ())
        if dataclass_nodes.is_static(kind, name, value)
        else _collect(value, leaves, join, remember, None, (*inside, id(record)))
        for name, value in held.items()
    ]
    names = _Names(held)
    if remember:
        names.source, names.leaves = record, leaves[count:]
    return kind, names, tuple(parts)


def _is_numeric(thing: Any) -> bool:
    if hasattr(type(thing), "__array__"):
        return getattr(getattr(thing, "dtype", None), "kind", "f") in "biufc"
    return type(thing) in (bool, int) or isinstance(thing, float | complex)  # not an IntEnum


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    return _build(structure, iter(leaves))


def _build(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None or structure == LEAF:
        return structure and next(leaves)
    kind, keys, parts = structure
    if type(keys) is _Names:
        if keys.source is not None:
            own = list(itertools.islice(leaves, len(keys.leaves)))
            if all(map(operator.is_, own, keys.leaves)):
                return keys.source
            leaves = iter(own)
        return dataclass_nodes.make(kind, keys, [_build(part, leaves) for part in parts])
    if kind is Fixed:
        return keys[0].value
    children = [_build(part, leaves) for part in parts]
    if keys is not None:
        return (kind if kind is OrderedDict else dict)(zip(keys, children, strict=True))
    return complex_parts.join(*children) if kind is Parts else make_sequence(kind, children)


def make_sequence(kind: Any, entries: Iterable[Any]) -> Any:
    """A list, a tuple or a named tuple."""
    return kind(*entries) if hasattr(kind, "_fields") else kind(entries)


def map_leaves(function: Callable[[Any], Any], tree: Any, whole: Whole = None) -> Any:
    leaves, structure = flatten(tree, whole)
    return unflatten(structure, map(function, leaves))


def count_leaves(structure: Structure) -> int:
    if structure is None or structure == LEAF:
        return int(structure == LEAF)
    return sum(map(count_leaves, structure[2]))


def fixed_values(structure: Structure) -> list[Any]:
    """All that its dataclasses hold besides their leaves."""
    if structure is None or structure == LEAF:
        return []
    kind, keys, parts = structure
    return [keys[0].value] if kind is Fixed else [x for part in parts for x in fixed_values(part)]


def derived_names(structure: Structure) -> Iterator[str | None]:
    """For each leaf, the attribute that holds it, if a `__post_init__` may have computed that."""
    if structure is None or structure == LEAF:
        yield from [None] * count_leaves(structure)
        return
    kind, keys, parts = structure
    for at, part in enumerate(parts):
        if type(keys) is _Names and dataclass_nodes.is_derived(kind, keys[at]):
            yield from [f"{kind.__name__}.{keys[at]}"] * count_leaves(part)
        else:
            yield from derived_names(part)


def match(structure: Structure, tree: Any, what: str, prefix: bool = False) -> list[Any]:
    """The entries of `tree` at the leaves of `structure`, or a ValueError about `what`.

    With `prefix`, one entry may stand for a whole container, as in `in_axes=(0, None)`.
    """
    entries: list[Any] = []
    if not _match(structure, tree, prefix, entries):
        raise ValueError(
            f"{what} is nested as {describe(flatten(tree)[1])}, but must be nested as "
            f"{describe(structure)}."
        )
    return entries


def _match(structure: Structure, tree: Any, prefix: bool, entries: list[Any]) -> bool:
    if type(structure) is tuple and structure[0] is Fixed:
        return prefix or structure[1][0] == Fixed(tree)
    split, is_record = _children(tree), dataclass_nodes.is_record(tree)
    if split is None and prefix and (not is_record or structure == LEAF):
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
    kind, keys, parts = structure
    if type(keys) is _Names:
        if not is_record or dataclass_nodes.class_of(tree) is not kind:
            return False
        tree = dataclass_nodes.attributes(tree)
        split = _children(tree)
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


def in_parts(tree: Any, whole: Whole = None) -> Any:
    """The tree with `Parts` for each plain complex value, so that `flatten` splits it too."""
    leaves, structure = flatten(tree, whole)
    if not any(map(complex_parts.is_complex, leaves)):
        return tree
    split = (complex_parts.split(x) if complex_parts.is_complex(x) else x for x in leaves)
    return unflatten(structure, split)


def alike(first: Any, second: Any) -> tuple[Any, Any]:
    """Two trees of one shape, each made complex at the leaves where the other one is."""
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
    """The structure with one leaf for each complex value, and each leaf's number of parts."""
    if structure is None or structure in (LEAF, COMPLEX):
        return structure and LEAF, [count_leaves(structure)] * (structure is not None)
    inner = [*map(grouped, structure[2])]
    return (*structure[:2], tuple(x for x, _ in inner)), [n for _, counts in inner for n in counts]


class _Text(str):
    __repr__ = str.__str__


def describe(structure: Structure) -> str:
    """A structure as text for a message, such as `(*, {'a': *})`."""
    if structure is None or structure == LEAF:
        return str(structure)
    if structure == COMPLEX:
        return f"complex {LEAF}"
    kind, keys, parts = structure
    if kind is Fixed:
        return repr(keys[0].value)
    texts = [_Text(describe(part)) for part in parts]
    if type(keys) is _Names:
        return f"{kind.__name__}({', '.join(map('{}={}'.format, keys, texts))})"
    return repr(unflatten((kind, keys, (LEAF,) * len(parts)), texts))

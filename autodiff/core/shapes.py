"""Arithmetic on shapes and sizes."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import TypeVar

from autodiff.core.node import Node

Entry = TypeVar("Entry")


def with_entry(entries: tuple[Entry, ...], axis: int, entry: Entry) -> tuple[Entry, ...]:
    """A shape, or any tuple with an entry for each axis, with the one for `axis` replaced."""
    return (*entries[:axis], entry, *entries[axis + 1 :])


def total_size(nodes: Iterable[Node]) -> int:
    return sum(node.size for node in nodes)


def spans(lengths: Iterable[int]) -> list[tuple[int, int]]:
    """The (start, stop) of each length when they are laid end to end."""
    return list(itertools.pairwise([0, *itertools.accumulate(lengths)]))

"""`np.einsum`, as a sequence of products of two arrays."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.core.arrays import BOOL
from autodiff.core.node import Node
from autodiff.numpy_api.convert import as_node, as_numeric, astype, promote
from autodiff.numpy_api.diagonals import diagonal
from autodiff.numpy_api.registry import implements
from autodiff.primitives.contraction import contract
from autodiff.primitives.structure import reshape, sum_over, transpose

Term = tuple[Node, list[int]]
"""An array and a label for each axis. The axes of an ellipsis count back from -1."""


def _read_letters(text: str) -> list[Any]:
    letters = text.replace("...", "*")
    if "*" in text or not all(
        each == "*" or (each.isascii() and each.isalpha()) for each in letters
    ):
        raise ValueError(f"einsum cannot read {text!r}: a subscript is a letter or '...'.")
    return [... if letter == "*" else ord(letter) for letter in letters]


def _read(arguments: Sequence[Any]) -> tuple[Sequence[Any], list[list[Any]], list[Any] | None]:
    """The operands, their subscripts, and the result's if they are given."""
    if isinstance(arguments[0], str):
        inputs, arrow, output = arguments[0].replace(" ", "").partition("->")
        subscripts = list(map(_read_letters, inputs.split(",")))
        return arguments[1:], subscripts, _read_letters(output) if arrow else None
    lists = [*arguments[1::2], *arguments[len(arguments) // 2 * 2 :]]
    lists = [[each if each is ... else operator.index(each) for each in row] for row in lists]
    if any(each is not ... and each < 0 for row in lists for each in row):
        raise ValueError(f"einsum got the subscripts {lists}; none may be negative.")
    count = len(arguments) // 2
    return arguments[: 2 * count : 2], lists[:count], lists[count] if lists[count:] else None


def viewed_operand(arguments: Sequence[Any]) -> int | None:
    """The position of the only operand, if nothing is summed, so that NumPy gives a view of it."""
    position = int(isinstance(arguments[0], str))
    if not position < len(arguments) <= 3 - position:
        return None
    _, rows, output = _read(arguments)
    labels = [label for row in rows for label in row]
    kept = [x for x in labels if labels.count(x) == 1] if output is None else output
    return position if set(labels) <= set(kept) else None


def _spelled_out(subscripts: list[Any], count: int) -> list[int]:
    return [label for each in subscripts for label in (range(-count, 0) if each is ... else [each])]


def _diagonals(x: Node, labels: list[int]) -> Term:
    for first, second in itertools.combinations(range(len(labels)), 2):
        if labels[first] == labels[second]:
            length = x.shape[first]
            if length != x.shape[second]:
                raise ValueError(
                    f"einsum repeats a subscript on axes of lengths {length} and "
                    f"{x.shape[second]}. Only axes of one length have a diagonal."
                )
            rest = [axis for axis in range(x.ndim) if axis not in (first, second)]
            kept = [labels[axis] for axis in (*rest, first)]
            return _diagonals(diagonal(x, 0, first, second), kept)
    return x, labels


def _keep(term: Term, needed: set[int]) -> Term:
    x, labels = term
    summed = [axis for axis, label in enumerate(labels) if label not in needed]
    return sum_over(x, summed), [label for label in labels if label in needed]


def sum_labelled(terms: Sequence[Term], output: list[int]) -> Node:
    """The product of the terms, summed over every label that `output` lacks."""
    lengths: dict[int, int] = {}
    for x, labels in terms:
        for label, length in zip(labels, x.shape, strict=True):
            if lengths.get(label, 1) == 1:
                lengths[label] = length
            elif length not in (1, lengths[label]):
                raise ValueError(
                    f"Cannot multiply shapes {[x.shape for x, _ in terms]}: an axis of length "
                    f"{lengths[label]} meets one of length {length}. Transpose or reshape."
                )
    pending = []
    for x, labels in terms:
        x, labels = _diagonals(as_numeric(x), labels)
        full = [label for label, n in zip(labels, x.shape, strict=True) if n == lengths[label]]
        pending.append((reshape(x, [lengths[label] for label in full]), full))

    def surviving(pair: tuple[int, ...]) -> list[int]:
        elsewhere = set(output).union(*(t[1] for at, t in enumerate(pending) if at not in pair))
        own = dict.fromkeys(label for at in pair for label in pending[at][1])
        return [label for label in own if label in elsewhere]

    while len(pending) > 1:
        pairs = itertools.combinations(range(len(pending)), 2)
        first, second = min(pairs, key=lambda pair: math.prod(lengths[x] for x in surviving(pair)))
        labels = surviving((first, second))
        a, left = _keep(pending[first], {*labels, *pending[second][1]})
        b, right = _keep(pending.pop(second), {*labels, *left})
        pending[first] = contract(a, b, (left, right, labels)), labels
    x, labels = _keep(pending[0], set(output))
    x = transpose(x, [labels.index(label) for label in output])
    return x.differs(0) if terms[0][0].dtype == BOOL else x


@implements(np.einsum, view=True)
def einsum(*operands: Any, optimize: Any = False, dtype: Any = None) -> Node:
    """Whatever `optimize` says, the pair with the smallest product is multiplied first."""
    arrays, subscripts, output = _read(operands)
    nodes = promote(*(as_node(x) if dtype is None else astype(x, dtype, "safe") for x in arrays))
    if len(nodes) != len(subscripts):
        raise ValueError(f"einsum has subscripts for {len(subscripts)} operands, not {len(nodes)}.")
    terms = []
    for position, (x, row) in enumerate(zip(nodes, subscripts, strict=True)):
        labels = _spelled_out(row, x.ndim + 1 - len(row))
        if len(labels) != x.ndim or row.count(...) > 1:
            raise ValueError(
                f"einsum's operand {position} has shape {x.shape}, which its subscripts do not "
                "fit. Give one for each axis, or one '...' for the rest."
            )
        terms.append((x, labels))
    used = [label for _, labels in terms for label in labels]
    if output is None:
        output = [..., *sorted(label for label in used if label >= 0 and used.count(label) == 1)]
    stacked = -min([0, *used])
    result = _spelled_out(output, stacked)
    if len(set(result)) < len(result) or set(result) - set(used) or (stacked and ... not in output):
        raise ValueError(
            "einsum's result must have distinct subscripts that its operands have, and '...' if "
            "they use it."
        )
    return sum_labelled(terms, result)
